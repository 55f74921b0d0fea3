package metriclog

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cairn/cairn/storage"
)

const (
	// interval is how long entries may wait in memory, and so how far a reader lags.
	interval = 3 * time.Second
	// segmentSize is the number of entries after which a new segment begins.
	// Until then, the open segment is written again as it grows.
	segmentSize = 1 << 14
	// maxCarried is how many unstored entries successive checkpoints may have to hold.
	maxCarried = 128
)

// A Writer stores an attempt's entries in the background. A checkpoint holds
// the entries that it has not stored yet, so no save waits for it, and its failures are
// only warnings. A nil Writer does nothing.
type Writer struct {
	store   storage.Backend
	attempt int
	log     *slog.Logger

	due     chan struct{}
	stop    context.CancelFunc
	stopped sync.WaitGroup

	mu     sync.Mutex
	open   Entries
	stored int // how many of the open entries are in the store
	tail   *Tail
}

// Start returns a writer that begins with the entries from a checkpoint. The tail may be nil.
func Start(store storage.Backend, attempt int, unstored Entries, tail *Tail, log *slog.Logger) *Writer {
	w := &Writer{store: store, attempt: attempt, log: log, open: unstored, tail: tail, due: make(chan struct{}, 1)}
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	w.stopped.Go(func() { w.flushRegularly(ctx) })
	return w
}

// Attempt returns the number of the writer's attempt.
func (w *Writer) Attempt() int { return w.attempt }

// Add takes all the entries of a step.
func (w *Writer) Add(step Entries) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tail.add(step)
	w.open = append(w.open, step...)
	if len(w.open) >= segmentSize {
		w.flushSoon()
	}
}

// flushSoon asks for a flush before the clock does. The caller holds mu.
func (w *Writer) flushSoon() {
	if len(w.due) == 0 {
		w.due <- struct{}{}
	}
}

// Unstored returns the entries that a crash would lose. If they are many it has them
// stored soon, or else frequent saves would each take longer than the last.
func (w *Writer) Unstored() Entries {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tail.noteSave()
	if len(w.open)-w.stored > maxCarried {
		w.flushSoon()
	}
	return slices.Clone(w.open[w.stored:])
}

func (w *Writer) flushRegularly(ctx context.Context) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for due := w.due; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-due:
		}
		err := w.flush(ctx)
		if err != nil && due != nil && ctx.Err() == nil {
			w.warn(ctx, err)
		}
		// A store that fails is tried again only by the clock, and warned of once.
		due = w.due
		if err != nil {
			due = nil
		}
	}
}

func (w *Writer) warn(ctx context.Context, err error) {
	w.log.WarnContext(ctx, "cannot store the history of the metrics; checkpoints hold it meanwhile", "error", err)
}

func (w *Writer) flush(ctx context.Context) error {
	w.mu.Lock()
	es, stored := w.open, w.stored
	w.mu.Unlock()
	if len(es) == stored {
		return nil
	}
	if err := (Segment{Step: es[0].Step, Attempt: w.attempt}).write(ctx, w.store.Put, es); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tail.reset(w.open[len(es):])
	w.stored = len(es)
	if w.stored >= segmentSize {
		w.open, w.stored = slices.Clone(w.open[w.stored:]), 0
		if len(w.open) < segmentSize && len(w.due) > 0 {
			<-w.due
		}
	}
	return nil
}

// Close stores what is left. It may be called again.
func (w *Writer) Close(ctx context.Context) {
	if w == nil {
		return
	}
	w.stop()
	w.stopped.Wait()
	err := w.flush(ctx)
	if err != nil {
		w.warn(ctx, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tail.close(err == nil)
	w.tail = nil
}
