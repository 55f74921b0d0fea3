package engine

import (
	"context"
	"slices"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// A Loader is the part of a [loader.Loader] that does not depend on the type of its data.
type Loader interface {
	Control() loader.Control
	Stats() loader.Stats
	State() iterstate.State
	Restore(states ...iterstate.State) error
	Skip(from, to int64) error
	SkipSamples(samples ...iterstate.Sample) error
}

// A DataPlace is a rank's place among those that divide a batch. Under tensor or pipeline
// parallelism several ranks have the same place, and so get the same samples.
type DataPlace struct {
	Rank  int `json:"rank"`
	World int `json:"world"`
	// Repeats is set on all but one of the ranks of a place.
	Repeats bool `json:"repeats"`
}

// An input is the run's loader, and what a checkpoint is to hold of it.
type input struct {
	*env
	Loader
	control loader.Control

	position  iterstate.State // at the last boundary
	batches   int64           // that the loader has handed out
	exhausted bool            // the loader has no further batch
	lent      []func()        // release the batches of the current step

	// digest is that of an earlier attempt's batch, for saves before this one has had a batch.
	digest iterstate.BatchDigest
	// done holds the samples ahead that earlier attempts have finished.
	done rundir.Done
	// savedUnhashed is set if the newest checkpoint was saved before the data had been hashed.
	savedUnhashed bool
}

func (in *input) omit(done rundir.Done) {
	in.done = done
	if len(done) > 0 {
		in.control.Omit(done)
	}
}

func (in *input) endStep(after iterstate.State) {
	for _, release := range in.lent {
		release()
	}
	in.position, in.lent = after, nil
}

// positionToSave is the position as this rank of the job gives it to be merged.
func (in *input) positionToSave() iterstate.State {
	s := in.position
	s.Rank, s.World = in.Rank, in.World
	if in.DataPlace.Repeats {
		s.LeftOut = 0
	}
	return s
}

// digestToSave returns nil if the pipeline calls no function that could change.
func (in *input) digestToSave() *iterstate.BatchDigest {
	last := in.control.LastDigest()
	if last != nil && len(last.Contents) == 0 {
		return &in.digest
	}
	return last
}

// filesToSave returns the identity of the data files. It waits for their hashes, unless
// the first batch or a preemption would have to wait too.
func (in *input) filesToSave(ctx context.Context, b boundary) []iterstate.File {
	if b.beforeTraining {
		files := in.filesNow(ctx)
		in.savedUnhashed = slices.ContainsFunc(files, func(f iterstate.File) bool { return f.Sum == 0 })
		return files
	}
	in.savedUnhashed = false
	if b.agreed == ranks.Preempt || in.signals.received() {
		return in.filesNow(ctx)
	}
	ctx, done := in.signals.interruptible(ctx)
	defer done()
	return in.control.Files(ctx)
}

// filesNow returns the identity of the data files, without a wait for the hashes of large ones.
func (in *input) filesNow(ctx context.Context) []iterstate.File {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return in.control.Files(ctx)
}

// hashesAreDue reports, once, that the hashes which the first checkpoint lacks have been
// made. Under FromCursor steps count without a save, so a resume may need them at any moment.
func (in *input) hashesAreDue() bool {
	if !in.savedUnhashed || !in.control.Hashed() {
		return false
	}
	in.savedUnhashed = false
	return true
}
