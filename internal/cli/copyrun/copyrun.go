// Package copyrun copies a run to another store, or forks it.
//
// The destination is marked as unfinished first and freed last, and in between no job or
// command takes it for a run. Every file is whole or absent, so a copy that was killed goes
// on with the files that are missing, and so does a later copy of a run that has moved on.
//
// The source may be live. Its records are read before its checkpoints are listed, so they
// tell of nothing that the copy lacks.
package copyrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

// maxTries bounds how often a copy starts over because a live job has moved on.
const maxTries = 10

// errMoved says that it has.
var errMoved = errors.New("the run has moved on")

// A Result says what the destination holds.
type Result struct {
	// Step is that of its newest checkpoint, if it has one.
	Step *int64 `json:"step,omitempty"`
	// Copied and Present count the checkpoints that were copied now, and those that were there.
	Copied  int `json:"copied"`
	Present int `json:"present"`
	// Bytes counts the data of checkpoints that was sent.
	Bytes int64 `json:"bytes"`
	// Damaged says what was left out because it fails its checksums, and Notes what for other reasons.
	Damaged []string `json:"damaged,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// A copier makes one copy.
type copier struct {
	run      *inspect.Run
	from, to storage.Backend
	progress inspect.Progress
	mark     catalog.Copy
	result   Result
}

// Copy copies a run, and reads back all that it writes. It leaves damage behind, and says so in its result.
func Copy(ctx context.Context, run *inspect.Run, to storage.Backend, progress inspect.Progress) (Result, error) {
	c := &copier{run: run, from: run.Store(), to: to, progress: progress}
	if err := c.claim(ctx); err != nil {
		return Result{}, err
	}
	err := c.copyAll(ctx, false)
	for tries := 1; (errors.Is(err, errMoved) || errors.Is(err, guard.ErrStartAgain)) && tries < maxTries; tries++ {
		err = c.copyAll(ctx, errors.Is(err, errMoved))
	}
	if errors.Is(err, errMoved) {
		err = fmt.Errorf("%w: its job prunes checkpoints faster than they are copied; pin one with `cairn prune --pin`, or stop the job", err)
	}
	if err := errors.Join(err, c.release(ctx)); err != nil {
		return c.result, err
	}
	return c.result, to.Delete(ctx, catalog.CopyName)
}

// claim marks the destination, if that is empty or an earlier copy of the run.
func (c *copier) claim(ctx context.Context) error {
	mark, err := checkedjson.Read[catalog.Copy](ctx, c.to, catalog.CopyName)
	unmarked := errors.Is(err, fs.ErrNotExist)
	if unmarked {
		err = rundir.CheckUsable(ctx, c.to)
	}
	if err != nil {
		return err
	}
	if mark.Fork {
		return fmt.Errorf("%s is an unfinished fork of %s: copy to a new or empty place", c.to, mark.From)
	}
	if err := c.checkSameRun(ctx); err != nil {
		return err
	}
	if err := c.checkApart(ctx); err != nil {
		return err
	}
	listing, err := catalog.Scan(ctx, c.from)
	if err == nil && unmarked {
		err = c.checkNotOriginal(ctx, listing)
	}
	if err != nil {
		return err
	}
	c.mark.From = c.run.Home().String()
	if mark.From == c.mark.From {
		c.mark = mark
	}
	return c.writeMark(ctx)
}

func (c *copier) writeMark(ctx context.Context) error {
	return c.to.Put(ctx, catalog.CopyName, checkedjson.Write(c.mark))
}

// checkSameRun fails unless the destination's history is a part of the source's.
func (c *copier) checkSameRun(ctx context.Context) error {
	theirs, err := rundir.Read[rundir.Identity](ctx, c.to, rundir.IdentityName)
	if err != nil {
		return err
	}
	ours, err := rundir.Read[rundir.Identity](ctx, c.from, rundir.IdentityName)
	switch {
	case err != nil:
		return err
	case theirs != nil && theirs.Storage != "":
		return fmt.Errorf("%s is the folder of a run that keeps its checkpoints in %s: copy to a new or empty place", c.to, theirs.Storage)
	case theirs != nil && (ours == nil || ours.ID != theirs.ID):
		return fmt.Errorf("%s holds another run: copy to a new or empty place", c.to)
	}
	numbers, err := catalog.Attempts(ctx, c.to)
	if err != nil || len(numbers) == 0 {
		return err
	}
	n := slices.Max(numbers)
	last, err := catalog.ReadAttempt(ctx, c.to, n)
	if err != nil {
		return err
	}
	same, err := catalog.ReadAttempt(ctx, c.from, n)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !same.Started.Equal(last.Started) {
		return fmt.Errorf("%s has an attempt %d of its own, which a copy would mix up with those of %s: copy to a new or empty place", c.to, n, c.run)
	}
	return err
}

// checkNotOriginal fails if a job has run at the destination, or has saved more there than the source
// knows of. The two then share their attempts, but a copy would cut the output and the metrics back.
func (c *copier) checkNotOriginal(ctx context.Context, source *catalog.Listing) error {
	const remedy = "check the order of RUN and DEST, or copy to a new or empty place"
	journals, err := c.to.List(ctx, rundir.JournalsDir("."))
	if err != nil {
		return err
	}
	if len(journals) > 0 {
		return fmt.Errorf("a job has run in %s: %s", c.to, remedy)
	}
	there, err := catalog.Scan(ctx, c.to)
	if err != nil || len(there.Lineage) == 0 || slices.Contains(source.Committed, there.Head()) {
		return err
	}
	// The source may have pruned that checkpoint, but then it has come further in the same attempt.
	reached := source.Head()
	if source.Newest.Number > there.Newest.Number {
		next, err := catalog.ReadAttempt(ctx, c.from, there.Newest.Number+1)
		if err != nil {
			return err
		}
		reached = cmp.Or(catalog.Last(next.Rollback), next.Base())
	}
	if there.Head().Compare(reached) > 0 {
		return fmt.Errorf("%s has step %d, which %s lacks: %s", c.to, there.Head().Step, c.run, remedy)
	}
	return nil
}

// checkApart fails if the two stores are one under two names.
func (c *copier) checkApart(ctx context.Context) error {
	dir := ranks.Dir + "/" + rand.Text() // What a kill leaves there is in nobody's way.
	if err := c.to.Put(ctx, dir+"/copy", func(io.Writer) error { return nil }); err != nil {
		return err
	}
	seen, err := c.from.List(ctx, dir)
	if len(seen) > 0 {
		err = fmt.Errorf("%s and %s are the same place", c.run, c.to)
	}
	return errors.Join(err, c.to.DeleteAll(ctx, dir))
}

// copyAll is one try. With hold, it pins the newest checkpoint at the source while it works.
func (c *copier) copyAll(ctx context.Context, hold bool) error {
	c.result = Result{Bytes: c.result.Bytes}
	r, listing, err := readRecords(ctx, c.from)
	if err != nil {
		return err
	}
	if hold {
		if err := c.hold(ctx, listing.Head()); err != nil {
			return err
		}
	}
	// The attempts come first, so that whatever else has arrived is known to be of this history.
	if err := c.copyAttempts(ctx, r, listing); err != nil {
		return err
	}
	newest, err := c.copyCheckpoints(ctx, listing)
	if err != nil {
		return err
	}
	if newest != nil {
		c.result.Step = &newest.Step
		if err := c.copyOutput(ctx, newest, r); err != nil {
			return err
		}
	}
	return c.copyRecords(ctx, r)
}

// hold keeps a live job from pruning a checkpoint. The mark names the pin before it is
// there, so that the next copy takes it away if this one is killed.
func (c *copier) hold(ctx context.Context, id catalog.ID) error {
	pins, err := catalog.Pins(ctx, c.from)
	if err != nil || pins[id] || id == (catalog.ID{}) {
		return err
	}
	c.mark.Held = append(c.mark.Held, id)
	if err := c.writeMark(ctx); err != nil {
		return err
	}
	if catalog.Pin(ctx, c.from, id, true) != nil {
		c.mark.Held = c.mark.Held[:len(c.mark.Held)-1] // The source is read-only, so it stays a race.
	}
	return nil
}

func (c *copier) release(ctx context.Context) error {
	if len(c.mark.Held) == 0 {
		return nil
	}
	ctx, done := guard.Outlast(ctx) // An interrupted copy may never be started again.
	defer done()
	for _, id := range c.mark.Held {
		if err := catalog.Pin(ctx, c.from, id, false); err != nil {
			return err
		}
	}
	c.mark.Held = nil
	return c.writeMark(ctx)
}
