package loader

import (
	"context"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// readAhead is how many samples a lane asks a BatchGetter for at once.
const readAhead = 32

// An indexedLane reads a share of an indexed source: one sample from each round of L
// consecutive samples.
type indexedLane[T any] struct {
	src node[T]
	share
	round  int64
	refs   []ref // read but not yet yielded
	values []T
	queue  readQueue[*loadingChunk[T]]
	// queued is the round after the chunks in the queue.
	queued int64
	rounds int64 // in a chunk
}

func newIndexedLane[T any](src node[T], sh share, round int64) *indexedLane[T] {
	l := &indexedLane[T]{src: src, share: sh, round: round, queued: round, rounds: 1}
	if src.has(batchReads) {
		l.rounds = readAhead
	}
	if size := src.sampleBytes + sampleOverhead; src.has(readsOwn) {
		l.rounds = min(l.rounds, max(chunkBytes/size, 1))
		l.queue.most = chunksOf(l.rounds * size)
	}
	return l
}

func (l *indexedLane[T]) next(ctx context.Context) (item[T], error) {
	if len(l.refs) == 0 {
		if err := l.fill(ctx); err != nil {
			return item[T]{}, err
		}
	}
	it := item[T]{ref: l.refs[0], value: l.values[0]}
	l.refs, l.values, l.round = l.refs[1:], l.values[1:], l.round+1
	return it, nil
}

func (l *indexedLane[T]) fill(ctx context.Context) error {
	c := l.queue.take(ctx, l.startChunk)
	if len(c.refs) == 0 {
		return errEnd
	}
	l.refs, l.values = c.refs, c.values
	return c.finish(ctx)
}

func (l *indexedLane[T]) startChunk() (*loadingChunk[T], func(context.Context)) {
	refs := make([]ref, 0, l.rounds)
	for round := l.queued; round < l.queued+l.rounds; round++ {
		turn := uint64(l.index)
		if l.scatter && !l.straddles(round) {
			turn += stablehash.Hash(shareTag, uint64(l.origin.epoch), uint64(round)) % uint64(l.count)
		}
		r := l.origin
		r.index = round*int64(l.count) + int64(turn%uint64(l.count))
		if l.src.length == unbounded || r.index < l.src.length {
			refs = append(refs, r)
		}
	}
	l.queued += l.rounds
	return startChunk(l.src.read, refs)
}

// straddles reports whether a round holds the end of an epoch or the seam. Such a round is not
// scattered, since its samples have to stay on their side of that point.
func (l *indexedLane[T]) straddles(round int64) bool {
	first, last := round*int64(l.count), (round+1)*int64(l.count)-1
	if first < l.seam && l.seam <= last {
		return true
	}
	size := l.src.epochSize()
	return !l.format1 && !l.thinned && (size > 0 && first/size != last/size || l.src.length >= 0 && last >= l.src.length)
}

func (l *indexedLane[T]) save(b []byte) ([]byte, error) { return wire.AppendInt(b, l.round), nil }

// indexed explains a whole indexed source, whose stages have no state of their own.
func (e *explainer) indexed(s *storedStage, r *wire.Reader) {
	data := &storedStage{Line: fingerprint.Line{Prefix: s.Prefix, Stage: &fingerprint.Data{}}}
	e.add(data, "has read %d samples", r.Int())
}

func (l *indexedLane[T]) close() error {
	l.queue.drop()
	return nil
}

// discard passes over the next n samples of a lane.
func discard[T any](ctx context.Context, l lane[T], n int64) error {
	if indexed, ok := l.(*indexedLane[T]); ok && n > 0 {
		indexed.queue.drop()
		indexed.round, indexed.queued, indexed.refs = indexed.round+n, indexed.round+n, nil
		return nil
	}
	for range n {
		if _, err := l.next(ctx); err != nil {
			return err
		}
	}
	return nil
}
