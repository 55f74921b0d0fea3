package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"runtime"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/spf13/afero"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/floatcodec"
	"github.com/cairn/cairn/storage"
)

// A Span is memory that receives the bytes of a file from Start on.
type Span struct {
	Start int64
	Data  []byte
}

func (s Span) end() int64 { return s.Start + int64(len(s.Data)) }

// An openFile is a data file of the length that its manifest states.
type openFile struct {
	File
	r    storage.File
	path string
}

func (c *Checkpoint) open(ctx context.Context, name string) (*openFile, error) {
	full := fmt.Sprintf("%s/%s", c.backend, path.Join(c.dir, name))
	r, err := c.backend.Open(ctx, path.Join(c.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		// Removal takes the manifest first, so this tells pruning from damage.
		committed, err := exists(ctx, c.backend, path.Join(c.dir, ManifestName))
		if err != nil {
			return nil, err
		}
		if !committed {
			return nil, fmt.Errorf("%s: %w", full, ErrGone)
		}
		return nil, fmt.Errorf("%s: %w: the file is missing", full, ErrDamaged)
	}
	if err != nil {
		return nil, err
	}
	f := &openFile{c.files[name], r, full}
	if r.Size() != f.Stored() {
		_ = r.Close()
		return nil, fmt.Errorf("%s: %w: %d bytes long instead of %d", full, ErrDamaged, r.Size(), f.Stored())
	}
	return f, nil
}

// scratch is the memory of one reader of blocks.
type scratch struct {
	raw, encoded []byte
	hash         xxh3.Hasher
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func sized(buf *[]byte, n int64) []byte {
	if int64(cap(*buf)) < n {
		*buf = make([]byte, n)
	}
	*buf = (*buf)[:n]
	return *buf
}

func (f *openFile) readAt(p []byte, at int64) error {
	n, err := f.r.ReadAt(p, at)
	if n == len(p) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrGone // NFS and S3 do not keep a removed file for those who have it open.
	}
	return fmt.Errorf("reading %s at byte %d: %w", f.path, at, err)
}

// localStride is how much is read at a time from a file system, of a block that is spread
// over several spans. Most strides then lie in one span and are read in place. The others
// are copied while they are still in the processor's cache.
const localStride = 256 << 10

// readBlock checks block i, and fills the parts of the spans that lie in it. It
// reads a stride at a time, and leaves the last stride in s.raw unless it lies in one span.
func (f *openFile) readBlock(i int, stride int64, spans []Span, s *scratch) error {
	start, end := f.block(i)
	if room(spans, start, end) != nil {
		stride = end - start // The hasher copies all that it is given after its first write.
	}
	s.hash.Reset()
	for at := start; at < end; at += stride {
		n := min(stride, end-at)
		var into []Span
		raw := room(spans, at, at+n)
		if raw == nil {
			raw, into = sized(&s.raw, n), spans
		}
		if err := f.fetch(i, raw, at, s); err != nil {
			return err
		}
		_, _ = s.hash.Write(raw)
		Scatter(into, raw, at)
	}
	if Sum(s.hash.Sum64()) != f.Sums[i] {
		return fmt.Errorf("%s: %w: bytes %d to %d fail their checksum", f.path, ErrDamaged, start, end)
	}
	return nil
}

// stride is a whole block if the block has to be decoded, or if each read is a request.
func (f *openFile) stride() int64 {
	r := f.r
	if watched, ok := r.(interface{ Unwrap() storage.File }); ok {
		r = watched.Unwrap()
	}
	if _, local := r.(afero.File); local && len(f.Ends) == 0 {
		return localStride
	}
	return f.BlockSize
}

// fetch reads content from block i, which must be all of it if it is compressed.
func (f *openFile) fetch(i int, raw []byte, at int64, s *scratch) error {
	if len(f.Ends) == 0 {
		return f.readAt(raw, at)
	}
	from, to := f.encoded(i)
	if err := f.readAt(sized(&s.encoded, to-from), from); err != nil {
		return err
	}
	if err := floatcodec.Decode(raw, s.encoded); err != nil {
		return fmt.Errorf("%s: %w: block %d: %s", f.path, ErrDamaged, i, err.Error())
	}
	return nil
}

// touching returns the sorted spans that reach into a range.
func touching(spans []Span, start, end int64) []Span {
	spans = spans[sort.Search(len(spans), func(j int) bool { return spans[j].end() > start }):]
	return spans[:sort.Search(len(spans), func(j int) bool { return spans[j].Start >= end })]
}

// room returns the memory for a range if that lies in one span, or else nil.
func room(spans []Span, start, end int64) []byte {
	if in := touching(spans, start, end); len(in) == 1 && in[0].Start <= start && end <= in[0].end() {
		return in[0].Data[start-in[0].Start : end-in[0].Start]
	}
	return nil
}

// Scatter copies bytes that start at some place in a file into the sorted spans
// that they reach.
func Scatter(spans []Span, data []byte, start int64) {
	for _, s := range touching(spans, start, start+int64(len(data))) {
		from := max(start, s.Start)
		copy(s.Data[from-s.Start:], data[from-start:])
	}
}

// Sorted returns the spans that are not empty, in order, unless any overlap.
func Sorted(spans []Span) ([]Span, error) {
	spans = slices.DeleteFunc(slices.Clone(spans), func(s Span) bool { return len(s.Data) == 0 })
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	for i := 1; i < len(spans); i++ {
		if spans[i].Start < spans[i-1].end() {
			return nil, fmt.Errorf("two tensors overlap at byte %d", spans[i].Start)
		}
	}
	return spans, nil
}

// Read fills the spans. It reads and checks only the blocks that they touch.
// After an error the spans' content is undefined.
func (c *Checkpoint) Read(ctx context.Context, spans Spans) error { return c.read(ctx, spans, true) }

// Check is Read without filling the spans.
func (c *Checkpoint) Check(ctx context.Context, spans Spans) error { return c.read(ctx, spans, false) }

// The time of a remote read is mostly that of waiting, for an answer or for a connection's capped rate.
const remoteReaders, remoteFiles = 16, 8

// parallelism returns how many files are open at once, and a channel with room for each block that
// is being read from any of them.
func (c *Checkpoint) parallelism() (files int, readers chan struct{}) {
	if storage.IsURL(c.backend.String()) {
		return remoteFiles, make(chan struct{}, remoteReaders)
	}
	return 1, make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))
}

