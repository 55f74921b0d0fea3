package datafile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/datafile/diskcache"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// takeDigest hashes the file's size and evenly spread pieces of its content, including the first and
// last bytes. A set's only file is read whole if it has at most 8 MiB. The rule is part of the stored
// format.
func (f *File) takeDigest(ctx context.Context, among int) (err error) {
	probes, size := int64(max(128/among, 3)), min(int64(max(64<<10/among, 4<<10)), f.Size)
	switch {
	case f.group.cache == nil || f.cached.unversioned || f.Size <= startSize:
		f.Digest, err = f.probe(ctx, probes, size, f.readUncached)
		return err
	case probes*size >= f.Size/2:
		f.Digest, err = f.probe(ctx, probes, size, f.fillInOrder)
		return err
	}
	// One process of the machine makes the requests.
	entry := f.group.disk.Entry(diskcache.Indexes, fmt.Sprint(f.cached.key, "digest ", probes, size), 0)
	digest := make([]byte, 8)
	if !entry.ReadAt(digest, 0, 8) {
		claim := entry.Claim(ctx, fetchPatience)
		defer claim.Release()
		if !entry.ReadAt(digest, 0, 8) {
			if f.Digest, err = f.probe(ctx, probes, size, f.readUncached); err != nil {
				return err
			}
			binary.LittleEndian.PutUint64(digest, f.Digest)
			claim.Store(ctx, digest)
		}
	}
	f.Digest = binary.LittleEndian.Uint64(digest)
	return nil
}

func (f *File) probe(ctx context.Context, probes, size int64, read func(ctx context.Context, p []byte, offset int64) error) (uint64, error) {
	hash := xxh3.New()
	_, _ = hash.Write(wire.AppendInt(nil, f.Size))
	last := f.Size - size
	stride := max(size, (last+probes-2)/(probes-1), 1)
	count, atOnce := (last+2*stride-1)/stride, int64(1)
	if f.group.Remote() {
		atOnce = max(count, 1)
	}
	pieces := make([]byte, atOnce*size)
	for first := int64(0); first < count; first += atOnce {
		var reads errgroup.Group
		readPiece := func(i int64) error { return read(ctx, pieces[i*size:][:size], min((first+i)*stride, last)) }
		for i := int64(1); i < atOnce; i++ {
			reads.Go(func() error { return readPiece(i) })
		}
		if err := cmp.Or(readPiece(0), reads.Wait(), f.checkNotLFSPointer(pieces)); err != nil {
			return 0, err
		}
		_, _ = hash.Write(pieces)
	}
	return hash.Sum64(), nil
}

// checkNotLFSPointer refuses the small text file that Git LFS leaves in place of a large one.
func (f *File) checkNotLFSPointer(content []byte) error {
	if f.Size < 1024 && bytes.HasPrefix(content, []byte("version https://git-lfs.")) {
		return &ReadError{fmt.Errorf("%s is a Git LFS pointer, not the data: run git lfs pull", f.Name)}
	}
	return nil
}

// Fingerprint describes the content of files by their digests, in order.
func Fingerprint(digests []uint64) string {
	return fmt.Sprintf("files=%d, content=%016x", len(digests), stablehash.Hash(digests...))
}
