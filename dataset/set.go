package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/loader"
)

// ShardStride separates the ids of a stream's files: sample n of file f, both
// counted from 0, has the id f×ShardStride + n. In other sets, ids count up from 0.
const ShardStride = 10_000_000_000

// A Set is the samples of some files, for loader.From. It is safe for concurrent
// use. Close it after the loaders that read it.
type Set[T any] struct {
	info        loader.DatasetInfo
	group       *datafile.Group
	fingerprint string
	shards      []shard[T]
	ends        []int64 // the samples in each shard and those before it; nil in a stream
}

// A shard is the samples of one file. It has either open or scan.
type shard[T any] struct {
	name string
	// samples is 0 under Options.Stream, which leaves only the size of the file to go by.
	samples, stored int64
	// bulky is set if the file is no text, so that its samples are likely large.
	bulky bool
	// bytes is about the memory that they all take, or 0 if that is unknown.
	bytes int64
	// open returns a getter, for about so many samples.
	open func(ctx context.Context, samples int) (getter[T], error)
	scan func(ctx context.Context) (*stream[T], error)
	// expect, if set, is told of a sample shortly before it is read.
	expect func(i int64)
	// shortcut, if set, tries a quick way to the samples whose ids count from first.
	// If it reports false, the getter has to give them or the reason.
	shortcut func(ids []int64, first int64, out []T) bool
}

// A getter returns a sample of a shard. It may use the memory of reuse.
type getter[T any] func(ctx context.Context, i int64, reuse T) (T, error)

// atHand is the open function of a shard that needs no preparing.
func atHand[T any](get getter[T]) func(context.Context, int) (getter[T], error) {
	return func(context.Context, int) (getter[T], error) { return get, nil }
}

// newSet returns the set of the shards that find returns with their fingerprint.
func newSet[T any](opts Options, find func(*datafile.Group) ([]shard[T], string, error)) (*Set[T], error) {
	g, err := datafile.NewGroup(datafile.Options(opts))
	if err != nil {
		return nil, wrap(err)
	}
	s := &Set[T]{group: g, ends: []int64{}}
	if s.shards, s.fingerprint, err = find(g); err != nil {
		return nil, wrap(errors.Join(err, g.Close()))
	}
	var samples int64
	for _, sh := range s.shards {
		if sh.scan != nil {
			s.ends = nil
			break
		}
		samples += sh.samples
		s.ends = append(s.ends, samples)
	}
	s.info = loader.DatasetInfo{Type: reflect.TypeOf(s), Files: g, Fingerprint: s.fingerprint, Prefetch: g.FS == nil}
	for _, sh := range s.shards {
		s.info.SampleBytes, s.info.Bulky = max(s.info.SampleBytes, sh.bytes/max(sh.samples, 1)), sh.bulky
	}
	return s, nil
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("dataset: %w", err)
}

// Len returns the number of samples, or -1 if the set is a stream. A loader then
// reads each file from its start, and shuffles with ShuffleShards and ShuffleWindow.
func (s *Set[T]) Len() int64 {
	if s.ends == nil {
		return -1
	}
	return s.start(len(s.shards))
}

// start returns the id of a shard's first sample.
func (s *Set[T]) start(shard int) int64 {
	switch {
	case s.ends == nil:
		return int64(shard) * ShardStride
	case shard == 0:
		return 0
	}
	return s.ends[shard-1]
}

// Fingerprint describes the format and all of the content, but names no path. It reads the
// files that have no hash in the cache, which a loader does not wait for.
func (s *Set[T]) Fingerprint() string { return s.fingerprint + s.group.FullFingerprint() }

// Describe implements [loader.Describer].
func (s *Set[T]) Describe() loader.DatasetInfo { return s.info }

// Files returns the names of the files, in order. Each is a shard and a block.
func (s *Set[T]) Files() []string {
	names := make([]string, len(s.shards))
	for i, sh := range s.shards {
		names[i] = sh.name
	}
	return names
}

// BlockEnds implements [loader.Blocked].
func (s *Set[T]) BlockEnds() []int64 { return slices.Clone(s.ends) }

