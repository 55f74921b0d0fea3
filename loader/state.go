package loader

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/finished"
	"github.com/cairn/cairn/internal/hosting"
	"github.com/cairn/cairn/internal/pipeline"
	"github.com/cairn/cairn/iterstate"
)

// configure applies options and puts the loader at its start.
func (l *Loader[D]) configure(opts Options) error {
	layout, err := newLayout(opts, l.recipe, l.stream)
	if err != nil {
		return fmt.Errorf("loader: %w", err)
	}
	r := l.recipe
	if opts.Seed != 0 || opts.Version != "" {
		r = r.then("options(seed=%d, version=%q)", opts.Seed, opts.Version)
	}
	if l.batched || r.has(rankLanes) {
		r = r.then("batched or split by the source itself(world=%d)", layout.world)
	}
	lanes, _ := layout.ownLanes(nil)
	l.opts, l.layout = opts, layout
	l.start = iterstate.State{
		Rank: int(layout.rank), World: int(layout.world), Pipeline: r.pipeline, Batching: layout.batching(),
		LaneCount: layout.lanes, Lanes: lanes, Uneven: layout.uneven,
	}
	l.moveTo(l.start)
	return nil
}

// moveTo drops what was prefetched, and has the loader go on from a state of its
// own rank.
func (l *Loader[D]) moveTo(s iterstate.State) {
	l.stopFetching()
	s.Skips, s.Ended = skipsFrom(joinSkips(s.Skips, l.skips), s.Position), false
	l.state, l.layout.lanes = s, s.LaneCount
	l.counters.done.Store(false)
	l.counters.leftOut.Store(s.LeftOut)
}

// hostSocket is the name under which a loader embeds its socket, unexported.
type hostSocket = hosting.Socket

// activate readies a new loader for use.
func (l *Loader[D]) activate() {
	l.life, l.kill = context.WithCancel(context.Background())
	l.hostSocket = hosting.NewSocket(hosting.Controls{
		Attach: l.attach, Ready: l.ready, Omit: l.omit,
		Deterministic: func() bool { return !l.opts.Nondeterministic }, Witness: l.lastWitness, Remake: l.remake,
	})
}

func (l *Loader[D]) attach(h hosting.Job) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	opts := l.opts
	switch {
	case opts.World != 0 && (opts.Rank != h.Rank || opts.World != h.World):
		return fmt.Errorf("loader: its options say rank %d of %d, but its run is rank %d of %d", opts.Rank, opts.World, h.Rank, h.World)
	case opts.Recorder != nil:
		return errors.New("loader: it has a Recorder or a run already")
	case l.state.Step != 0 && !h.Evaluation:
		return errors.New("loader: it has been used, but a run needs one that stands at its start")
	case h.Evaluation && l.recipe.length == unbounded:
		return errors.New("loader: its source never ends, so an evaluation would not: leave out Repeat, or add Take")
	case h.Evaluation && opts.Tail == DropTail:
		return errors.New("loader: DropTail would leave samples out of an evaluation: use KeepTail or PadTail")
	}
	opts.Rank, opts.World, opts.Recorder = h.Rank, h.World, h.Recorder
	opts.UnevenEnds = opts.UnevenEnds || h.UnevenEnds || h.Evaluation
	l.handedOut = iterstate.Entry{}
	if err := l.configure(opts); err != nil {
		return err
	}
	l.layout.witnessed = !h.Evaluation && !opts.Nondeterministic && l.recipe.has(callsUser)
	return nil
}

func (l *Loader[D]) omit(done finished.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.layout.omitted = done
	l.moveTo(l.state)
}

func (l *Loader[D]) ready() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fetcher != nil && l.fetcher.atHand()
}

// State returns the state just after the last batch that Next handed out,
// however many have been prefetched.
func (l *Loader[D]) State() iterstate.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// Restore moves the loader to a saved state and drops what it has prefetched.
// It takes the states of all the old ranks, their [iterstate.Merge], or, if
// rank and world are unchanged, this rank's own. It reads no data.
//
// A state of other data or another pipeline is refused, and the error gives
// both values of what differs.
func (l *Loader[D]) Restore(states ...iterstate.State) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		return errClosed
	}
	s, err := l.fit(states)
	if err != nil {
		return fmt.Errorf("loader: %w", err)
	}
	l.handedOut = iterstate.Entry{}
	l.moveTo(s)
	return nil
}

// fit returns the rank's own state for the place that the states describe.
func (l *Loader[D]) fit(states []iterstate.State) (s iterstate.State, err error) {
	own := l.start
	if len(states) == 1 && states[0].Rank == own.Rank && states[0].World == own.World {
		s = states[0]
		_, err = s.MarshalBinary() // which checks it
	} else if s, err = iterstate.Merge(states...); err == nil {
		// The ranks share the count of bad samples, so that its sum stays true.
		s.LeftOut = (s.LeftOut + int64(own.World-1-own.Rank)) / int64(own.World)
	}
	if err == nil {
		err = pipeline.Match(s.Pipeline, own.Pipeline)
	}
	if err != nil {
		return s, err
	}

	layout := l.layout
	layout.lanes = s.LaneCount
	free := l.stream && l.opts.Lanes == 0 && !l.recipe.has(oneLane|rankLanes)
	if s.LaneCount != own.LaneCount && (!free || s.LaneCount == 0) {
		return s, fmt.Errorf("the saved state has %d lanes, but the loader has %d", s.LaneCount, own.LaneCount)
	}
	if l.stream && len(s.Lanes) == 0 {
		return s, errors.New("the state holds no lane")
	}
	s.Rank, s.World, s.Pipeline, s.Uneven, s.Batching = own.Rank, own.World, own.Pipeline, own.Uneven, own.Batching
	s.Lanes, err = layout.ownLanes(s.Lanes)
	if layout.length != unknown {
		// A stream that had begun to drain before it was extended takes up the
		// turns of p mod L again, which are the same in any world.
		for i, lane := range s.Lanes {
			_, s.Lanes[i].Samples = residues(iterstate.Range{To: s.Position}, int64(lane.Index), int64(s.LaneCount))
		}
	}
	return s, err
}

// Reset stops the workers, closes the user's iterators, clears the Stats, and
// puts the loader back at its start, to yield the same batches again.
func (l *Loader[D]) Reset() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		return errClosed
	}
	l.handedOut = iterstate.Entry{}
	l.moveTo(l.start)
	l.exiting.Wait()
	l.counters.reset()
	return nil
}
