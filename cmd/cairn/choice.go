package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
)

// A checkpointChoice is the flags --step and --best.
type checkpointChoice struct {
	step int64 // or inspect.AnyStep, once checked
	best bool
}

func (c *checkpointChoice) check(cmd *cobra.Command) error {
	switch {
	case !cmd.Flags().Changed("step"):
		c.step = inspect.AnyStep
		return nil
	case c.best:
		return errors.New("give --step or --best, not both")
	}
	return atLeast("step", c.step, 0)
}

func (c *checkpointChoice) isNewest() bool { return c.step == inspect.AnyStep && !c.best }

// open returns n checkpoints: the chosen one, and then those before it, or the next best.
func (c *checkpointChoice) open(ctx context.Context, run *inspect.Run, n int) (chosen []*catalog.Checkpoint, _ error) {
	ids, err := c.candidates(ctx, run)
	if err != nil {
		return nil, err
	}
	if len(ids) < n {
		return nil, fmt.Errorf("%s has only %d such checkpoints, not %d: %v", run, len(ids), n, ids)
	}
	for _, id := range ids[:n] {
		opened, err := catalog.Open(ctx, run.Store(), id)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, opened)
	}
	return chosen, nil
}

func (c *checkpointChoice) candidates(ctx context.Context, run *inspect.Run) ([]catalog.ID, error) {
	listing, err := catalog.Scan(ctx, run.Store())
	if err != nil {
		return nil, err
	}
	ids := slices.Clone(listing.Lineage)
	slices.Reverse(ids)
	switch {
	case c.step != inspect.AnyStep:
		id, err := listing.Find(c.step)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", run, err)
		}
		if at := slices.Index(ids, id); at >= 0 {
			return ids[at:], nil
		}
		return []catalog.ID{id}, nil // What led to an abandoned checkpoint is not known.
	case len(ids) == 0:
		return nil, cmp.Or(listing.Loss(run.Store()), fmt.Errorf("%s has no checkpoints yet", run))
	case c.best:
		if ids, err = listing.Ranking(ctx, run.Store()); err == nil && len(ids) == 0 {
			err = fmt.Errorf("no checkpoint of %s has a score: set KeepBest and BestBy in its options, or choose a step", run)
		}
	}
	return ids, err
}
