package loader

import (
	"cmp"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
)

// Shuffle returns the samples of an indexed source in an order that seed
// selects. Under a later [Source.Repeat] each epoch has a new order. The order is
// computed rather than stored, so the size of the data costs neither memory nor
// time.
func (s Source[T]) Shuffle(seed uint64) Source[T] {
	return stage(s, reordering, func(s node[T], _ setting) node[T] {
		if err := cmp.Or(
			require(!s.has(inShards), "compressed or streamed files cannot be shuffled whole: use ShuffleShards and ShuffleWindow"),
			require(s.indexed(), "a stream cannot be shuffled whole: call Shuffle earlier, or use ShuffleWindow"),
			require(s.length != unbounded, "an endless source cannot be shuffled: call Shuffle before Repeat"),
		); err != nil {
			return invalid[T](err)
		}
		r := s.then(&fingerprint.Shuffle{Seed: seed, Samples: s.length}).keyedBy(shuffleTag, seed).rearranged()
		r.traits |= shuffled
		return node[T]{spec: r, read: func(l *load, refs []ref, out []T) {
			for i := range refs {
				r := &refs[i]
				epoch := uint64(r.epoch)
				if r.firstEpochOrder {
					epoch = 0
				}
				r.index = stablehash.Permute(stablehash.Hash(seed, epoch), s.length, r.index)
			}
			s.read(l, refs, out)
		}}
	})
}

// ShuffleShards has the shards of a [Sharded] stream read in a random order, which
// under a later [Source.Repeat] is new for each epoch. Follow it with
// [Source.ShuffleWindow] to shuffle their samples too.
func (s Source[T]) ShuffleShards(seed uint64) Source[T] {
	return stage(s, sameSetting, func(s node[T], _ setting) node[T] {
		if err := require(s.has(inShards), "only compressed or streamed files are read in shards: use Shuffle"); err != nil {
			return invalid[T](err)
		}
		r := s.then(&fingerprint.ShuffleShards{Seed: seed}).keyedBy(shardTag, seed)
		return node[T]{spec: r, open: func(sh share, saved []byte) lane[T] {
			sh.shardOrder = &r.key
			return s.open(sh, saved)
		}}
	})
}
