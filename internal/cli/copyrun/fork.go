package copyrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage"
)

// forkAttempt is the attempt of a fork that stands for all of its parent's up to the checkpoint.
const forkAttempt = 1

// A Forked says what a fork has taken.
type Forked struct {
	Step  int64 `json:"step"`
	Bytes int64 `json:"bytes"`
	// Notes names the repairs that the fork inherits, and what it could not take.
	Notes []string `json:"notes,omitempty"`
}

// Fork makes a new run of a checkpoint and all that led to it. It shares no file with its
// parent, and writes nothing there. After a failure the destination is as empty as before.
func Fork(ctx context.Context, run *inspect.Run, source *catalog.Checkpoint, to storage.Backend, progress inspect.Progress) (Forked, error) {
	c := &copier{run: run, from: run.Store(), to: to, progress: progress, mark: catalog.Copy{From: run.Home().String(), Fork: true}}
	if err := c.claimForFork(ctx); err != nil {
		return Forked{}, err
	}
	err := c.fork(ctx, source)
	if errors.Is(err, catalog.ErrGone) {
		err = fmt.Errorf("%w: its job has pruned it; pin a checkpoint with `cairn prune --pin` first", err)
	}
	if err != nil {
		ctx, done := guard.Outlast(ctx)
		defer done()
		return Forked{}, errors.Join(err, c.clearFork(ctx))
	}
	return Forked{source.Step, c.result.Bytes, c.result.Notes}, to.Delete(ctx, catalog.CopyName)
}

// claimForFork marks the destination, if that is empty. Of two forks into one place, only one gets the mark.
func (c *copier) claimForFork(ctx context.Context) error {
	for _, parent := range []storage.Backend{c.from, c.run.Home()} {
		if strings.HasPrefix(c.to.String(), parent.String()+"/") {
			return fmt.Errorf("%s is within %s: fork into a place of its own", c.to, parent)
		}
	}
	entries, err := c.to.List(ctx, ".")
	if err != nil {
		return err
	}
	there, err := catalog.Scan(ctx, c.to)
	if err != nil {
		return err
	}
	taken := fmt.Errorf("%s holds a run already: fork into a new or empty place", c.to)
	if rundir.IsRun(entries) || there.LastAttempt > 0 {
		return taken
	}
	if err := rundir.CheckUsable(ctx, c.to); err != nil {
		return err
	}
	if err := c.to.Create(ctx, catalog.CopyName, checkedjson.Write(c.mark)); errors.Is(err, fs.ErrExist) {
		return taken
	} else if err != nil {
		return err
	}
	// Another fork may have come and finished since the look.
	if attempts, err := catalog.Attempts(ctx, c.to); err != nil || len(attempts) > 0 {
		return errors.Join(cmp.Or(err, taken), c.to.Delete(ctx, catalog.CopyName))
	}
	return nil
}

// clearFork removes all that a fork writes, and its mark last.
func (c *copier) clearFork(ctx context.Context) (err error) {
	for _, dir := range []string{catalog.CheckpointsDir, metriclog.Dir, rundir.OutputDir} {
		err = errors.Join(err, c.to.DeleteAll(ctx, dir))
	}
	for _, name := range []string{rundir.IdentityName, rundir.RepairsName, rundir.StopName, rundir.ConfigName(forkAttempt), catalog.AttemptPath(forkAttempt)} {
		err = errors.Join(err, c.to.Delete(ctx, name))
	}
	if err != nil {
		return err
	}
	return c.to.DeleteAll(ctx, catalog.AttemptsDir)
}

