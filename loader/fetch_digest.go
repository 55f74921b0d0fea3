package loader

import (
	"context"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/iterstate"
)

// A loadedBatch is what an [iterstate.BatchDigest] is made from.
type loadedBatch struct {
	before iterstate.State
	jobResult
}

func (t loadedBatch) digest(l layout) *iterstate.BatchDigest {
	return &iterstate.BatchDigest{
		Before: t.before, Size: int(l.next(t.before).size),
		Positions: t.entry.Positions, IDs: t.entry.IDs, Contents: t.entry.Contents, Collated: t.collated,
	}
}

func (l control[D]) LastDigest() *iterstate.BatchDigest {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.layout.hashContents:
		return nil
	case len(l.lastLoaded.entry.Contents) == 0:
		return new(iterstate.BatchDigest)
	}
	return l.lastLoaded.digest(l.layout)
}

// Redigest cuts the batch as the witness's own rank, world and batch size did. It returns
// nil if the loader makes no witnesses.
func (l control[D]) Redigest(ctx context.Context, w iterstate.BatchDigest) (*iterstate.BatchDigest, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, then, err := l.plan(w.Before)
	if err != nil || !then.hashContents {
		return nil, err
	}
	then.rank, then.world, then.lanes, then.uneven = int64(w.Before.Rank), int64(w.Before.World), w.Before.LaneCount, w.Before.Uneven
	then.schedule, then.tail, then.omitted = batching.Schedule{Final: w.Size}, KeepTail, nil
	t, err := l.reload(ctx, then, w.Before)
	if err != nil {
		return nil, err
	}
	return t.digest(then), nil
}

// reload loads the batch after a state, in a pass of its own.
func (a *assembler[T, D]) reload(ctx context.Context, l layout, before iterstate.State) (t loadedBatch, err error) {
	ctx, cancel := context.WithCancel(ctx)
	p := a.startPass(l, before)
	defer func() {
		cancel()
		_ = p.close() // The loader's own pass reports such a fault.
	}()
	err = guard.Call(func() error {
		j, err := p.next(ctx, runSerially)
		if err == nil {
			err = j.load(ctx, 0, j.size)
		}
		if err == nil {
			err = j.finish()
			t = loadedBatch{before, j.jobResult}
		}
		return err
	})
	return t, err
}
