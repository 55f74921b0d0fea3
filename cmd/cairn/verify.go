package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
)

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify RUN",
		Short: "Check every stored byte of a run",
		Long: `Check a run's checkpoints, records, metrics, journal and output against their
checksums. Logs have none. The exit code is 1 if anything is damaged or cannot
be read.

JSON keys: ok, and parts, each with
  name, bytes
  faults  what is damaged or unreadable
  note    why the part was not checked, if that is no fault`,
		Example: "  cairn verify runs/lm",
		Args:    cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		bar := newProgress(cmd, "verifying", true)
		report, err := run.Verify(cmd.Context(), bar.set)
		bar.end()
		if err != nil {
			return err
		}
		if err := show(out, report, printReport); err != nil || report.OK {
			return err
		}
		return fmt.Errorf("%s failed verification", run)
	})
	return cmd
}

func printReport(t *table, report *inspect.Report) {
	for _, part := range report.Parts {
		if len(part.Faults) == 0 {
			t.row(part.Name, cmp.Or(part.Note, "ok"))
		}
		for _, fault := range part.Faults {
			t.row(part.Name, "FAILED: "+fault)
		}
	}
}
