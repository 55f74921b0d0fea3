package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// A restorer moves the loader to a stored state. It refuses data that has changed, unless
// cairn accept has allowed the change, and it applies the skips of cairn skip.
type restorer struct {
	*env
	input *input
	peers *coordinator
	rundir.Repairs
	// initial is the loader's state before any restore.
	initial iterstate.State

	// findChanges sets these. changedFile names a file that differs from savedFiles.
	changedFile     string
	savedFiles      []iterstate.File
	changedFunction functionChange

	// accepting is set if this attempt may go on with changed data. If it does, replaced
	// is the last state in the old data.
	accepting bool
	replaced  *iterstate.State
}

// readRepairs is called on rank 0. A cairn accept applies once, to the data that the next
// attempt opens, so one that is still waiting is tied to this attempt's data and checkpoint.
func readRepairs(ctx context.Context, in *input, base iterstate.StepID) (rundir.Repairs, error) {
	repairs, err := rundir.ReadRepairs(ctx, in.folder.backend)
	accept := repairs.Accept
	if accept == nil || accept.Pipeline != nil {
		return repairs, err
	}
	accept.Pipeline, accept.Files = in.State().Pipeline, in.filesNow(ctx)
	accept.Step, accept.After = base.Step, max(accept.After, base.Attempt)
	return repairs, rundir.Write(ctx, in.folder.backend, rundir.RepairsName, repairs)
}

func newRestorer(in *input, peers *coordinator, repairs rundir.Repairs, base iterstate.StepID) *restorer {
	r := &restorer{env: in.env, input: in, peers: peers, Repairs: repairs, initial: in.State()}
	if a := r.Accept; a != nil && a.Step == base.Step && base.Attempt <= a.After {
		r.accepting = slices.Equal(a.Pipeline, r.initial.Pipeline) || fingerprint.Fit(a.Pipeline, 0, r.initial.Pipeline) == nil
	}
	return r
}

// acceptedUpTo returns the last attempt before a cairn accept, or 0.
func (r *restorer) acceptedUpTo() int {
	if r.Accept == nil {
		return 0
	}
	return r.Accept.After
}

// repairedAfter reports whether a repair since an attempt has changed the batches.
func (r *restorer) repairedAfter(attempt int) bool {
	return r.acceptedUpTo() >= attempt ||
		slices.ContainsFunc(r.Skips, func(s rundir.Skip) bool { return s.After >= attempt }) ||
		slices.ContainsFunc(r.SkippedSamples, func(s rundir.SkippedSample) bool { return s.After >= attempt })
}

// changeSince returns how the loader differs from the one that an attempt had in a state.
func (r *restorer) changeSince(s iterstate.State, attempt int) error {
	err := fingerprint.Fit(s.Pipeline, s.Rules, r.initial.Pipeline)
	switch {
	case r.accepting && attempt > r.acceptedUpTo():
		// That attempt had the accepted data already. Only the checkpoint is older.
	case r.changedFile != "":
		return errors.New(r.changedFile)
	case err == nil && r.changedFunction.Text != "":
		return errors.New("a function of the pipeline has changed, or is not repeatable: " + r.changedFunction.Text)
	}
	return err
}

func acceptRemedy(dir string) string {
	return fmt.Sprintf("run `cairn accept %s`; if the pipeline is random on purpose, set loader.Options.Nondeterministic", dir)
}

// restore moves the loader to an attempt's state, or to the same place in accepted data.
func (r *restorer) restore(s iterstate.State, attempt int) error {
	changed := r.changeSince(s, attempt)
	switch {
	case changed == nil:
		return r.input.Restore(s)
	case !r.accepting && r.changedFunction.Text != "" && r.changedFile == "":
		return guard.Refuse(fmt.Errorf("%w; if that is meant, %s", changed, acceptRemedy(r.folder.dir)))
	case !r.accepting:
		return guard.Refuse(fmt.Errorf("%w; if that is meant, run cairn accept", changed))
	}
	r.replaced, s.Files = &s, r.savedFiles
	how := loader.Acceptance{FromStart: r.Accept.FromStart, NewSplit: r.Accept.NewSplit, Reordered: r.changedFunction.Reordered}
	err := r.input.control.Accept(how, s)
	if _, leaks := errors.AsType[*fingerprint.SplitError](err); leaks {
		err = guard.Refuse(fmt.Errorf("%w; if the split is meant to change, run cairn accept --new-split", err))
	}
	return err
}

// applySkips gives the loader the skips that still lie ahead, once it has been restored.
func (r *restorer) applySkips(ctx context.Context) error {
	now, old := r.input.State(), r.replaced
	if old != nil {
		r.Log.WarnContext(ctx, "going on with changed data, after cairn accept", "from_its_start", r.Accept.FromStart, "change", r.changeSince(*old, 0))
	}
	for _, skip := range r.Skips {
		log := r.Log.With("skip", skip.Asked, "from_position", skip.Positions.From, "to", skip.Positions.To)
		liesAhead := func(s iterstate.State) bool {
			return slices.Equal(skip.Pipeline, s.Pipeline) && skip.Positions.To > s.Position
		}
		switch {
		case liesAhead(now) && (skip.Uneven || now.Uneven) && skip.World != now.World:
			return guard.Refuse(fmt.Errorf("cairn: the skip of %s names positions of a finite stream at a world size of %d, which may hold other samples at %d: keep the world size until a checkpoint is past them",
				skip.Asked, skip.World, now.World))
		case liesAhead(now):
			log.InfoContext(ctx, "leaving out batches, after cairn skip")
		case old == nil || !liesAhead(*old):
			continue
		case r.Accept.FromStart:
			log.WarnContext(ctx, "a skip of the old data does not apply to the new")
			continue
		default:
			log.WarnContext(ctx, "a skip of the old data leaves out the same positions of the new")
		}
		if err := r.input.Skip(skip.Positions.From, skip.Positions.To); err != nil {
			return fmt.Errorf("cairn: skipping %s: %w", skip.Asked, err)
		}
	}
	return r.skipSamples(ctx)
}

// skipSamples leaves out each sample of cairn skip --sample, under whatever name its data
// set now has in the pipeline.
func (r *restorer) skipSamples(ctx context.Context) error {
	if len(r.SkippedSamples) == 0 {
		return nil
	}
	var samples []iterstate.Sample
	leaves := fingerprint.Leaves(r.input.State().Pipeline)
	for _, skipped := range r.SkippedSamples {
		samples = append(samples, skipped.Sample)
		found := false
		for _, leaf := range leaves {
			if leaf.Data == skipped.Data && (leaf.IsIdentified() || leaf.Source == skipped.Source) {
				samples, found = append(samples, iterstate.Sample{Source: leaf.Source, ID: skipped.ID}), true
			}
		}
		if !found {
			r.Log.WarnContext(ctx, "the data of a skipped sample has changed or is gone. Its id is still left out, but names the same sample only if data was appended: "+
				"otherwise find the sample and skip it again", "sample", skipped.String())
		}
	}
	r.Log.InfoContext(ctx, "leaving samples out of every epoch, after cairn skip", "samples", len(r.SkippedSamples))
	return r.input.SkipSamples(samples...)
}
