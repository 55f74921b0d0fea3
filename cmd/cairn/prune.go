package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
)

type pruned struct {
	DryRun   bool         `json:"dry_run"`
	Removed  []catalog.ID `json:"removed"`
	Pinned   []int64      `json:"pinned,omitempty"`
	Unpinned []int64      `json:"unpinned,omitempty"`
}

func pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune RUN",
		Short: "Remove old checkpoints, or pin them",
		Long: `Remove the checkpoints that need not be kept. Where a --keep flag is not given,
the setting of the run's last attempt applies. Pinned checkpoints, the newest,
and the newest undamaged one always stay. It is safe beside a live job.

With --pin or --unpin, nothing is removed.

JSON keys:
  dry_run
  removed           the names of the checkpoints
  pinned, unpinned  the steps whose pins were changed`,
		Example: "  cairn prune runs/lm --keep 1 --dry-run\n  cairn prune runs/lm --abandoned\n  cairn prune runs/lm --pin 1200",
		Args:    cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	var opts checkpoint.PruneOptions
	var pin, unpin []int64
	var asked catalog.Retention
	flags := cmd.Flags()
	flags.IntVar(&asked.Last, "keep", 1, "keep the newest `N` checkpoints")
	flags.Lookup("keep").DefValue = "0" // It has no default to show.
	flags.Int64Var(&asked.Every, "keep-every", 0, "keep the steps that are multiples of `N`, or with 0 none")
	flags.IntVar(&asked.Best, "keep-best", 0, "keep the `N` checkpoints with the best scores")
	flags.BoolVar(&opts.Abandoned, "abandoned", false, "also remove abandoned checkpoints, which no rollback can then return to")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "only show what would be removed")
	flags.Int64SliceVar(&pin, "pin", nil, "never prune these `STEPS`")
	flags.Int64SliceVar(&unpin, "unpin", nil, "let these `STEPS` be pruned again")
	for _, other := range []string{"keep", "keep-every", "keep-best", "abandoned", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("pin", other)
		cmd.MarkFlagsMutuallyExclusive("unpin", other)
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		return errors.Join(atLeast("keep", asked.Last, 1), atLeast("keep-every", asked.Every, 0), atLeast("keep-best", asked.Best, 0))
	}
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		ctx := cmd.Context()
		if err := run.CheckOwner(ctx); err != nil && !opts.DryRun {
			return err
		}
		store, err := openStore(cmd, run, asked)
		if err != nil {
			return err
		}
		defer store.Close()
		result := pruned{opts.DryRun, []catalog.ID{}, pin, unpin}
		if len(pin)+len(unpin) > 0 {
			if err := errors.Join(eachStep(ctx, pin, store.Pin), eachStep(ctx, unpin, store.Unpin)); err != nil {
				return err
			}
			return show(out, result, printPruned)
		}
		removed, err := store.PruneWith(ctx, opts)
		if err != nil && len(removed) == 0 {
			return err
		}
		for _, id := range removed {
			result.Removed = append(result.Removed, catalog.ID(id))
		}
		return errors.Join(show(out, result, printPruned), err)
	})
	return cmd
}

// openStore opens the run's store with the retention of its last attempt, changed by the
// flags that were given. Without a record of that retention, the default is to keep all.
func openStore(cmd *cobra.Command, run *inspect.Run, asked catalog.Retention) (*checkpoint.Store, error) {
	found, err := catalog.Scan(cmd.Context(), run.Store())
	if err != nil {
		return nil, err
	}
	keep, changed := cmp.Or(found.Newest.Keep, catalog.Retention{Last: checkpoint.KeepAll}), cmd.Flags().Changed
	setIf(changed("keep"), &keep.Last, asked.Last)
	setIf(changed("keep-every"), &keep.Every, asked.Every)
	setIf(changed("keep-best"), &keep.Best, asked.Best)
	return checkpoint.Open(cmd.Context(), run.Store(), checkpoint.Options{
		Keep: keep.Last, KeepEvery: keep.Every, KeepBest: keep.Best, BestBy: keep.By, HigherIsBetter: keep.Higher,
		Logger: progressLogger(cmd.ErrOrStderr()),
	})
}

func eachStep(ctx context.Context, steps []int64, do func(context.Context, int64) error) error {
	for _, step := range steps {
		if err := do(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

func printPruned(t *table, r pruned) {
	verb := "removed "
	if r.DryRun {
		verb = "would remove "
	}
	for _, step := range r.Pinned {
		t.row(fmt.Sprint("pinned step ", step))
	}
	for _, step := range r.Unpinned {
		t.row(fmt.Sprint("unpinned step ", step))
	}
	if len(r.Removed)+len(r.Pinned)+len(r.Unpinned) == 0 {
		t.row(verb + "nothing")
	}
	for _, id := range r.Removed {
		t.row(verb + id.String())
	}
}
