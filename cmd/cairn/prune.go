package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/prune"
	"github.com/cairn/cairn/internal/format/catalog"
)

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
	var req prune.Request
	var asked catalog.Retention
	flags := cmd.Flags()
	flags.IntVar(&asked.Last, "keep", 1, "keep the newest `N` checkpoints")
	flags.Lookup("keep").DefValue = "0" // It has no default to show.
	flags.Int64Var(&asked.Every, "keep-every", 0, "keep the steps that are multiples of `N`, or with 0 none")
	flags.IntVar(&asked.Best, "keep-best", 0, "keep the `N` checkpoints with the best scores")
	flags.BoolVar(&req.Abandoned, "abandoned", false, "also remove abandoned checkpoints, which no rollback can then return to")
	flags.BoolVar(&req.DryRun, "dry-run", false, "only show what would be removed")
	flags.Int64SliceVar(&req.Pin, "pin", nil, "never prune these `STEPS`")
	flags.Int64SliceVar(&req.Unpin, "unpin", nil, "let these `STEPS` be pruned again")
	for _, other := range []string{"keep", "keep-every", "keep-best", "abandoned", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("pin", other)
		cmd.MarkFlagsMutuallyExclusive("unpin", other)
	}
	req.Adjust = func(keep *catalog.Retention) {
		if flags.Changed("keep") {
			keep.Last = asked.Last
		}
		if flags.Changed("keep-every") {
			keep.Every = asked.Every
		}
		if flags.Changed("keep-best") {
			keep.Best = asked.Best
		}
	}

	cmd.PreRunE = func(*cobra.Command, []string) error {
		return errors.Join(atLeast("keep", asked.Last, 1), atLeast("keep-every", asked.Every, 0), atLeast("keep-best", asked.Best, 0))
	}
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		if err := run.CheckOwner(cmd.Context()); err != nil && !req.DryRun {
			return err
		}
		result, err := prune.Run(cmd.Context(), run.Store(), req)
		if err != nil && len(result.Removed) == 0 {
			return err
		}
		return errors.Join(show(out, result, printPruned), err)
	})
	return cmd
}

func printPruned(t *table, r prune.Result) {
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
