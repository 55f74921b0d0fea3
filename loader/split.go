package loader

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/keyed"
)

// Split holds out a random fraction of the samples, such as 0.05, for
// validation. No sample is ever in both results, in any epoch.
//
// An indexed source without a Repeat is split exactly, into two indexed sources
// in a shuffled order. Any other is split by a hash of the samples' ids, as
// [Source.SplitBy] does. That needs ids which always stand for the same content,
// so a user's stream and packed rows are refused.
func (s Source[T]) Split(fraction float64, seed uint64) (train, validation Source[T]) {
	sp, err := s.splitter("split", fraction, seed)
	if err == nil && s.has(anonymous) {
		err = errors.New("the ids of a user's stream, of packed rows and of repeated pairs do not identify them: Split earlier, or use SplitBy")
	}
	if err != nil {
		return invalid[T](err), invalid[T](err)
	}
	if !s.indexed() || s.has(repeated) {
		return sp.byHash(func(_ context.Context, it *item[T], outer string) (uint64, error) {
			// The two sides may go into different mixes, whose names must not count.
			source := strings.TrimPrefix(it.source[len(outer):], "/")
			return keyed.Hash(xxh3.HashString(source), uint64(it.id)), nil
		})
	}
	held := int64(math.Round(fraction * float64(s.length)))
	if err := s.require(held > 0 && held < s.length, "a fraction of %v of %d samples leaves one side empty", fraction, s.length); err != nil {
		return invalid[T](err), invalid[T](err)
	}
	return sp.exactly(sp.train, held, s.length), sp.exactly(sp.validation, 0, held)
}

// SplitBy holds out about a fraction of the samples, by a hash of each one's key.
// Samples with the same key, such as a user's or a document's name, stay together.
// The results are streams, each of which reads all of the input.
func (s Source[T]) SplitBy(key func(T) string, fraction float64, seed uint64) (train, validation Source[T]) {
	s.recipe = s.callingUser()
	sp, err := s.splitter("split_by", fraction, seed)
	if err = cmp.Or(err, s.require(key != nil, "the function for SplitBy is nil")); err != nil {
		return invalid[T](err), invalid[T](err)
	}
	return sp.byHash(func(ctx context.Context, it *item[T], _ string) (h uint64, err error) {
		if err = it.force(ctx); err == nil {
			err = it.try(ctx, func() error { h = xxh3.HashString(key(it.value)); return nil })
		}
		return h, err
	})
}

type splitter[T any] struct {
	src               Source[T]
	train, validation recipe
	fraction          float64
	key               uint64
}

func (s Source[T]) splitter(kind string, fraction float64, seed uint64) (splitter[T], error) {
	side := func(name string) recipe {
		r := s.then("%s(%s, fraction=%v, seed=%d)", kind, name, fraction, seed).keyedBy(splitTag, seed)
		r.splits++
		return r
	}
	// With the same key, a split of one side would find nothing left to hold out.
	key := keyed.Hash(splitTag, seed, s.splits)
	return splitter[T]{s, side("train"), side("validation"), fraction, key},
		s.require(fraction > 0 && fraction < 1, "cannot hold out a fraction of %v: it must lie between 0 and 1", fraction)
}

// exactly returns a range of one fixed permutation of the source. An earlier
// shuffle must not move samples across the split, so it stays in its first epoch,
// and the range is shuffled for each in its place.
func (sp splitter[T]) exactly(r recipe, from, to int64) Source[T] {
	r.length = to - from
	return Source[T]{recipe: r, read: func(ctx context.Context, refs []ref, out []T) error {
		for i := range refs {
			at := &refs[i]
			if r.has(shuffled) && !at.fixed && at.epoch != 0 {
				at.index = keyed.Permute(keyed.Hash(r.key, uint64(at.epoch)), r.length, at.index)
			}
			at.index, at.fixed = keyed.Permute(sp.key, sp.src.length, from+at.index), true
		}
		return sp.src.read(ctx, refs, out)
	}}
}

// byHash passes hash the name of the source that the split itself is within.
func (sp splitter[T]) byHash(hash func(ctx context.Context, it *item[T], outer string) (uint64, error)) (train, validation Source[T]) {
	limit := uint64(sp.fraction * (1 << 63))
	side := func(r recipe, held bool) Source[T] {
		return filtered(sp.src, r, func(ctx context.Context, it *item[T], sh share) (bool, error) {
			h, err := hash(ctx, it, sh.origin.source)
			return (keyed.Hash(sp.key, h)>>1 < limit) == held, err
		})
	}
	return side(sp.train, false), side(sp.validation, true)
}