func (c *copier) fork(ctx context.Context, source *catalog.Checkpoint) error {
	identity, err := rundir.Read[rundir.Identity](ctx, c.from, rundir.IdentityName)
	if err != nil {
		return err
	}
	if err := c.forkAttempt(ctx, source, identity); err != nil {
		return err
	}
	target := source.In(c.to).OfAttempt(forkAttempt)
	if err := c.copyFiles(ctx, source.In(inspect.Metered(c.from, source.Size(), c.progress)), target); err != nil {
		return err
	}
	if err := target.Commit(ctx, c.to); err != nil {
		return err
	}
	q := metriclog.Query{Attempt: source.Attempt, ByCursor: identity.FromCursor(), Last: &source.Step}
	if err := metriclog.Copy(ctx, c.from, q, c.to, forkAttempt); err != nil {
		return fmt.Errorf("copying the history of the metrics: %w", err)
	}
	if err := c.copyOutput(ctx, target, nil); err != nil {
		return err
	}
	if len(c.result.Damaged) > 0 {
		return errors.New(c.result.Damaged[0])
	}
	if err := errors.Join(c.forkRepairs(ctx, source.ID()), c.forkStop(ctx, source.ID())); err != nil || identity == nil {
		return err
	}
	return rundir.Write(ctx, c.to, rundir.IdentityName, rundir.Identity{ID: rand.Text(), Resume: identity.Resume})
}

// forkAttempt writes the records of the fork's first attempt, from those of the attempt that has saved the checkpoint.
func (c *copier) forkAttempt(ctx context.Context, source *catalog.Checkpoint, identity *rundir.Identity) error {
	saver, err := catalog.ReadAttempt(ctx, c.from, source.Attempt)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	record := catalog.Attempt{
		Number: forkAttempt, Started: time.Now().UTC(), World: source.World, Keep: saver.Keep, Inherits: []catalog.ID{}, HasSaved: true,
		Parent: &catalog.Parent{Run: c.mark.From, StepID: source.StepID},
	}
	if identity != nil {
		record.Parent.ID = identity.ID
	}
	if err := record.Claim(ctx, c.to); err != nil {
		return err
	}
	config, err := rundir.Read[rundir.Config](ctx, c.from, rundir.ConfigName(source.Attempt))
	if config == nil {
		return err
	}
	return rundir.Write(ctx, c.to, rundir.ConfigName(forkAttempt), rundir.Config{Values: config.Values, Build: config.Build, Step: source.Step})
}

// forkRepairs carries over the repairs that the parent would apply if it went on from the checkpoint.
func (c *copier) forkRepairs(ctx context.Context, id catalog.ID) error {
	all, err := rundir.ReadRepairs(ctx, c.from)
	if err != nil {
		return err
	}
	kept := rundir.Repairs{Skips: slices.Clone(all.Skips), SkippedSamples: slices.Clone(all.SkippedSamples)}
	for i, skip := range kept.Skips {
		kept.Skips[i].After = forkAttempt
		c.result.Notes = append(c.result.Notes, "it inherits the skip of "+skip.Asked)
	}
	for i, skipped := range kept.SkippedSamples {
		kept.SkippedSamples[i].After = forkAttempt
		c.result.Notes = append(c.result.Notes, "it inherits the skip of sample "+skipped.String())
	}
	if a := all.Accept; a != nil && a.Step == id.Step && id.Attempt <= a.After {
		a.After, kept.Accept = forkAttempt, a
		c.result.Notes = append(c.result.Notes, "it inherits the accept of other data at this step")
	}
	if len(kept.Skips)+len(kept.SkippedSamples) == 0 && kept.Accept == nil {
		return nil
	}
	return rundir.Write(ctx, c.to, rundir.RepairsName, kept)
}

// forkStop has the fork end where its parent has chosen to.
func (c *copier) forkStop(ctx context.Context, id catalog.ID) error {
	stop, err := rundir.Read[rundir.Stop](ctx, c.from, rundir.StopName)
	if stop == nil || stop.Step != id.Step || stop.Attempt < id.Attempt {
		return err
	}
	stop.Attempt = forkAttempt
	c.result.Notes = append(c.result.Notes, "the trainer stopped the run at this step: to go on, raise MaxSteps or remove "+rundir.StopName)
	return rundir.Write(ctx, c.to, rundir.StopName, *stop)
}
