package cairn

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/ranks"
)

// The messages of ranks that are out of step.
const (
	saveMessage = "save" // the latest announcement
	endedFolder = "ended"
)

// peers is a launch's link to the other ranks. With none, it does nothing.
type peers struct {
	group *ranks.Group
	voter *ranks.Voter // nil alone, or with Options.Agree
	// outOfStep is set if ranks may stand at different steps, and so end at
	// different times.
	outOfStep bool
	// furthest is the highest step at which a rank has resumed. The regular
	// saves up to it would lack that rank.
	furthest  int64
	announced int    // saves so far
	stopPulse func() // nil before the ranks have met
	// busy is set during long work other than steps, for which the others are to wait.
	busy atomic.Bool
}

// An announcement tells the ranks that have ended of a save that needs them.
type announcement struct {
	Number    int           `json:"number"`
	Step      int64         `json:"step"`
	Wish      ranks.Request `json:"wish"`
	Rehearsal bool          `json:"rehearsal"`
}

func (p *peers) close() {
	if p.voter != nil {
		p.voter.Close()
	}
	if p.stopPulse != nil {
		p.stopPulse()
	}
	p.group.Close()
}

// startPulse has the ranks watch each other, once they have met.
func (l *launch) startPulse() {
	p := &l.peers
	l.signals.group.Store(p.group)
	p.stopPulse = p.group.StartPulse(func() int64 {
		if p.busy.Load() {
			return time.Now().UnixMilli() // Any change counts as progress.
		}
		return l.run.Step()
	}, func(silent []int) {
		if len(silent) > 0 {
			l.run.opts.Logger.Warn(ranks.Names(silent, l.run.World()) + " shows no sign of life")
		}
	})
}

// agree returns what all ranks do after a step.
func (l *launch) agree(ctx context.Context, step int64, wish ranks.Request) (ranks.Request, error) {
	if l.alone() {
		return wish, nil
	}
	ctx, done := l.signals.shield(ctx)
	defer done()
	p := &l.peers
	if p.voter != nil {
		return p.voter.Boundary(ctx, step, wish)
	}
	highest, err := l.run.opts.Agree(ctx, int(wish))
	if err == nil && (highest < int(wish) || highest > int(ranks.Stop)) {
		err = fmt.Errorf("Options.Agree has returned %d for %d: it must return the highest of the ranks' values", highest, wish)
	}
	return ranks.Request(highest), err
}

func (l *launch) announceSave(ctx context.Context, step int64, rehearsal bool) error {
	p := &l.peers
	if !p.outOfStep {
		return nil
	}
	next := announcement{p.announced + 1, step, l.granted, rehearsal}
	// No rank gets to the next announcement before all have made this one.
	if err := ranks.Post(ctx, p.group, saveMessage, next); err != nil {
		return fmt.Errorf("cairn: announcing the save of step %d: %w", step, err)
	}
	p.announced = next.Number
	return nil
}

// linger is the end of a rank that is out of step. It gives its last state to
// each checkpoint of the others, until one ends the launch or they have all
// ended too. It returns the step of the last checkpoint.
func (l *launch) linger(ctx context.Context) (step int64, err error) {
	p := &l.peers
	if err := l.collect(ctx); err != nil {
		return 0, err
	}
	if err := ranks.Post(ctx, p.group, p.group.Own(endedFolder), l.run.Step()); err != nil {
		return 0, fmt.Errorf("cairn: telling the other ranks of the end: %w", err)
	}
	if err := l.run.tracer.finish(l.run); err != nil {
		return 0, err
	}
	for {
		a, err := l.awaitSave(ctx)
		if err != nil {
			return 0, fmt.Errorf("cairn: %w", err)
		}
		if a == nil {
			break
		}
		l.granted = a.Wish
		if err := l.recordStop(ctx, a.Step); err != nil {
			return 0, err
		}
		if a.Wish > ranks.Save {
			return a.Step, l.saveNow(ctx, a.Step)
		}
		err = l.save(ctx, a.Step, Sync, a.Rehearsal)
		l.saves.cadence.last = time.Now()
		if err := l.judgeSave(ctx, err); err != nil {
			return 0, err
		}
	}
	step, err = ranks.Decide(ctx, p.group, "finish", l.run.Step(), nil, func(steps []int64, err error) (int64, error) {
		return slices.Max(steps), err
	})
	if err != nil {
		return 0, fmt.Errorf("cairn: %w", err)
	}
	return step, l.saveNow(ctx, step)
}

// awaitSave returns the next announcement, or nil once all ranks have ended. It
// waits for as long as any of them makes progress.
func (l *launch) awaitSave(ctx context.Context) (next *announcement, err error) {
	p := &l.peers
	err = p.group.Wait(ctx, "finish", p.group.Timeout, func() ([]int, error) {
		p.voter.Retire(l.saves.newest, l.wish())
		a, _, err := ranks.Peek[announcement](ctx, p.group, saveMessage)
		if err != nil {
			return nil, err
		}
		if a.Number > p.announced {
			next = &a
			return nil, nil
		}
		return p.group.Missing(ctx, endedFolder)
	})
	return next, err
}
