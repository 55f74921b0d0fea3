package arrow

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/loader"
)

// A Set is the rows of some files, for loader.From. Ids count up from 0. It is safe
// for concurrent use, and samples share no memory. Close it after the loaders that
// read it.
type Set[T any] struct {
	info        loader.DatasetInfo
	group       *datafile.Group
	memo        *datafile.Memo[[]column] // by the number of the batch
	names       []string
	fingerprint string
	batches     []*batch
	starts      []int64 // the id of each batch's first row, and then the number of rows
	closed      atomic.Bool
}

func (s *Set[T]) open(ctx context.Context, pattern string, columns []string) error {
	choice, err := columnar.NewChoice(reflect.TypeFor[T](), columns, "arrow")
	if err != nil {
		return err
	}
	paths, err := findFiles(ctx, s.group, pattern)
	if err != nil {
		return err
	}
	files, schemas := make([]*file, len(paths)), &schemas{choice: choice, known: make(map[string]*schema)}
	err = s.group.OpenAll(ctx, paths, func(i int, opened *datafile.File) error {
		f := &file{File: opened, limit: s.group.MaxRecord}
		files[i] = f
		err := guarded(func() error {
			header, err := f.readMetadata(ctx)
			if err == nil {
				f.schema, err = schemas.of(header)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	var plans []*columnar.Plan
	var digests []uint64
	s.starts = []int64{0}
	for _, f := range files {
		plans, digests, s.names = append(plans, f.schema.plan), append(digests, f.digest), append(s.names, f.Name)
		for _, b := range f.batches {
			s.batches, s.starts = append(s.batches, b), append(s.starts, s.Len()+b.rows)
		}
	}
	s.fingerprint = fmt.Sprintf("arrow, columns=%016x, %s", plans[0].Digest(), datafile.Fingerprint(digests))
	s.info = loader.DatasetInfo{Type: reflect.TypeOf(s), Files: s.group, Fingerprint: s.fingerprint, Prefetch: s.group.FS == nil}
	return columnar.CheckAgreement(plans, s.names)
}

// Len returns the number of rows.
func (s *Set[T]) Len() int64 { return s.starts[len(s.batches)] }

// Fingerprint describes the chosen columns and all of the content, but names no path. It
// reads the files that have no hash in the cache, which a loader does not wait for.
func (s *Set[T]) Fingerprint() string { return s.fingerprint + s.group.FullFingerprint() }

// Describe implements [loader.Describer].
func (s *Set[T]) Describe() loader.DatasetInfo { return s.info }

// Files returns the names of the files, in order.
func (s *Set[T]) Files() []string { return slices.Clone(s.names) }

// maxBlockRows bounds what a loader spends on the samples of a block, however small they
// are. It is part of the stored format.
const maxBlockRows = 1 << 18

// BlockEnds implements loader.Blocked. A block is a record batch, or 262,144 rows of a
// longer one. Blocks depend on the files alone.
func (s *Set[T]) BlockEnds() []int64 {
	ends := []int64{}
	for i, end := range s.starts[1:] {
		for cut := s.starts[i] + maxBlockRows; cut < end; cut += maxBlockRows {
			ends = append(ends, cut)
		}
		ends = append(ends, end)
	}
	return ends
}

// Get returns the row with an id.
func (s *Set[T]) Get(ctx context.Context, id int64) (sample T, err error) {
	out := make([]T, 1)
	if err = s.GetBatch(ctx, []int64{id}, out); err == nil {
		sample = out[0]
	}
	return sample, err
}

// GetBatch implements loader.BatchGetter.
func (s *Set[T]) GetBatch(ctx context.Context, ids []int64, out []T) error {
	if s.closed.Load() {
		return wrap(&datafile.ReadError{Err: errors.New("the data set is closed")})
	}
	if len(out) < len(ids) {
		return wrap(fmt.Errorf("%d samples do not fit a slice of %d", len(ids), len(out)))
	}
	for len(ids) > 0 {
		if ids[0] < 0 || ids[0] >= s.Len() {
			return wrap(fmt.Errorf("there is no sample %d among %d", ids[0], s.Len()))
		}
		next, _ := slices.BinarySearch(s.starts, ids[0]+1)
		run := 1
		for run < len(ids) && s.starts[next-1] <= ids[run] && ids[run] < s.starts[next] {
			run++
		}
		if err := s.read(ctx, next-1, ids[:run], out); err != nil {
			return wrap(err)
		}
		ids, out = ids[run:], out[run:]
	}
	return nil
}

// read sets the start of out to some rows of batch n.
func (s *Set[T]) read(ctx context.Context, n int, ids []int64, out []T) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b := s.batches[n]
	columns, err := s.memo.Get(ctx, n, len(ids), func() ([]column, int64, error) { return b.load(ctx) })
	for i, id := range ids {
		at := id - s.starts[n]
		if err == nil {
			clear(out[i : i+1])
			err = guarded(func() error {
				return b.file.schema.plan.Decode(&row{columns: columns, limit: b.file.limit}, int(at), reflect.ValueOf(&out[i]).Elem())
			})
		}
		if err != nil {
			return fmt.Errorf("%s: row %d: %w", b.file.Name, b.first+at, err)
		}
	}
	return nil
}

// Close closes the files. It may be called again.
func (s *Set[T]) Close() error {
	s.closed.Store(true)
	return wrap(s.group.Close())
}
