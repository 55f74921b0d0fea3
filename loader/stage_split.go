package loader

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
)

// Split holds out a random fraction of the samples, such as 0.05, for
// validation. No sample is ever in both results, in any epoch.
//
// An indexed source without a Repeat is split exactly, into two indexed sources
// in a shuffled order. Any other is split by a hash of the samples' ids, as
// [Source.SplitBy] does. That needs ids which always stand for the same content,
// so a user's stream and packed rows are refused.
//
// Changed data would be split differently, so [Loader.Accept] refuses it. SplitBy keeps
// each sample on its side however the data grows.
func (s Source[T]) Split(fraction float64, seed uint64) (train, validation Source[T]) {
	side := func(held bool) Source[T] {
		return stage(s, reordering, func(s node[T], _ setting) node[T] { return split(s, fraction, seed, held) })
	}
	return side(false), side(true)
}

func split[T any](s node[T], fraction float64, seed uint64, held bool) node[T] {
	sp, err := s.splitter(false, fraction, seed, held)
	if err == nil && s.has(unstableIDs) {
		err = errors.New("the ids of a user's stream, of packed rows and of repeated pairs do not identify them: Split earlier, or use SplitBy")
	}
	if err != nil {
		return invalid[T](err)
	}
	if !s.indexed() || s.has(repeated) {
		return sp.byHash(func(_ context.Context, it *item[T], outer string) (uint64, error) {
			// The two sides may go into different mixes, whose names must not count.
			source := strings.TrimPrefix(it.source[len(outer):], "/")
			return stablehash.Hash(xxh3.HashString(source), uint64(it.id)), nil
		})
	}
	n := int64(math.Round(fraction * float64(s.length)))
	if err := require(n > 0 && n < s.length, "a fraction of %v of %d samples leaves one side empty", fraction, s.length); err != nil {
		return invalid[T](err)
	}
	if held {
		return sp.exactly(0, n)
	}
	return sp.exactly(n, s.length)
}

// SplitBy holds out about a fraction of the samples, by a hash of each one's key.
// Samples with the same key, such as a user's or a document's name, stay together.
// The results are streams, each of which reads all of the input.
func (s Source[T]) SplitBy(key func(T) string, fraction float64, seed uint64) (train, validation Source[T]) {
	side := func(held bool) Source[T] {
		return stage(s, inLanes, func(s node[T], _ setting) node[T] {
			s.spec = s.callingUser()
			sp, err := s.splitter(true, fraction, seed, held)
			if err = cmp.Or(err, require(key != nil, "the function for SplitBy is nil")); err != nil {
				return invalid[T](err)
			}
			return sp.byHash(func(ctx context.Context, it *item[T], _ string) (h uint64, err error) {
				err = it.use(ctx, func(value T) { h = xxh3.HashString(key(value)) })
				return h, err
			})
		})
	}
	return side(false), side(true)
}

// A splitter makes one side of a split.
type splitter[T any] struct {
	src      node[T]
	side     spec
	held     bool // it is the side for validation
	fraction float64
	key      uint64
}

func (s node[T]) splitter(byKey bool, fraction float64, seed uint64, held bool) (splitter[T], error) {
	line := &fingerprint.Split{ByKey: byKey, Side: fingerprint.Train, Fraction: fraction, Seed: seed}
	if held {
		line.Side = fingerprint.Validation
	}
	r := s.then(line).keyedBy(splitTag, seed).rearranged()
	r.splits++
	// With the same key, a split of one side would find nothing left to hold out.
	key := stablehash.Hash(splitTag, seed, s.splits)
	return splitter[T]{s, r, held, fraction, key},
		require(fraction > 0 && fraction < 1, "cannot hold out a fraction of %v: it must lie between 0 and 1", fraction)
}

// exactly returns a range of one fixed permutation of the source. An earlier Shuffle must not
// move samples across the split, so it keeps the order of its first epoch. The range itself is
// shuffled for each later epoch instead.
func (sp splitter[T]) exactly(from, to int64) node[T] {
	r := sp.side
	r.length = to - from
	return node[T]{spec: r, read: func(l *load, refs []ref, out []T) {
		for i := range refs {
			at := &refs[i]
			if r.has(shuffled) && !at.firstEpochOrder && at.epoch != 0 {
				at.index = stablehash.Permute(stablehash.Hash(r.key, uint64(at.epoch)), r.length, at.index)
			}
			at.index, at.firstEpochOrder = stablehash.Permute(sp.key, sp.src.length, from+at.index), true
		}
		sp.src.read(l, refs, out)
	}}
}

// byHash keeps the samples whose hash falls on the splitter's side. outer is the name of the
// source that the split itself is within.
func (sp splitter[T]) byHash(hash func(ctx context.Context, it *item[T], outer string) (uint64, error)) node[T] {
	limit := uint64(sp.fraction * (1 << 63))
	return filtered(sp.src, sp.side, func(ctx context.Context, it *item[T], sh share) (bool, error) {
		h, err := hash(ctx, it, sh.origin.source)
		return (stablehash.Hash(sp.key, h)>>1 < limit) == sp.held, err
	})
}