// Get returns the sample with an id. A stream has to read its file up to there.
func (s *Set[T]) Get(ctx context.Context, id int64) (T, error) {
	var out [1]T
	err := s.GetBatch(ctx, []int64{id}, out[:])
	return out[0], err
}

// GetBatch implements [loader.BatchGetter].
func (s *Set[T]) GetBatch(ctx context.Context, ids []int64, out []T) error {
	s.expect(ids)
	for len(ids) > 0 {
		n, err := s.shardOf(ids[0])
		if err != nil {
			return wrap(err)
		}
		first, end, run := s.start(n), s.start(n+1), 1
		for run < len(ids) && first <= ids[run] && ids[run] < end {
			run++
		}
		if err := s.shards[n].read(ctx, ids[:run], first, out[:run]); err != nil {
			return wrap(err)
		}
		ids, out = ids[run:], out[run:]
	}
	return nil
}

func (s *Set[T]) expect(ids []int64) {
	for _, id := range ids {
		if n, err := s.shardOf(id); err == nil && s.shards[n].expect != nil {
			s.shards[n].expect(id - s.start(n))
		}
	}
}

func (s *Set[T]) shardOf(id int64) (int, error) {
	switch {
	case s.ends == nil && (id < 0 || id >= s.start(len(s.shards))):
		return 0, fmt.Errorf("there is no sample %d in a stream of %d files", id, len(s.shards))
	case s.ends == nil:
		return int(id / ShardStride), nil
	case id < 0 || id >= s.Len():
		return 0, fmt.Errorf("there is no sample %d among %d", id, s.Len())
	}
	n, _ := slices.BinarySearch(s.ends, id+1)
	return n, nil
}

// read sets out to some of the shard's samples, whose ids count from first.
func (sh *shard[T]) read(ctx context.Context, ids []int64, first int64, out []T) (err error) {
	if sh.shortcut != nil && ctx.Err() == nil && sh.shortcut(ids, first, out) {
		return nil
	}
	var get getter[T]
	if sh.scan != nil {
		get = sh.seek
	} else {
		get, err = sh.open(ctx, len(ids))
	}
	for i := 0; i < len(ids) && err == nil; i++ {
		out[i], err = get(ctx, ids[i]-first, out[i])
	}
	return err
}

// Shards implements [loader.Sharded].
func (s *Set[T]) Shards() int { return len(s.shards) }

// ShardSizes implements [loader.Measured].
func (s *Set[T]) ShardSizes() (sizes []int64, exact bool) {
	exact = s.ends != nil || !s.group.Stream
	for _, sh := range s.shards {
		if exact {
			sizes = append(sizes, sh.samples)
		} else {
			sizes = append(sizes, sh.stored)
		}
	}
	return sizes, exact
}

// OpenShard implements [loader.Sharded], for any set.
func (s *Set[T]) OpenShard(ctx context.Context, shard int, skip int64) (loader.ShardReader[T], error) {
	if shard < 0 || shard >= len(s.shards) || skip < 0 {
		return nil, fmt.Errorf("dataset: there is no shard %d among %d, or no sample %d in it", shard, len(s.shards), skip)
	}
	if s.ends != nil {
		return &indexedReader[T]{ctx, s, s.start(shard) + skip, s.start(shard + 1)}, nil
	}
	st, err := s.shards[shard].scanFrom(ctx, skip)
	if err != nil {
		return nil, wrap(err)
	}
	st.firstID = s.start(shard)
	return st, nil
}

type indexedReader[T any] struct {
	ctx     context.Context
	set     *Set[T]
	id, end int64
}

func (r *indexedReader[T]) Next() (id int64, decode func() (T, error), err error) {
	if id = r.id; id >= r.end {
		return 0, nil, io.EOF
	}
	r.id++
	return id, func() (T, error) { return r.set.Get(r.ctx, id) }, nil
}

func (*indexedReader[T]) Close() error { return nil }

// Close closes the files. It may be called again.
func (s *Set[T]) Close() error { return wrap(s.group.Close()) }
