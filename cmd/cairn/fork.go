package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/copyrun"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/storage"
)

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fork RUN DEST",
		Short: "Make a new run that goes on from a checkpoint of another",
		Long: `Make a new run in DEST, a new or empty folder or URL, from one checkpoint of RUN.
It has that checkpoint's state and data position, the metrics and the output up
to its step, its configuration and its skips, and a record of its parent. Start
your trainer on DEST to go on from there, with the same settings or with others.

The two runs share no file, and nothing in RUN is changed. RUN may be live. Each
file of the checkpoint is checked as it is read, and read back once it is
written. If the command is killed, DEST cannot be used: remove it, and fork
again.

JSON keys: step; bytes, how much data was copied; and notes, which name the
repairs that the fork inherits and what it lacks.`,
		Example: "  cairn fork runs/lm runs/lm-low-lr --step 5000\n  cairn fork s3://bucket/lm runs/tuned --best",
		Args:    cobra.ExactArgs(2),
	}
	out := withOutput(cmd)
	var choice checkpointChoice
	cmd.Flags().Int64Var(&choice.step, "step", 0, "fork at the checkpoint of step `N` (default: the newest)")
	cmd.Flags().BoolVar(&choice.best, "best", false, "fork at the checkpoint with the best score")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return choice.check(cmd) }
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		dest := cmd.Flags().Arg(1)
		chosen, err := choice.open(cmd.Context(), run, 1)
		if err != nil {
			return err
		}
		to, err := storage.Open(cmd.Context(), dest)
		if err != nil {
			return err
		}
		bar := newProgress(cmd, "forking", true)
		result, err := copyrun.Fork(cmd.Context(), run, chosen[0], to, bar.set)
		bar.end()
		if err != nil {
			return err
		}
		return show(out, result, func(t *table, f copyrun.Forked) {
			t.row(fmt.Sprintf("%s goes on after step %d of %s (%s copied)", dest, f.Step, run, size(f.Bytes)))
			for _, note := range f.Notes {
				t.row("note: " + note)
			}
		})
	})
	return cmd
}
