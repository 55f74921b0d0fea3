package dataset

import (
	"context"
	"crypto/md5"  //nolint:gosec // Streaming's indexes choose the algorithm.
	"crypto/sha1" //nolint:gosec // likewise
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/datafile"
)

// mdsHashes are the algorithms that an index.json may name, the quickest first.
var mdsHashes = []struct {
	name string
	new  func() hash.Hash
}{
	{"xxh3_64", func() hash.Hash { return xxh3.New() }},
	{"xxh3_128", func() hash.Hash { return xxh3.New128() }},
	{"xxh128", func() hash.Hash { return xxh3.New128() }},
	{"xxh64", func() hash.Hash { return xxhash.New() }},
	{"sha1", sha1.New},
	{"sha256", sha256.New},
	{"sha224", sha256.New224},
	{"md5", md5.New},
	{"sha512", sha512.New},
	{"sha384", sha512.New384},
	{"sha3_224", func() hash.Hash { return sha3.New224() }},
	{"sha3_256", func() hash.Hash { return sha3.New256() }},
	{"sha3_384", func() hash.Hash { return sha3.New384() }},
	{"sha3_512", func() hash.Hash { return sha3.New512() }},
}

// checksum returns the algorithm by which the raw shard is to be checked, or an empty name.
func (s *mdsShard) checksum() (name string, _ func() hash.Hash) {
	for _, h := range mdsHashes {
		if s.Raw.Hashes[h.name] != "" {
			return h.name, h.new
		}
	}
	return "", nil
}

// verify compares the raw shard with its hash, if it has one. A mismatch is a ReadError, since it is not
// the fault of one sample that a loader could skip.
func (s *mdsShard) verify(raw io.Reader) error {
	name, newHash := s.checksum()
	if name == "" {
		return nil
	}
	h := newHash()
	if _, err := io.CopyBuffer(h, raw, make([]byte, min(s.Raw.Bytes, 1<<20))); err != nil {
		return err
	}
	if got, want := hex.EncodeToString(h.Sum(nil)), s.Raw.Hashes[name]; !strings.EqualFold(got, want) {
		return &datafile.ReadError{Err: fmt.Errorf("%s is damaged: its %s is %s, but %s has %s", s.file.Name, name, got, s.index.Name, want)}
	}
	return nil
}

// verifyRaw checks a shard that is not compressed, before its first sample is read.
func (s *mdsShard) verifyRaw(ctx context.Context) error {
	if s.verified.Load() {
		return nil
	}
	s.verifying.Lock()
	defer s.verifying.Unlock()
	name, _ := s.checksum()
	if name != "" && !s.verified.Load() {
		_, err := s.file.Cached(ctx, "verifying a shard", name+" "+s.Raw.Hashes[name], func(ctx context.Context) ([]byte, error) {
			return nil, s.verify(s.file.Reader(ctx, 0))
		})
		if err != nil {
			return err
		}
	}
	s.verified.Store(true)
	return nil
}
