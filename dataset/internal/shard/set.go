package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/loader"
)

// Stride is dataset.ShardStride.
const Stride = 10_000_000_000

// A Set is the samples of some shards. Type dataset.Set documents its methods.
type Set[T any] struct {
	pkg    string
	info   loader.DatasetInfo
	shards []Shard[T]
	// starts has the id of each shard's first sample, and then the id after the last shard.
	starts   []int64
	isStream bool
	closed   atomic.Bool
}

// An OpenFunc opens a format's files in a group. It returns their shards, and a
// fingerprint that takes only samples of their content.
type OpenFunc[T any] func(*datafile.Group) (shards []Shard[T], fingerprint string, err error)

// Open returns the set of the shards that open finds. Public is the type in which
// users will hold the set, and pkg is the name of its package, which starts each error.
func Open[Public, T any](pkg string, opts datafile.Options, open OpenFunc[T]) (*Set[T], error) {
	s := &Set[T]{pkg: pkg, starts: []int64{0}}
	g, err := datafile.NewGroup(opts)
	if err != nil {
		return nil, s.wrap(err)
	}
	// Options.FS is the user's code, which may not be safe to call in the background.
	s.info = loader.DatasetInfo{Type: reflect.TypeFor[Public](), Files: g, Prefetch: g.FS == nil}
	if s.shards, s.info.Fingerprint, err = open(g); err != nil {
		return nil, s.wrap(errors.Join(err, g.Close()))
	}
	g.LogPins()
	for i, sh := range s.shards {
		ids := sh.Samples
		if sh.Stream != nil { // Either all shards are streams, or none is.
			s.isStream, ids = true, Stride
		}
		s.starts = append(s.starts, s.starts[i]+ids)
		s.info.SampleBytes = max(s.info.SampleBytes, sh.MemoryBytes/max(sh.Samples, 1))
		s.info.Bulky = sh.Bulky
	}
	return s, nil
}

func (s *Set[T]) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.pkg, err)
}

// Len implements [loader.Dataset].
func (s *Set[T]) Len() int64 {
	if s.isStream {
		return -1
	}
	return s.starts[len(s.shards)]
}

// Fingerprint implements [loader.Fingerprinter].
func (s *Set[T]) Fingerprint() string { return s.info.Fingerprint + s.info.Files.FullFingerprint() }

// DatasetInfo implements [loader.Describer].
func (s *Set[T]) DatasetInfo() loader.DatasetInfo { return s.info }

// CallsUser notes that reading a sample runs the user's code. It comes before any read.
func (s *Set[T]) CallsUser() { s.info.Prefetch = false }

// Files returns the names of the shards.
func (s *Set[T]) Files() []string {
	names := make([]string, len(s.shards))
	for i, sh := range s.shards {
		names[i] = sh.Name
	}
	return names
}

// BlockEnds implements [loader.Blocked].
func (s *Set[T]) BlockEnds() []int64 {
	if s.isStream {
		return nil
	}
	ends := []int64{}
	for i, sh := range s.shards {
		if sh.BlockEnds == nil {
			ends = append(ends, s.starts[i+1])
			continue
		}
		for _, end := range sh.BlockEnds() {
			ends = append(ends, s.starts[i]+end)
		}
	}
	return ends
}

// Get implements [loader.Dataset].
func (s *Set[T]) Get(ctx context.Context, id int64) (sample T, err error) {
	var out [1]T
	if err := s.GetBatch(ctx, []int64{id}, out[:]); err != nil {
		return sample, err
	}
	return out[0], nil
}

// GetBatch implements [loader.BatchGetter].
func (s *Set[T]) GetBatch(ctx context.Context, ids []int64, out []T) error {
	switch {
	case s.closed.Load():
		return s.wrap(&datafile.ReadError{Err: datafile.ErrClosed})
	case len(out) < len(ids):
		return s.wrap(fmt.Errorf("there is room for %d samples, but %d are asked for", len(out), len(ids)))
	}
	if s.info.Files.Remote() && s.info.Prefetch { // The user's code stays on the caller's goroutine.
		return s.readRemote(ctx, ids, out)
	}
	return s.read(ctx, ids, out)
}

// readRemote reads one run of consecutive samples after another while the cache has them, and from then on all at once.
func (s *Set[T]) readRemote(ctx context.Context, ids []int64, out []T) (err error) {
	var reads errgroup.Group
	reads.SetLimit(datafile.MaxRequests)
	for atOnce := false; len(ids) > 0 && err == nil; {
		n := CountRun(ids)
		run, into := ids[:n], out[:n]
		ids, out = ids[n:], out[n:]
		atOnce = atOnce || len(ids) > 0 && s.info.Files.Fetching()
		if atOnce {
			reads.Go(func() error { return guard.Call(func() error { return s.read(ctx, run, into) }) })
		} else {
			err = s.read(ctx, run, into)
		}
	}
	return cmp.Or(err, reads.Wait())
}

func (s *Set[T]) read(ctx context.Context, ids []int64, out []T) error {
	for _, id := range ids {
		if i, err := s.shardOf(id); err == nil && s.shards[i].Prefetch != nil {
			s.shards[i].Prefetch(id - s.starts[i])
		}
	}
	for len(ids) > 0 {
		i, err := s.shardOf(ids[0])
		if err != nil {
			return s.wrap(err)
		}
		n := CountLeading(ids, s.starts[i], s.starts[i+1])
		if err := s.shards[i].Read(ctx, ids[:n], s.starts[i], out[:n]); err != nil {
			return s.wrap(err)
		}
		ids, out = ids[n:], out[n:]
	}
	return nil
}

func (s *Set[T]) shardOf(id int64) (int, error) {
	switch next, _ := slices.BinarySearch(s.starts, id+1); {
	case 0 < next && next < len(s.starts):
		return next - 1, nil
	case s.isStream:
		return 0, fmt.Errorf("there is no sample %d in a stream of %d files", id, len(s.shards))
	}
	return 0, fmt.Errorf("there is no sample %d among %d", id, s.Len())
}

// Close closes the files.
func (s *Set[T]) Close() error {
	s.closed.Store(true)
	return s.wrap(s.info.Files.Close())
}
