package dataset

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/goccy/go-json"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
)

// MDSOptions configure [MDS]. The zero value is ready to use.
type MDSOptions struct{ Options }

// MDS opens data sets of MosaicML's Streaming. The pattern stands for their
// folders, or the index.json in them. A sample is its fields by their names.
//
// Shards that are there only in compressed form are decompressed whole, and kept
// within [Options.MemoryBytes]. If they do not fit, shuffle with ShuffleBlocks.
func MDS(ctx context.Context, pattern string, opts MDSOptions) (*Set[map[string]MDSField], error) {
	return newSet(opts.Options, func(g *datafile.Group) ([]shard.Shard[mdsSample], string, error) {
		listed, err := readMDSIndexes(ctx, g, pattern)
		if err != nil {
			return nil, "", err
		}
		shards, digests := make([]shard.Shard[mdsSample], len(listed)), make([]uint64, len(listed))
		memo := datafile.NewMemo[*mdsShard, []byte](g)
		err = datafile.Each(len(listed), func(i int) (err error) {
			s := listed[i]
			if digests[i], err = s.open(ctx, g, len(listed)); err == nil {
				shards[i] = s.shard(memo)
			}
			return err
		})
		for _, s := range listed {
			g.Include(s.file)
		}
		return shards, "mds, " + datafile.Fingerprint(digests), err
	})
}

type mdsSample = map[string]MDSField

// An mdsShard is an entry of an index.json. Its file is the number of samples, the
// offset of each and of the end, a copy of the entry, and the samples.
type mdsShard struct {
	Format    string   `json:"format"`
	Samples   int64    `json:"samples"`
	Names     []string `json:"column_names"`
	Encodings []string `json:"column_encodings"`
	Sizes     []*int64 `json:"column_sizes"` // nil for a column whose size varies
	Raw       mdsFile  `json:"raw_data"`
	Zipped    *mdsFile `json:"zip_data"`

	index     *datafile.File
	file      *datafile.File
	first     bool // in its index
	verifying sync.Mutex
	verified  atomic.Bool
	limit     int64
}

type mdsFile struct {
	Name  string `json:"basename"`
	Bytes int64  `json:"bytes"`
	// Hashes holds its hashes in hexadecimal, by the names of their algorithms.
	Hashes map[string]string `json:"hashes"`
}

func readMDSIndexes(ctx context.Context, g *datafile.Group, pattern string) (shards []*mdsShard, err error) {
	matches, err := g.Match(ctx, pattern)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, m := range matches {
		if m.IsDir {
			m.Path += "/index.json"
		}
		f, err := g.Open(ctx, strings.TrimPrefix(m.Path, "./"), len(matches))
		if err != nil {
			return nil, err
		}
		listed, err := readMDSIndex(ctx, f, g.MaxRecord)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
		for _, s := range listed {
			shards, paths = append(shards, s), append(paths, s.pathOf(s.Raw))
		}
	}
	return shards, g.CheckDistinct(paths)
}

func readMDSIndex(ctx context.Context, f *datafile.File, limit int64) ([]*mdsShard, error) {
	var index struct {
		Version int
		Shards  []*mdsShard
	}
	if f.Size > max(limit, 256<<20) {
		return nil, errors.New("it is too large for an index.json: name the folder of the data set")
	}
	data, err := f.Peek(ctx, 0, int(f.Size))
	if err == nil {
		err = explainJSON(json.Unmarshal(bytes.TrimPrefix(data, []byte(byteOrderMark)), &index))
	}
	if err != nil {
		return nil, fmt.Errorf("reading it as the index.json of an MDS folder: %w", err)
	}
	if index.Version != 2 {
		return nil, fmt.Errorf("it is of version %d, but only MDS of version 2 can be read", index.Version)
	}
	for i, s := range index.Shards {
		if err := s.check(); err != nil {
			return nil, fmt.Errorf("shard %d: %w", i, err)
		}
		s.index, s.limit, s.first = f, limit, i == 0
	}
	return index.Shards, nil
}

