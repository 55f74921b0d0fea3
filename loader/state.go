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

// currentRules is the [iterstate.State.Rules] of a new state.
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

// plan returns the spec and the layout under a state, whose rules and mix history decide where
// the data ends, and whether it is a stream.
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

// moveTo drops what was prefetched, and has the loader go on from s. The state must be this
// rank's own, and l.layout must be planned for it.
func (l *Loader[D]) moveTo(s iterstate.State) {
	l.stopFetching()
	s.Skips = skipsFrom(joinSkips(s.Skips, l.skips), s.Position)
	s.SkippedSamples = joinSamples(s.SkippedSamples, l.skippedSamples)
	s.Ended = false
	l.state, l.layout.lanes = s, s.LaneCount
	l.counters.done.Store(false)
	l.counters.leftOut.Store(s.LeftOut)
}

// activate readies a new loader for use.
func (l *Loader[D]) activate() {
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.identity.sets, l.identity.ctx = l.spec.files, l.ctx
}

// State returns the state just after the last batch that Next handed out, however many have
// been prefetched.
//
// The state holds a hash of each data file. Large files are hashed in the background, and
// calls of State wait for that, for 10 seconds in all. In a run, State leaves the hashes out,
// and the run adds them to its checkpoints.
func (l *Loader[D]) State() iterstate.State {
	l.mu.Lock()
	s, alone := l.state, l.job == nil
	l.mu.Unlock()
	if alone && len(l.identity.sets) > 0 {
		s.Files = l.identity.await(l.ctx)
	}
	return s
}

// Restore moves the loader to a saved state and drops what it has prefetched. It takes the
// states of all the old ranks, their [iterstate.Merge], or, if rank and world size are
// unchanged, this rank's own state. It reads only the data files that have been touched or
// copied since, to check that they are the same.
//
// A state of other data or another pipeline is refused. The error gives both values of what
// differs, or the name of the file.
func (l *Loader[D]) Restore(states ...iterstate.State) error {
	return l.restore(states, func(s iterstate.State) (iterstate.State, error) {
		return s, l.checkData(l.ctx, s)
	})
}

// restore merges the states, passes the result through adapt, and moves the loader there.
func (l *Loader[D]) restore(states []iterstate.State, adapt func(iterstate.State) (iterstate.State, error)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return errClosed
	}
	s, err := l.merge(states)
	err = cmp.Or(err, require(s.Rules <= currentRules, "the state follows the rules of format %d: upgrade cairn", s.Rules))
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

// merge returns the single state that this rank goes on from.
func (l *Loader[D]) merge(states []iterstate.State) (iterstate.State, error) {
	own := l.start
	if len(states) == 1 && states[0].Rank == own.Rank && states[0].World == own.World {
		_, err := states[0].MarshalBinary() // which checks the state
		return states[0], err
	}
	s, err := iterstate.Merge(states...)
	// The ranks share the count of bad samples, so that its sum stays true.
	s.LeftOut = (s.LeftOut + int64(own.World-1-own.Rank)) / int64(own.World)
	return s, err
}

// adopt moves the loader to its own part of a state whose pipeline fits.
func (l *Loader[D]) adopt(s iterstate.State) error {
	r, layout, err := l.plan(s)
	if err != nil {
		return err
	}
	// The state decides the number of lanes, unless the source or Options.Lanes does. Even Options.Lanes
	// gives way after a change of a mix, since other parts may allow another number.
	changed := slices.ContainsFunc(r.mixes, func(m *mixPlan) bool { return len(m.eras) > 1 })
	stateDecides := r.has(streamed) && (l.opts.Lanes == 0 || changed) && !r.has(oneLane|rankLanes)
	if s.LaneCount != layout.lanes && (!stateDecides || s.LaneCount == 0) {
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
		// If some lanes had ended before the stream was extended, their counts are uneven.
		// Setting each to its quota restores the turns of p mod L, at any world size.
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
