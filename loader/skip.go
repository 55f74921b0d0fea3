package loader

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cairn/cairn/iterstate"
)

// Skip leaves out the positions in [from, to) that still lie ahead. They take no step number,
// and an indexed source does not read them. All ranks must skip the same positions, after the
// same step.
//
// The skip is part of the state, and also outlasts a later Restore or Reset.
func (l *Loader[D]) Skip(from, to int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if from < 0 || to < from {
		return fmt.Errorf("loader: cannot skip from position %d to %d", from, to)
	}
	if world := l.layout.world; l.batched && (from%world != 0 || to%world != 0) {
		return fmt.Errorf("loader: cannot skip from %d to %d: %d ranks that take whole batches can skip only whole steps", from, to, world)
	}
	return l.skip(iterstate.Range{From: from, To: to})
}

// SkipBatches skips the positions of the next n batches.
func (l *Loader[D]) SkipBatches(n int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n < 0 {
		return fmt.Errorf("loader: cannot skip %d batches", n)
	}
	after := l.state
	for range n {
		s := l.layout.next(after)
		if len(s.ranges) == 0 {
			break
		}
		after = advanced(after, s.end())
	}
	return l.skip(iterstate.Range{From: l.state.Position, To: after.Position})
}

func (l *Loader[D]) skip(r iterstate.Range) error {
	l.skips = joinSkips(l.skips, []iterstate.Range{r})
	return l.applySkips()
}

// SkipSamples leaves samples out from now on, in every epoch. As with a bad sample, the batch
// is shorter or padded, and no other sample moves. [Pack] fills its rows with the documents
// that follow. All ranks must skip the same samples, after the same step.
//
// The skipped samples are part of the state, and also outlast a later Restore or Reset.
func (l *Loader[D]) SkipSamples(samples ...iterstate.Sample) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.skippedSamples = joinSamples(l.skippedSamples, samples)
	return l.applySkips()
}

func joinSamples(a, b []iterstate.Sample) []iterstate.Sample {
	if len(b) == 0 {
		return a
	}
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), iterstate.Sample.Compare))
}

func (l *Loader[D]) applySkips() error {
	if l.ctx.Err() != nil {
		return errClosed
	}
	l.moveTo(l.state)
	if l.handedOut.State.Step == 0 {
		return nil
	}
	// A resume from the last batch's record must know of the skip too.
	l.exiting.Wait()
	l.handedOut.State = l.state
	if err := record(l.opts.Recorder, l.handedOut); err != nil {
		return fmt.Errorf("loader: %w", err)
	}
	return nil
}

// joinSkips returns the union of two lists, with no range empty or touching another.
func joinSkips(a, b []iterstate.Range) (joined []iterstate.Range) {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(x, y iterstate.Range) int { return cmp.Compare(x.From, y.From) })
	for _, r := range all {
		if n := len(joined); n > 0 && r.From <= joined[n-1].To {
			joined[n-1].To = max(joined[n-1].To, r.To)
		} else if r.From < r.To {
			joined = append(joined, r)
		}
	}
	return joined
}

// skipsFrom returns what is left of skips from a position on.
func skipsFrom(skips []iterstate.Range, position int64) []iterstate.Range {
	for len(skips) > 0 && skips[0].To <= position {
		skips = skips[1:]
	}
	if len(skips) == 0 {
		return nil
	}
	if skips[0].From < position {
		skips = slices.Clone(skips)
		skips[0].From = position
	}
	return skips
}
