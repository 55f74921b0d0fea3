// Package prune retires the checkpoints of a run from outside its job.
package prune

import (
	"cmp"
	"context"
	"errors"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/storage"
)

// A Request says what to keep.
type Request struct {
	// Adjust changes the retention that the run's last launch was given.
	Adjust func(*catalog.Retention)
	// Pin and Unpin hold steps.
	Pin, Unpin []int64
	// Abandoned also removes what rollbacks and fallbacks have left behind.
	Abandoned bool
	DryRun    bool
}

// A Result names the checkpoints that were removed, or would be.
type Result struct {
	DryRun   bool         `json:"dry_run"`
	Removed  []catalog.ID `json:"removed"`
	Pinned   []int64      `json:"pinned,omitempty"`
	Unpinned []int64      `json:"unpinned,omitempty"`
}

// Run sets the pins or, if there are none to set, prunes. It is safe beside a
// live job and its readers: it spares the newest checkpoint and the newest good
// one, and leaves unfinished ones alone.
func Run(ctx context.Context, b storage.Backend, r Request) (Result, error) {
	result := Result{r.DryRun, []catalog.ID{}, r.Pin, r.Unpin}
	survey, err := catalog.Scan(ctx, b)
	if err != nil {
		return result, err
	}
	if len(r.Pin)+len(r.Unpin) > 0 {
		return result, errors.Join(pin(ctx, b, survey, r.Pin, true), pin(ctx, b, survey, r.Unpin, false))
	}

	doomed, err := r.plan(ctx, b, survey)
	// A live job may prune the checkpoint that is being checked.
	for tries := 0; errors.Is(err, catalog.ErrGone) && tries < 100; tries++ {
		if survey, err = catalog.Scan(ctx, b); err == nil {
			doomed, err = r.plan(ctx, b, survey)
		}
	}
	for i := 0; i < len(doomed) && err == nil; i++ {
		if !r.DryRun {
			err = catalog.Remove(ctx, b, doomed[i])
		}
		if err == nil {
			result.Removed = append(result.Removed, doomed[i])
		}
	}
	return result, err
}

func (r Request) plan(ctx context.Context, b storage.Backend, survey *catalog.Survey) ([]catalog.ID, error) {
	// Without a record, nothing goes unless that is asked for.
	keep := cmp.Or(survey.Newest.Keep, catalog.Retention{Last: -1})
	r.Adjust(&keep)
	return survey.PlanPrune(ctx, b, keep, r.Abandoned)
}

func pin(ctx context.Context, b storage.Backend, survey *catalog.Survey, steps []int64, pinned bool) error {
	for _, step := range steps {
		id, err := survey.Find(step)
		if err == nil {
			err = catalog.Pin(ctx, b, id, pinned)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