func (s *mdsShard) check() error {
	switch {
	case s == nil || s.Format != "mds":
		return errors.New("its format is not mds: open JSON or CSV shards as such")
	case len(s.Encodings) != len(s.Names) || len(s.Sizes) != len(s.Names):
		return errors.New("its lists of names, encodings and sizes differ in length")
	case s.Samples < 0 || s.Raw.Bytes > 1<<32 || s.Samples > s.Raw.Bytes/4-2:
		return fmt.Errorf("%d samples cannot be in %d bytes", s.Samples, s.Raw.Bytes)
	case !fs.ValidPath(path.Clean(s.Raw.Name)) || s.Zipped != nil && !fs.ValidPath(path.Clean(s.Zipped.Name)):
		return fmt.Errorf("the file %q leaves the folder", s.Raw.Name)
	}
	return nil
}

func (s *mdsShard) pathOf(f mdsFile) string {
	dir, _ := path.Split(s.index.Path)
	return dir + path.Clean(f.Name)
}

func (s *mdsShard) mismatch(offset int64, format string, args ...any) error {
	return fmt.Errorf("%s does not match %s: at offset %d: %s", s.file.Name, s.index.Name, offset, fmt.Sprintf(format, args...))
}

// maxMDSOffsets bounds the part of a shard's offsets that its digest reads.
const maxMDSOffsets = 4 << 20

// open opens the raw file, or else the compressed one. Both must have the same digest, since Streaming
// unpacks and removes files as it goes. So for a shard that has a compressed form, the digest covers
// only the offsets, the first samples and the compressed size.
func (s *mdsShard) open(ctx context.Context, g *datafile.Group, among int) (digest uint64, err error) {
	size := s.Raw.Bytes
	s.file, err = g.Open(ctx, s.pathOf(s.Raw), among)
	if errors.Is(err, fs.ErrNotExist) && s.Zipped != nil {
		size = s.Zipped.Bytes
		err = s.openZipped(ctx, g, among)
	}
	if err != nil {
		return 0, err
	}
	if name, _ := s.checksum(); name == "" && len(s.Raw.Hashes) > 0 && s.first {
		g.Logger.WarnContext(ctx, "cannot check the hashes of a data set, whose algorithms are unknown", "index", s.index.Name, "hashes", slices.Sorted(maps.Keys(s.Raw.Hashes)))
	}
	if s.file.Size != size {
		return 0, s.mismatch(s.file.Size, "the file ends, but should have %d bytes", size)
	}
	head, err := s.file.Head(ctx, s.file.Compression, int(min(4*s.Samples, maxMDSOffsets))+headSize)
	if err != nil {
		return 0, err
	}
	if len(head) < 4 || int64(binary.LittleEndian.Uint32(head)) != s.Samples {
		return 0, s.mismatch(0, "it does not hold %d samples", s.Samples)
	}
	digest = s.file.Digest
	if s.Zipped != nil {
		digest = xxh3.HashSeed(head, uint64(s.Zipped.Bytes))
	}
	return xxh3.HashStringSeed(fmt.Sprintf("%q %q %d", s.Names, s.Encodings, s.Raw.Bytes), digest), nil
}

func (s *mdsShard) openZipped(ctx context.Context, g *datafile.Group, among int) (err error) {
	if s.file, err = g.Open(ctx, s.pathOf(*s.Zipped), among); err != nil {
		return err
	}
	s.file.Compression, _, err = s.file.DetectCompression(ctx)
	switch {
	case err != nil:
		return err
	case s.file.Compression == "":
		return fmt.Errorf("%s is neither gzip nor zstd data: unpack it to %s", s.file.Name, s.Raw.Name)
	case s.Raw.Bytes > s.limit:
		return option.MaxRecord.Errorf("%s has to be decompressed whole, to %d bytes: raise MaxRecord, or unpack it", s.file.Name, s.Raw.Bytes)
	}
	return nil
}

