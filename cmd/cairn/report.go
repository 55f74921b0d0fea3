package main

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/report"
)

type reported struct {
	File   string `json:"file"`
	Curves int    `json:"curves"`
	// Warnings are those on the page.
	Warnings []string `json:"warnings,omitempty"`
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report RUN...",
		Short: "Draw a run, or compare several, on one HTML page",
		Long: `Write one HTML page with a run's status, a timeline of its attempts, checkpoints
and lost work, and the curves of its metrics. A curve shows means and extremes,
so a spike of one step is visible. Pointing at a curve reads it: exactly if it
has up to 512 points, which --steps can see to, and otherwise in groups of steps.

Several runs, or a folder of them, share their axes, below a table of the
settings that differ. A run that cannot be read is named on the page, and the
exit code is then 1. The page loads nothing from elsewhere.

JSON keys: file; curves, how many were drawn; and the page's warnings.`,
		Example: "  cairn report runs/lm --out lm.html\n  cairn report runs/lm runs/lm-low-lr --steps 5000-\n  cairn report s3://bucket/lm > lm.html",
		Args:    cobra.MinimumNArgs(1),
	}
	out := withOutput(cmd)
	file := cmd.Flags().String("out", "", "the `FILE` to write (default: stdout if that is no terminal, else report.html)")
	steps, fleet := cmd.Flags().String("steps", "", "draw only the `STEPS` A-B, A- or -B"), new(inspect.Fleet)
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		fleet.Query.First, fleet.Query.Last, err = parseStepRange(*steps)
		return err
	}
	cmd.RunE = work(func(cmd *cobra.Command, paths []string) error {
		fleet.Paths = paths
		runs, fault := fleet.Overviews(cmd.Context())
		if len(runs) == 0 {
			return fault
		}
		page := func(w io.Writer) error { return report.Write(w, report.Page{Runs: runs, Fault: fault}) }
		if *file == "" {
			if !out.json && !isTerminal(cmd.OutOrStdout()) {
				return cmp.Or(page(cmd.OutOrStdout()), fault)
			}
			*file = "report.html"
		}
		if err := writeOut(*file, page); err != nil {
			return err
		}
		result := reported{File: *file}
		for _, run := range runs {
			result.Curves, result.Warnings = result.Curves+len(run.Curves), append(result.Warnings, run.Warnings...)
		}
		return cmp.Or(show(out, result, func(t *table, r reported) {
			for _, warning := range r.Warnings {
				t.row("warning: " + warning)
			}
			t.row("wrote " + r.File)
		}), fault)
	})
	return cmd
}
