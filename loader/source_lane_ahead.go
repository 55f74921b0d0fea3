package loader

import (
	"context"
	"sync"

	"github.com/cairn/cairn/internal/guard"
)

// A lane reads ahead in chunks of about chunkBytes, and holds up to maxChunks of them.
const chunkBytes, maxChunks = 128 << 10, 8

// chunksOf returns how many chunks of a size a lane may read ahead.
func chunksOf(size int64) int { return int(max(min(maxChunks*chunkBytes/size, maxChunks), 1)) }

// A readQueue holds the chunks of cairn's own data that a lane is reading ahead. It starts with one, and
// takes on another each time that the lane has to wait. So a part that a mix seldom draws costs little.
type readQueue[C any] struct {
	most, depth int
	chunks      []queuedChunk[C]

	ctx     context.Context // nil before the first read
	cancel  func()
	reading sync.WaitGroup
}

type queuedChunk[C any] struct {
	chunk C
	done  chan struct{}
}

// A chunkStarter returns the next chunk, and the function that fills it in the background. That
// is nil if there is nothing to do there.
type chunkStarter[C any] func() (chunk C, read func(context.Context))

// fill starts chunks until there are n.
func (q *readQueue[C]) fill(ctx context.Context, n int, start chunkStarter[C]) {
	for len(q.chunks) < n {
		chunk, read := start()
		done := make(chan struct{})
		q.chunks = append(q.chunks, queuedChunk[C]{chunk, done})
		if read == nil {
			close(done)
			continue
		}
		if q.ctx == nil {
			q.ctx, q.cancel = context.WithCancel(ctx)
		}
		ctx := q.ctx
		q.reading.Go(func() {
			defer close(done)
			read(ctx)
		})
	}
}

// take waits for the first chunk.
func (q *readQueue[C]) take(ctx context.Context, start chunkStarter[C]) C {
	if len(q.chunks) == 0 || !guard.IsClosed(q.chunks[0].done) {
		q.depth = min(q.depth+1, q.most)
	}
	q.fill(ctx, 1+q.depth, start)
	first := q.chunks[0]
	q.chunks[0], q.chunks = queuedChunk[C]{}, q.chunks[1:]
	<-first.done // A read ends with ctx.
	return first.chunk
}

// drop ends the reads, and forgets their chunks.
func (q *readQueue[C]) drop() {
	if q.ctx != nil {
		q.cancel()
	}
	q.reading.Wait()
	q.chunks, q.ctx = nil, nil
}

// A loadingChunk is samples of an indexed source on their way into a lane.
type loadingChunk[T any] struct {
	load
	refs   []ref
	values []T
}

// startChunk is the rest of a [chunkStarter] that has chosen its refs.
func startChunk[T any](read reader[T], refs []ref) (*loadingChunk[T], func(context.Context)) {
	c := &loadingChunk[T]{refs: refs, values: make([]T, len(refs))}
	if len(refs) > 0 {
		read(&c.load, refs, c.values)
	}
	if len(c.own) == 0 {
		return c, nil
	}
	return c, c.readOwn
}
