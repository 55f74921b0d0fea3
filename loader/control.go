package loader

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/iterstate"
)

// Control is what a training loop needs of a loader beyond its batches, if the loop saves and
// restores the loader. A cairn.Run is such a loop, so a trainer has no use for Control. Only
// this package implements it, and it may gain methods.
type Control interface {
	// Attach gives a loader at its start the rank, world size and recorder of a job. It
	// fails if the loader's options say otherwise.
	Attach(Job) error
	// Ready reports whether the next batch, or its failure, has been prefetched.
	Ready() bool
	// Omit leaves samples out of their batches. No other sample moves.
	Omit(Omission)
	// Accept is [Loader.Accept] with choices.
	Accept(Acceptance, ...iterstate.State) error

	// Files returns the identity of the data files. Until ctx ends it waits for their
	// hashes, for a few seconds in all.
	Files(ctx context.Context) []iterstate.File
	// Commits returns the URLs of the commits at which data is read from repositories.
	Commits() []string
	// Hashed reports whether hashing the data files has ended.
	Hashed() bool
	// Unchanged fails if a data file has been written since it was opened.
	Unchanged(context.Context) error
	// CheckData makes [Loader.Restore]'s check of a state's data and pipeline.
	CheckData(context.Context, iterstate.State) error

	// Deterministic is the opposite of [Options.Nondeterministic].
	Deterministic() bool
	// LastDigest returns the digest of the last batch that had any samples. The digest is
	// empty if there was no such batch, and nil if the pipeline calls no function that could
	// change.
	LastDigest() *iterstate.BatchDigest
	// Redigest loads the batch of a digest again, without moving the loader. It returns
	// nil where LastDigest would.
	Redigest(context.Context, iterstate.BatchDigest) (*iterstate.BatchDigest, error)

	isControl()
}

// A Job is what a loader is attached to.
type Job struct {
	Rank, World int
	// UnevenEnds turns on the loader's option of that name.
	UnevenEnds bool
	Recorder   iterstate.Recorder
	// Evaluation asks for every sample once. The loader goes back to its start,
	// and allows uneven ends.
	Evaluation bool
}

// An Acceptance says how a loader is to go on with changed data.
type Acceptance struct {
	// FromStart takes the data from its first sample.
	FromStart bool
	// NewSplit lets samples change sides between training and validation.
	NewSplit bool
	// Reordered is set if a function of the pipeline now gives other samples.
	Reordered bool
}

// An Omission is a set of samples. It holds each either by its position, or by its
// lane and its number within that lane, counted from 0.
type Omission interface {
	HasPosition(position int64) bool
	HasSample(lane int, n int64) bool
}

// Control returns the calls by which a run drives the loader.
func (l *Loader[D]) Control() Control { return control[D]{l} }

type control[D any] struct{ *Loader[D] }

func (control[D]) isControl() {}

func (l control[D]) Attach(job Job) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	opts := l.opts
	switch {
	case opts.World != 0 && (opts.Rank != job.Rank || opts.World != job.World):
		return fmt.Errorf("loader: its options say rank %d of %d, but its run is rank %d of %d", opts.Rank, opts.World, job.Rank, job.World)
	case opts.Recorder != nil:
		return errors.New("loader: it has a Recorder or a run already")
	case l.state.Step != 0 && !job.Evaluation:
		return errors.New("loader: it has been used, but a run needs one that stands at its start")
	case job.Evaluation && l.spec.length == unbounded:
		return errors.New("loader: its source never ends, so an evaluation would not: leave out Repeat, or add Take")
	case job.Evaluation && opts.Tail == DropTail:
		return errors.New("loader: DropTail would leave samples out of an evaluation: use KeepTail or PadTail")
	}
	opts.Rank, opts.World, opts.Recorder = job.Rank, job.World, job.Recorder
	opts.UnevenEnds = opts.UnevenEnds || job.UnevenEnds || job.Evaluation
	l.handedOut = iterstate.Entry{}
	if err := l.configure(opts); err != nil {
		return err
	}
	l.job = &job
	l.layout.hashContents = !job.Evaluation && !opts.Nondeterministic && l.spec.has(callsUser)
	return nil
}

func (l control[D]) Omit(o Omission) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.layout.omitted = o
	l.moveTo(l.state)
}

func (l control[D]) Ready() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fetcher != nil && l.fetcher.hasReady()
}

func (l control[D]) Accept(how Acceptance, states ...iterstate.State) error {
	return l.accept(how, states...)
}

func (l control[D]) Files(ctx context.Context) []iterstate.File { return l.identity.await(ctx) }

func (l control[D]) Commits() (urls []string) {
	for _, set := range l.identity.sets {
		urls = append(urls, set.Pins()...)
	}
	return urls
}

func (l control[D]) Hashed() bool { return l.identity.ended() }

func (l control[D]) Unchanged(ctx context.Context) error { return l.identity.unchanged(ctx) }

func (l control[D]) CheckData(ctx context.Context, s iterstate.State) error {
	return l.checkData(ctx, s)
}

func (l control[D]) Deterministic() bool { return !l.opts.Nondeterministic }
