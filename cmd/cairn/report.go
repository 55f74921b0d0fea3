package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/report"
	"github.com/cairn/cairn/storage"
)

type reported struct {
	File   string `json:"file"`
	Curves int    `json:"curves"`
	// Warnings are those on the page.
	Warnings []string `json:"warnings,omitempty"`
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report RUN",
		Short: "Draw a run on one HTML page",
		Long: `Write one HTML page with a run's status, a timeline of its attempts, checkpoints
and lost work, and the curves of its metrics. A curve shows means and extremes,
so a spike of one step is visible. A live run's curves may lag by 30 seconds.
The page loads nothing and has no script.

JSON keys: file; curves, how many were drawn; and the page's warnings.`,
		Example: "  cairn report runs/lm --out lm.html\n  cairn report s3://bucket/lm > lm.html",
		Args:    cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	file := cmd.Flags().String("out", "", "the `FILE` to write (default: stdout if that is no terminal, else report.html)")
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		overview, err := run.Overview(cmd.Context())
		if err != nil {
			return err
		}
		page := func(w io.Writer) error { return report.Write(w, overview) }
		if *file == "" {
			if !out.json && !isTerminal(cmd.OutOrStdout()) {
				return page(cmd.OutOrStdout())
			}
			*file = "report.html"
		}
		if err := storage.WriteFile(*file, page); err != nil {
			return err
		}
		return show(out, reported{*file, len(overview.Curves), overview.Warnings}, func(t *table, r reported) {
			for _, warning := range r.Warnings {
				t.row("warning: " + warning)
			}
			t.row("wrote " + r.File)
		})
	})
	return cmd
}