func (s *mdsShard) shard(memo *datafile.Memo[*mdsShard, []byte]) shard.Shard[mdsSample] {
	read := func(ctx context.Context, ids []int64, firstID int64, out []mdsSample) error {
		raw, err := s.rawBytes(ctx, memo, len(ids))
		for len(ids) > 0 && err == nil {
			n := shard.CountRun(ids)
			err = s.readRun(ctx, raw, ids[:n], firstID, out[:n])
			ids, out = ids[n:], out[n:]
		}
		return err
	}
	return shard.Shard[mdsSample]{Name: s.file.Name, Samples: s.Samples, MemoryBytes: s.Raw.Bytes, Read: read}
}

// rawBytes returns the shard's verified content, for reading so many samples.
func (s *mdsShard) rawBytes(ctx context.Context, memo *datafile.Memo[*mdsShard, []byte], samples int) (filler, error) {
	if s.file.Compression == "" {
		return s.file, s.verifyRaw(ctx)
	}
	raw, err := memo.Get(ctx, s, samples, func() ([]byte, int64, error) { return s.decompress(ctx) })
	return inMemory(raw), err
}

type inMemory []byte

func (m inMemory) Fill(_ context.Context, p []byte, offset int64) error {
	copy(p, m[offset:])
	return nil
}

func (s *mdsShard) decompress(ctx context.Context) (raw []byte, size int64, err error) {
	r, err := s.file.Content(ctx, s.file.Compression)
	if err != nil {
		return nil, 0, err
	}
	defer r.Close()
	// Asking for one more byte has the checksum at the end verified.
	raw = make([]byte, s.Raw.Bytes+1)
	n, err := io.ReadFull(r, raw)
	if _, failed := errors.AsType[*datafile.ReadError](err); failed {
		return nil, 0, err
	}
	if int64(n) != s.Raw.Bytes {
		return nil, 0, s.mismatch(int64(n), "its content does not end at %d bytes", s.Raw.Bytes)
	}
	return raw[:n], int64(n), s.verify(bytes.NewReader(raw[:n]))
}

// readRun reads consecutive samples, whose offsets take one read.
func (s *mdsShard) readRun(ctx context.Context, raw filler, ids []int64, firstID int64, out []mdsSample) error {
	first, offsets := ids[0]-firstID, make([]byte, 4*len(ids)+4)
	if err := raw.Fill(ctx, offsets, 4+4*first); err != nil {
		return err
	}
	spanOf := func(n int64) (start, size int64) {
		bounds := offsets[4*(n-first):]
		start = int64(binary.LittleEndian.Uint32(bounds))
		return start, int64(binary.LittleEndian.Uint32(bounds[4:])) - start
	}
	for n := first; n < first+int64(len(ids)); n++ {
		switch start, size := spanOf(n); {
		case start < 8+4*s.Samples || size < 0 || start+size > s.Raw.Bytes:
			return s.mismatch(4+4*n, "sample %d is to lie from byte %d to %d", n, start, start+size)
		case size > s.limit:
			return fmt.Errorf("%s: at offset %d: %w", s.file.Name, start, tooLarge(s.limit))
		}
	}
	return readSpans(raw, spanOf, func(_ context.Context, n int64, sample []byte, _ mdsSample) (mdsSample, error) {
		fields, ok := s.split(bytes.Clone(sample))
		if !ok {
			start, size := spanOf(n)
			return nil, s.mismatch(start, "the columns of sample %d do not add up to its %d bytes", n, size)
		}
		return fields, nil
	})(ctx, ids, firstID, out)
}

// split takes a sample apart: the sizes of the columns that vary, and then all columns.
func (s *mdsShard) split(sample []byte) (_ mdsSample, ok bool) {
	sizes := make([]int64, len(s.Sizes))
	for i, fixed := range s.Sizes {
		switch {
		case fixed != nil:
			sizes[i] = *fixed
		case len(sample) < 4:
			return nil, false
		default:
			sizes[i], sample = int64(binary.LittleEndian.Uint32(sample)), sample[4:]
		}
	}
	fields := make(mdsSample, len(sizes))
	for i, n := range sizes {
		if n < 0 || n > int64(len(sample)) {
			return nil, false
		}
		fields[s.Names[i]], sample = MDSField{s.Encodings[i], sample[:n:n]}, sample[n:]
	}
	return fields, len(sample) == 0
}
