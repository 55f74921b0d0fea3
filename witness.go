package cairn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
)

// A change is one in what the pipeline's functions give. The zero value is none.
type change struct {
	Text string `json:"text"`
	// Reordered is set if other samples come, and not only other contents.
	Reordered bool `json:"reordered"`
	// SinceAccepted is set if it is from what a launch made after the last acceptance.
	SinceAccepted bool `json:"since_accepted"`
}

func acceptRemedy(dir string) string {
	return fmt.Sprintf("run `cairn accept %s`; if the pipeline is random on purpose, set loader.Options.Nondeterministic", dir)
}

// recordWitness is called before the cursor of each step is written.
func (l *launch) recordWitness(ctx context.Context) error {
	r := l.run
	if r.opts.Resume != FromCursor || r.Rank() != 0 || len(l.witness.Contents) > 0 {
		return nil
	}
	w := l.data.Control().LastDigest()
	if w == nil || len(w.Contents) == 0 {
		return nil
	}
	ctx, done := l.signals.shield(ctx)
	defer done()
	err := l.persist(ctx, func() error {
		return rundir.Write(ctx, r.home.store, rundir.WitnessName, rundir.Witness{Attempt: l.attempt, BatchDigest: *w})
	})
	if err == nil {
		l.witness = *w
	}
	return err
}

// findChange has rank 0 load the last batch before a checkpoint again, and compare it.
func (l *launch) findChange(ctx context.Context, was iterstate.BatchDigest) (change, error) {
	if len(was.Contents) == 0 && l.run.opts.Resume != FromCursor {
		return change{}, nil
	}
	return ranks.Share(ctx, l.peers.group, "check the pipeline", nil, func() (c change, _ error) {
		if len(was.Contents) == 0 {
			record, err := rundir.Read[rundir.Witness](ctx, l.run.home.store, rundir.WitnessName)
			if errors.Is(err, checkpoint.ErrDamaged) {
				l.run.opts.Logger.WarnContext(ctx, "a changed function would go unnoticed", "damage", err)
				return c, nil
			}
			if record == nil {
				return c, err
			}
			was, c.SinceAccepted = record.BatchDigest, record.Attempt > l.orders.accepted()
		}
		if fingerprint.Fit(was.Before.Pipeline, was.Before.Rules, l.data.State().Pipeline) != nil {
			return c, nil
		}
		l.peers.busy.Store(true)
		defer l.peers.busy.Store(false)
		exposed, done := l.signals.expose(ctx)
		defer done()
		now, err := l.data.Control().Redigest(exposed, was)
		switch {
		case err != nil && exposed.Err() != nil && l.signals.behind():
			return change{}, fmt.Errorf("%w before its first step", ErrPreempted)
		case err != nil && ctx.Err() == nil:
			// Data that has been consumed need not be there any more.
			l.run.opts.Logger.WarnContext(ctx, "cannot load the batch before the checkpoint again, so a changed function would go unnoticed", "error", err)
			return change{}, nil
		case now == nil:
			return change{}, err
		}
		c.Text, c.Reordered = compareWitnesses(was, *now)
		return c, nil
	})
}

func compareWitnesses(was, now iterstate.BatchDigest) (difference string, reordered bool) {
	for i, p := range was.Positions {
		switch k, found := slices.BinarySearch(now.Positions, p); {
		case !found: // It is a bad sample now.
		case was.IDs[i] != now.IDs[k]:
			return fmt.Sprintf("position %d held sample %d, and now holds %d", p, was.IDs[i], now.IDs[k]), true
		case was.Contents[i] != now.Contents[k] && difference == "":
			difference = fmt.Sprintf("sample %d at position %d has another content than before", was.IDs[i], p)
		}
	}
	if difference == "" && was.Collated != 0 && now.Collated != 0 && was.Collated != now.Collated && slices.Equal(was.Positions, now.Positions) {
		difference = "the same samples are collated into another batch than before"
	}
	return difference, false
}
