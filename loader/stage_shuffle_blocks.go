package loader

import (
	"cmp"
	"context"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// BlockOptions configure [Source.ShuffleBlocks]. The zero value is ready to use.
type BlockOptions struct {
	// Size is the number of samples in a block. With zero, the source must be
	// a [Blocked] data set, or a Map of one.
	Size int
	// Window is how many blocks a lane holds and shuffles together, 1 by default.
	Window int
}

// ShuffleBlocks returns a stream that reads an indexed source in whole blocks,
// in an order that seed selects, and shuffles their samples in memory. It is for
// data in which reading one sample costs about as much as reading its block. A
// [BatchGetter] is asked for one block at a time, or for the part of it that a lane needs
// for an equal share. There are no more lanes than blocks.
func (s Source[T]) ShuffleBlocks(seed uint64, opts BlockOptions) Source[T] {
	return stage(s, reordering, func(s node[T], set setting) node[T] {
		if err := cmp.Or(
			require(s.indexed() && s.length != unbounded, "only a finite, indexed source has blocks: call ShuffleBlocks earlier"),
			require(opts.Size >= 0 && opts.Window >= 0, "a block's Size (%d) and Window (%d) cannot be negative", opts.Size, opts.Window),
			require(opts.Size > 0 || s.blocks != nil, "the source has no blocks of its own: set BlockOptions.Size"),
		); err != nil {
			return invalid[T](err)
		}
		cut := units{size: int64(opts.Size), length: s.length}
		if opts.Size == 0 {
			cut.ends = slices.Compact(append([]int64{0}, s.blocks...)) // without the empty blocks
			if err := require(slices.IsSorted(cut.ends) && cut.ends[len(cut.ends)-1] == s.length,
				"the ends of the data set's blocks do not rise to its length, %d", s.length); err != nil {
				return invalid[T](err)
			}
		}
		window := max(opts.Window, 1)
		r := s.withRepeatCounts().then(&fingerprint.ShuffleBlocks{Seed: seed, Window: window, Blocks: cut.count(), Cut: cut.hash()})
		r = r.keyedBy(blockTag, seed).rearranged().limitedTo(cut.count())
		if set.format1 {
			r = r.uncounted()
		}
		return node[T]{spec: r, open: buffered(func(sh share, saved []byte) filler[T] {
			b := &blockReader[T]{read: s.read, blocks: cut, pieces: cut.assignWhole(sh, &r.key), share: sh, key: r.key, window: window}
			b.taken = wire.NewReader(saved).Int()
			if !sh.format1 {
				b.pieces = cut.assignEvenly(sh, &r.key, sh.piecesWanted(0))
			}
			return b
		})}
	})
}

// A blockReader reads a lane's pieces of the blocks.
type blockReader[T any] struct {
	read   reader[T]
	blocks units
	pieces pieceList
	share  share
	key    uint64
	window int
	taken  int64
	queue  readQueue[*loadingChunk[T]] // of the pieces after taken; nil stands for the end
}

// prepare starts to read the next window.
func (b *blockReader[T]) prepare(ctx context.Context) {
	b.queue.fill(ctx, min(b.window, maxChunks), b.startPiece)
}

func (b *blockReader[T]) fill(ctx context.Context) (items []item[T], err error) {
	first := b.taken
	for left := b.window; left > 0; left-- {
		b.queue.fill(ctx, min(left, maxChunks), b.startPiece)
		c := b.queue.take(ctx, b.startPiece)
		if c == nil {
			break
		}
		b.taken++
		if err := c.finish(ctx); err != nil {
			return nil, err
		}
		items = slices.Grow(items, len(c.refs))
		for i := range c.refs {
			items = append(items, item[T]{ref: c.refs[i], value: c.values[i]})
		}
	}
	if b.taken == first {
		return nil, errEnd
	}
	stablehash.Shuffle(stablehash.Hash(b.share.key(b.key), uint64(first)), items)
	return items, nil
}

func (b *blockReader[T]) startPiece() (*loadingChunk[T], func(context.Context)) {
	p, ok := b.pieces(b.taken + int64(len(b.queue.chunks)))
	if !ok {
		return nil, nil
	}
	refs := make([]ref, p.size())
	start, _ := b.blocks.bounds(p.unit)
	for i := range refs {
		refs[i] = b.share.origin
		refs[i].index = start + p.from + int64(i)
	}
	return startChunk(b.read, refs)
}

func (b *blockReader[T]) save(state []byte) ([]byte, error) {
	return wire.AppendInt(state, b.taken), nil
}

func (e *explainer) blocks(s *storedStage, r *wire.Reader) {
	e.add(s, "%d samples into the window after %d blocks", readBufferState(r).offset, r.Int())
}

func (b *blockReader[T]) close() error {
	b.queue.drop()
	return nil
}
