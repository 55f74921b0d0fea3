package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/iterstate"
)

// currentRules is the format whose rules of order a new state has.
const currentRules = 2

// configure applies options and puts the loader at its start.
func (l *Loader[D]) configure(opts Options) error {
	r := l.specOf(setting{})
	layout, err := newLayout(opts, r)
	if err = cmp.Or(r.err, err); err != nil {
		return fmt.Errorf("loader: %w", err)
	}
	mixes := firstHistory(r, opts.Seed).String()
	if opts.Seed != 0 || opts.Version != "" {
		r = r.then(&fingerprint.Options{Seed: opts.Seed, Version: opts.Version})
	}
	if l.batched || r.has(rankLanes) {
		r = r.then(&fingerprint.FixedWorld{World: layout.world})
	}
	lanes, _ := layout.ownLanes(nil)
	l.opts, l.spec, l.layout = opts, r, layout
	l.start = iterstate.State{
		Rank: int(layout.rank), World: int(layout.world), Pipeline: r.pipeline.Lines(), Rules: currentRules, Batching: layout.batching(),
		LaneCount: layout.lanes, Lanes: lanes, Uneven: layout.uneven, Mixes: mixes,
	}
	l.moveTo(l.start)
	return nil
}

// plan returns the source and the layout as they are under a state. Its rules and the
// changes of its mixes decide where the data ends, and whether it is a stream.
func (l *Loader[D]) plan(s iterstate.State) (spec, layout, error) {
	set, err := settingOf(s)
	r := l.specOf(set)
	if err = cmp.Or(err, r.err); err != nil {
		return r, layout{}, err
	}
	planned, err := newLayout(l.opts, r)
	planned.hashContents, planned.omitted = l.layout.hashContents, l.layout.omitted
	return r, planned, err
}

// moveTo drops what was prefetched, and has the loader go on from a state of its
// own rank, which its layout is for.
func (l *Loader[D]) moveTo(s iterstate.State) {
	l.stopFetching()
	s.Skips, s.SkippedSamples, s.Ended = skipsFrom(joinSkips(s.Skips, l.skips), s.Position), joinSamples(s.SkippedSamples, l.skippedSamples), false
	l.state, l.layout.lanes = s, s.LaneCount
	l.counters.done.Store(false)
	l.counters.leftOut.Store(s.LeftOut)
}

// activate readies a new loader for use.
func (l *Loader[D]) activate() {
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.identity.sets = l.spec.files
}

// State returns the state just after the last batch that Next handed out,
// however many have been prefetched.
//
// It holds a hash of each data file. Large ones are hashed beside the first batches, and
// calls of State wait for that, for 10 seconds in all. In a run, the checkpoints have those.
func (l *Loader[D]) State() iterstate.State {
	l.mu.Lock()
	s, alone := l.state, l.job == nil
	l.mu.Unlock()
	if alone && len(l.identity.sets) > 0 {
		s.Files = l.identity.await(l.ctx, l.ctx)
	}
	return s
}

// Restore moves the loader to a saved state and drops what it has prefetched.
// It takes the states of all the old ranks, their [iterstate.Merge], or, if
// rank and world are unchanged, this rank's own. It reads no data but
// the files that have been touched or copied since, to see that they are the same.
//
// A state of other data or another pipeline is refused, and the error gives
// both values of what differs, or the name of the file.
func (l *Loader[D]) Restore(states ...iterstate.State) error {
	return l.restore(states, func(s iterstate.State) (iterstate.State, error) {
		return s, l.checkData(l.ctx, s)
	})
}

// restore moves the loader to what adapt makes of the place that the states describe.
func (l *Loader[D]) restore(states []iterstate.State, adapt func(iterstate.State) (iterstate.State, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return errClosed
	}
	s, err := l.merge(states)
	if err == nil {
		s, err = adapt(s)
	}
	if err == nil {
		err = l.adopt(s)
	}
	if err != nil {
		return fmt.Errorf("loader: %w", err)
	}
	return nil
}

func (l *Loader[D]) merge(states []iterstate.State) (s iterstate.State, err error) {
	own := l.start
	if len(states) == 1 && states[0].Rank == own.Rank && states[0].World == own.World {
		s = states[0]
		_, err = s.MarshalBinary() // which checks it
	} else if s, err = iterstate.Merge(states...); err == nil {
		// The ranks share the count of bad samples, so that its sum stays true.
		s.LeftOut = (s.LeftOut + int64(own.World-1-own.Rank)) / int64(own.World)
	}
	return s, cmp.Or(err, require(s.Rules <= currentRules, "the state follows the rules of format %d: upgrade cairn", s.Rules))
}

// adopt moves the loader to its own part of a state whose pipeline fits.
func (l *Loader[D]) adopt(s iterstate.State) error {
	r, layout, err := l.plan(s)
	if err != nil {
		return err
	}
	// A part that has come or gone may have changed the most lanes that there can be.
	changed := slices.ContainsFunc(r.mixes, func(m *mixPlan) bool { return len(m.eras) > 1 })
	free := r.has(streamed) && (l.opts.Lanes == 0 || changed) && !r.has(oneLane|rankLanes)
	if s.LaneCount != layout.lanes && (!free || s.LaneCount == 0) {
		return fmt.Errorf("the saved state has %d lanes, but the loader has %d", s.LaneCount, layout.lanes)
	}
	if r.has(streamed) && len(s.Lanes) == 0 {
		return errors.New("the state holds no lane")
	}
	layout.lanes = s.LaneCount
	s.Rank, s.World, s.Uneven, s.Batching = l.start.Rank, l.start.World, layout.uneven, l.start.Batching
	s.Mixes, s.Files = cmp.Or(s.Mixes, firstHistory(r, l.opts.Seed).String()), nil
	if s.Lanes, err = layout.ownLanes(s.Lanes); err != nil {
		return err
	}
	if layout.length != unknown {
		// A stream that had begun to drain before it was extended takes up the
		// turns of p mod L again, which are the same in any world.
		for i, lane := range s.Lanes {
			_, s.Lanes[i].Samples = residues(iterstate.Range{To: s.Position}, int64(lane.Index), int64(s.LaneCount))
		}
	}
	l.spec, l.layout, l.handedOut = r, layout, iterstate.Entry{}
	l.moveTo(s)
	return nil
}

// Reset stops the workers, closes the user's iterators, clears the Stats, and
// puts the loader back at its start, to yield the same batches again.
func (l *Loader[D]) Reset() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return errClosed
	}
	err := l.adopt(l.start)
	l.exiting.Wait()
	l.counters.reset()
	return err
}
