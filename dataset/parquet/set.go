package parquet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/loader"
)

// A Set is the rows of some files, for loader.From. Ids count up from 0. It is safe
// for concurrent use, and samples share no memory. Close it after the loaders that
// read it.
type Set[T any] struct {
	info   loader.DatasetInfo
	group  *datafile.Group
	files  []*file
	ends   []int64 // the rows in each file and those before it
	closed atomic.Bool
}

func newSet[T any](g *datafile.Group, files []*file) *Set[T] {
	s := &Set[T]{group: g, files: files, ends: make([]int64, len(files))}
	widest := slices.MaxFunc(files, func(a, b *file) int { return len(a.plan.leaves) - len(b.plan.leaves) })
	cache := newCache(g, len(widest.plan.leaves))
	var rows, size int64
	for i, f := range files {
		f.cache, f.address = cache, size
		rows, size = rows+f.rows(), size+f.Size
		s.ends[i] = rows
	}
	s.info = loader.DatasetInfo{Type: reflect.TypeOf(s), Files: g, Fingerprint: s.sampled(), Prefetch: g.FS == nil}
	return s
}

// Len returns the number of rows.
func (s *Set[T]) Len() int64 { return s.ends[len(s.ends)-1] }

// Fingerprint describes the chosen columns and all of the content, but names no path. It
// reads the files that have no hash in the cache, which a loader does not wait for.
func (s *Set[T]) Fingerprint() string { return s.sampled() + s.group.FullFingerprint() }

func (s *Set[T]) sampled() string {
	digests := make([]uint64, len(s.files))
	for i, f := range s.files {
		digests[i] = f.digest
	}
	return fmt.Sprintf("parquet, columns=%016x, %s", s.files[0].plan.Digest(), datafile.Fingerprint(digests))
}

// Describe implements [loader.Describer].
func (s *Set[T]) Describe() loader.DatasetInfo { return s.info }

// Files returns the names of the files, in order.
func (s *Set[T]) Files() []string {
	names := make([]string, len(s.files))
	for i, f := range s.files {
		names[i] = f.Name
	}
	return names
}

// BlockEnds implements loader.Blocked. A block is a row group, or an equal part of
// one whose chosen columns take more than about 16 MiB, and several pages.
// Blocks depend on the files and the columns alone.
func (s *Set[T]) BlockEnds() []int64 {
	ends := []int64{}
	var start int64
	for _, f := range s.files {
		for _, g := range f.groups {
			for n := range g.blocks {
				start += (g.rows + n) / g.blocks
				ends = append(ends, start)
			}
		}
	}
	return ends
}

// Get returns the row with an id.
func (s *Set[T]) Get(ctx context.Context, id int64) (T, error) {
	var out [1]T
	if err := s.GetBatch(ctx, []int64{id}, out[:]); err != nil {
		return *new(T), err
	}
	return out[0], nil
}

// GetBatch implements loader.BatchGetter.
func (s *Set[T]) GetBatch(ctx context.Context, ids []int64, out []T) error {
	switch {
	case s.closed.Load():
		return wrap(&datafile.ReadError{Err: errors.New("the data set is closed")})
	case len(out) < len(ids):
		return wrap(fmt.Errorf("there is room for %d samples, but %d are asked for", len(out), len(ids)))
	}
	for len(ids) > 0 {
		n, err := s.readRun(ctx, ids, out)
		if err != nil {
			return wrap(err)
		}
		ids, out = ids[n:], out[n:]
	}
	return nil
}

// readRun reads the leading ids that lie in one row group, and returns their number.
func (s *Set[T]) readRun(ctx context.Context, ids []int64, out []T) (int, error) {
	if ids[0] < 0 || ids[0] >= s.Len() {
		return 0, fmt.Errorf("there is no sample %d among %d", ids[0], s.Len())
	}
	n, _ := slices.BinarySearch(s.ends, ids[0]+1)
	f := s.files[n]
	start := s.ends[n] - f.rows()
	g := f.groupOf(ids[0] - start)
	var rows []int64
	for _, id := range ids {
		row := id - start - g.first
		if row < 0 || row >= g.rows {
			break
		}
		rows = append(rows, row)
	}

	r, err := f.newReader(ctx, g, len(rows))
	for i, row := range rows {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			clear(out[i : i+1])
			err = r.read(ctx, rows[i:], reflect.ValueOf(&out[i]).Elem())
		}
		if err != nil {
			return 0, fmt.Errorf("%s: row %d: %w", f.Name, g.first+row, err)
		}
	}
	return len(rows), nil
}

// Close closes the files. It may be called again.
func (s *Set[T]) Close() error {
	s.closed.Store(true)
	return wrap(s.group.Close())
}
