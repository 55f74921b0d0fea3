package loader

import (
	"context"
	"sync"

	"github.com/cairn/cairn/internal/guard"
)

// An aheadLane runs the shardLane of one of cairn's own sets in the background. Its chunks take turns at
// the shard's reader, and then decode their samples in parallel.
type aheadLane[T any] struct {
	input *shardLane[T]
	size  int // of a chunk
	queue readQueue[*[]shardSample[T]]
	// turn is closed once the last chunk begun is done with input. failure, which is set by
	// then, is what has ended input.
	turn    chan struct{}
	failure error

	chunk []shardSample[T]
	state shardState // after the last sample yielded
}

// A shardSample is the result of a call of shardLane.read, and the state after that.
type shardSample[T any] struct {
	id     int64
	value  T
	decode func() (T, error) // nil if value is set
	err    error
	after  shardState
}

func newAheadLane[T any](input *shardLane[T], sampleBytes int64) *aheadLane[T] {
	l := &aheadLane[T]{input: input, size: int(max(chunkBytes/sampleBytes, 1)), turn: make(chan struct{}), state: input.shardState}
	l.queue.most = chunksOf(sampleBytes)
	close(l.turn)
	return l
}

func (l *aheadLane[T]) next(ctx context.Context) (item[T], error) {
	if len(l.chunk) == 0 {
		l.chunk = *l.queue.take(ctx, l.startChunk)
	}
	s := l.chunk[0]
	l.state = s.after
	if s.err != nil {
		return item[T]{}, s.err
	}
	l.chunk[0], l.chunk = shardSample[T]{}, l.chunk[1:]
	return l.input.item(s), nil
}

// recordBuffers hold the records of a chunk until they are decoded.
var recordBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (l *aheadLane[T]) startChunk() (*[]shardSample[T], func(context.Context)) {
	chunk, before, turn := new([]shardSample[T]), l.turn, make(chan struct{})
	l.turn = turn
	return chunk, func(ctx context.Context) {
		<-before
		records := recordBuffers.Get().(*[]byte)
		defer recordBuffers.Put(records)
		*records, l.input.memory = (*records)[:0], records
		*chunk = l.read(ctx)
		close(turn)
		for i := range *chunk {
			(*chunk)[i].decodeNow()
		}
	}
}

func (l *aheadLane[T]) read(ctx context.Context) []shardSample[T] {
	if l.failure != nil {
		return []shardSample[T]{{err: l.failure, after: l.input.shardState}}
	}
	chunk := make([]shardSample[T], 0, l.size)
	for len(chunk) < l.size && l.failure == nil {
		s := l.input.nextSample(ctx)
		chunk, l.failure = append(chunk, s), s.err
	}
	return chunk
}

// decodeNow keeps an error for later, since it counts only if the sample is needed.
func (s *shardSample[T]) decodeNow() {
	if s.err != nil {
		return
	}
	err := guard.Call(func() (err error) { s.value, err = s.decode(); return err })
	s.decode = nil
	if err != nil {
		s.decode = func() (none T, _ error) { return none, err }
	}
}

func (l *aheadLane[T]) save(b []byte) ([]byte, error) { return l.state.append(b), nil }

func (l *aheadLane[T]) close() error {
	l.queue.drop()
	return l.input.close()
}