func (c *Checkpoint) read(ctx context.Context, all Spans, fill bool) error {
	files, readers := c.parallelism()
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(files)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		g.Go(func() error {
			spans, err := Sorted(all[name])
			if err != nil {
				return fmt.Errorf("the manifest of %s is invalid: in %s, %w", c.ID(), name, err)
			}
			needed := func(start, end int64) bool { return len(touching(spans, start, end)) > 0 }
			into := spans
			if !fill {
				into = nil
			}
			return c.readFile(ctx, name, needed, into, readers)
		})
	}
	return g.Wait()
}

// VerifyFile checks every byte of a file.
func (c *Checkpoint) VerifyFile(ctx context.Context, name string) error {
	_, readers := c.parallelism()
	return c.readFile(ctx, name, func(_, _ int64) bool { return true }, nil, readers)
}

func (c *Checkpoint) readFile(ctx context.Context, name string, needed func(start, end int64) bool, spans []Span, readers chan struct{}) error {
	f, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	defer f.r.Close()

	readBlock := func(i int) error {
		readers <- struct{}{}
		defer func() { <-readers }()
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		return f.readBlock(i, f.stride(), spans, s)
	}
	g, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(len(f.Sums), cap(readers)) {
		g.Go(func() error {
			for ctx.Err() == nil {
				i := int(taken.Add(1)) - 1
				if i >= len(f.Sums) {
					return nil
				}
				if !needed(f.block(i)) {
					continue
				}
				if err := readBlock(i); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return g.Wait()
}

// Stream calls read with a reader of the file that yields checked bytes only.
// A fault in the file is returned even if read ignores it.
func (c *Checkpoint) Stream(ctx context.Context, name string, read func(io.Reader) error) error {
	f, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	defer f.r.Close()
	r := &checkedReader{ctx: ctx, file: f}
	err = read(r)
	return cmp.Or(r.err, err)
}

// ReadAll returns the checked content of a file.
func (c *Checkpoint) ReadAll(ctx context.Context, name string) (data []byte, err error) {
	err = c.Stream(ctx, name, func(r io.Reader) error {
		data, err = io.ReadAll(r)
		return err
	})
	return data, err
}

// ReadItem returns the checked content of an item that is not tensors, or nil if the
// checkpoint has no such item.
func (c *Checkpoint) ReadItem(ctx context.Context, name string) ([]byte, error) {
	item, ok := c.Item(name)
	if !ok {
		return nil, nil
	}
	return c.ReadAll(ctx, item.File)
}

type checkedReader struct {
	ctx     context.Context
	file    *openFile
	scratch scratch
	next    int // block
	unread  []byte
	err     error
}

func (r *checkedReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		if r.next == len(r.file.Sums) {
			return 0, io.EOF
		}
		r.err = r.ctx.Err()
		if r.err == nil {
			r.err = r.file.readBlock(r.next, r.file.BlockSize, nil, &r.scratch)
		}
		r.unread, r.next = r.scratch.raw, r.next+1
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
