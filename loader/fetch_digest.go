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

func (b loadedBatch) digest(l layout) *iterstate.BatchDigest {
	return &iterstate.BatchDigest{
		Before: b.before, Size: int(l.next(b.before).size),
		Positions: b.entry.Positions, IDs: b.entry.IDs, Contents: b.entry.Contents, Collated: b.collated,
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

// Redigest cuts the batch with the rank, world size and batch size that the digest was made
// with.
func (l control[D]) Redigest(ctx context.Context, d iterstate.BatchDigest) (*iterstate.BatchDigest, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, old, err := l.plan(d.Before)
	if err != nil || !old.hashContents {
		return nil, err
	}
	old.rank, old.world, old.lanes, old.uneven = int64(d.Before.Rank), int64(d.Before.World), d.Before.LaneCount, d.Before.Uneven
	old.schedule, old.tail, old.omitted = batching.Schedule{Final: d.Size}, KeepTail, nil
	b, err := l.reload(ctx, old, d.Before)
	if err != nil {
		return nil, err
	}
	return b.digest(old), nil
}

// reload loads the batch after a state, in a pass of its own.
func (a *assembler[T, D]) reload(ctx context.Context, l layout, before iterstate.State) (b loadedBatch, err error) {
	ctx, cancel := context.WithCancel(ctx)
	p := a.startPass(l, before)
	defer func() {
		cancel()
		_ = p.close() // The loader's own pass reports such a fault.
	}()
	err = guard.Call(func() error {
		j, err := p.next(ctx, runSerially)
		if err != nil {
			return err
		}
		if err := j.loadAll(ctx); err != nil {
			return err
		}
		err = j.finish()
		b = loadedBatch{before, j.jobResult}
		return err
	})
	return b, err
}
