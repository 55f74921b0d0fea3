package cairn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// orders are those of cairn skip and cairn accept, as a launch carries them out.
type orders struct {
	rundir.Repairs
	// start is the loader's state before any restore.
	start iterstate.State
	// accepting is set if the launch may go on with other data. If it does, replaced
	// is the last state in the old.
	accepting bool
	replaced  *iterstate.State
	// change is that in the pipeline's functions since the checkpoint.
	change change
	// changedFile names a data file that has changed since then, or is empty.
	changedFile string
	savedFiles  []iterstate.File
}

// takeOrders reads the orders on rank 0. An acceptance that is waiting becomes one
// of this launch's data and base, and of no other.
func (l *launch) takeOrders(ctx context.Context, base point) (rundir.Repairs, error) {
	o, err := rundir.ReadRepairs(ctx, l.run.home.store)
	if a := o.Accept; a != nil && a.Pipeline == nil {
		a.Pipeline, a.Step, a.After = l.data.State().Pipeline, base.step, max(a.After, base.attempt)
		a.Files = l.filesNow(ctx)
		err = rundir.Write(ctx, l.run.home.store, rundir.RepairsName, o)
	}
	return o, err
}

func newOrders(given rundir.Repairs, start iterstate.State, base point) orders {
	a := given.Accept
	return orders{
		Repairs: given, start: start,
		accepting: a != nil && a.Step == base.step && base.attempt <= a.After &&
			(slices.Equal(a.Pipeline, start.Pipeline) || fingerprint.Fit(a.Pipeline, 0, start.Pipeline) == nil),
	}
}

// accepted returns the last attempt whose data an order has let go, or 0.
func (o *orders) accepted() int {
	if o.Accept == nil {
		return 0
	}
	return o.Accept.After
}

// changeSince returns how the loader differs from the one that an attempt had in a state.
func (o *orders) changeSince(s iterstate.State, attempt int) error {
	err := fingerprint.Fit(s.Pipeline, s.Rules, o.start.Pipeline)
	switch {
	case o.accepting && attempt > o.accepted():
	case o.changedFile != "":
		return errors.New(o.changedFile)
	case err == nil && o.change.Text != "":
		return errors.New("a function of the pipeline has changed, or is not repeatable: " + o.change.Text)
	}
	return err
}

// restoreData moves the loader to an attempt's state, or to its like in data that has
// been accepted.
func (l *launch) restoreData(s iterstate.State, attempt int) error {
	o := &l.orders
	changed := o.changeSince(s, attempt)
	switch {
	case changed == nil:
		return l.data.Restore(s)
	case !o.accepting && o.change.Text != "" && o.changedFile == "":
		return fmt.Errorf("%w; if that is meant, %s", changed, acceptRemedy(l.run.home.dir))
	case !o.accepting:
		return fmt.Errorf("%w; if that is meant, run cairn accept", changed)
	}
	o.replaced, s.Files = &s, o.savedFiles
	err := l.data.Control().Accept(loader.Acceptance{FromStart: o.Accept.FromStart, NewSplit: o.Accept.NewSplit, Reordered: o.change.Reordered}, s)
	if _, leaks := errors.AsType[*fingerprint.SplitError](err); leaks {
		err = fmt.Errorf("%w; if the split is meant to change, run cairn accept --new-split", err)
	}
	return err
}

// obey gives the loader the skips that still lie ahead, once it has been restored.
func (l *launch) obey(ctx context.Context) error {
	o, log, now := &l.orders, l.run.opts.Logger, l.data.State()
	old := o.replaced
	if old != nil {
		log.WarnContext(ctx, "going on with changed data, as ordered", "from_its_start", o.Accept.FromStart, "change", o.changeSince(*old, 0))
	}
	for _, skip := range o.Skips {
		log := log.With("order", skip.Asked, "from_position", skip.Positions.From, "to", skip.Positions.To)
		ahead := func(s iterstate.State) bool {
			return slices.Equal(skip.Pipeline, s.Pipeline) && skip.Positions.To > s.Position
		}
		switch {
		case ahead(now) && (skip.Uneven || now.Uneven) && skip.World != now.World:
			return fmt.Errorf("cairn: the skip of %s names positions of a finite stream in a world of %d, which may hold other samples in one of %d: keep the world until a checkpoint is past them",
				skip.Asked, skip.World, now.World)
		case ahead(now):
			log.InfoContext(ctx, "skipping, as ordered")
		case old == nil || !ahead(*old):
			continue
		case o.Accept.FromStart:
			log.WarnContext(ctx, "a skip of the old data does not apply to the new")
			continue
		default:
			log.WarnContext(ctx, "a skip of the old data leaves out the same positions of the new")
		}
		if err := l.data.Skip(skip.Positions.From, skip.Positions.To); err != nil {
			return fmt.Errorf("cairn: skipping %s: %w", skip.Asked, err)
		}
	}
	return l.applyBans(ctx)
}

// applyBans leaves each banned sample out wherever its data set now is.
func (l *launch) applyBans(ctx context.Context) error {
	if len(l.orders.Bans) == 0 {
		return nil
	}
	var samples []iterstate.Sample
	leaves, log := fingerprint.Leaves(l.data.State().Pipeline), l.run.opts.Logger
	for _, ban := range l.orders.Bans {
		samples = append(samples, ban.Sample)
		found := false
		for _, leaf := range leaves {
			if leaf.Data == ban.Data && (leaf.IsIdentified() || leaf.Source == ban.Source) {
				samples, found = append(samples, iterstate.Sample{Source: leaf.Source, ID: ban.ID}), true
			}
		}
		if !found {
			log.WarnContext(ctx, "the data of a skipped sample has changed or is gone. Its id is still left out, but names the same sample only if data was appended: "+
				"otherwise find the sample and skip it again", "sample", ban.String())
		}
	}
	log.InfoContext(ctx, "leaving samples out of every epoch, as ordered", "samples", len(l.orders.Bans))
	return l.data.SkipSamples(samples...)
}

// dropCursors is for a run whose ranks all go on from the checkpoint of a step, and keep
// what is ahead of it, if that is not nil. With that or with an output, no cursor of an
// earlier attempt ever counts again, and no later one without that checkpoint or a newer:
// the files would not fit them.
func (l *launch) dropCursors(ctx context.Context, step int64, ahead *rundir.Ahead) error {
	r := l.run
	if r.output == nil && ahead == nil || r.opts.Resume != FromCursor {
		return nil
	}
	l.orders.CursorsFrom, l.orders.CursorsAfter, l.orders.Ahead = l.attempt, step, ahead
	_, err := ranks.Share(ctx, l.peers.group, "drop", nil, func() (struct{}, error) {
		return struct{}{}, rundir.Write(ctx, r.home.store, rundir.RepairsName, l.orders.Repairs)
	})
	if err != nil {
		return fmt.Errorf("cairn: %w", err)
	}
	return nil
}
