package main

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/copyrun"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/storage"
)

func copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy RUN DEST",
		Short: "Copy a run to another folder or store",
		Long: `Copy a run's checkpoints, records, metrics, output and logs to DEST, a folder or
a URL. Each file is checked as it is read, and read back once it is written. The
journal stays behind, so the copy resumes from its newest checkpoint.

Run the same command again to go on after a kill, or to add what the run has
saved since. DEST cannot be used until a copy has finished, and no checkpoint
there is ever deleted. DEST must be empty, or a copy that has not run by itself.

RUN may be live. If its job prunes checkpoints faster than they are copied, one
is pinned until it has arrived. Nothing else in RUN is changed.

What is damaged in RUN is left out, and the exit code is then 1.

JSON keys:
  step             that of the newest checkpoint in the copy
  copied, present  how many checkpoints were copied now, and were there already
  bytes            how much of their data was sent
  damaged, notes   what was left out for damage, and for other reasons`,
		Example: "  cairn copy runs/lm s3://bucket/lm\n  cairn copy s3://bucket/lm gs://bucket/lm",
		Args:    cobra.ExactArgs(2),
	}
	out := withOutput(cmd)
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		run, err := inspect.OpenRun(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		to, err := storage.Open(cmd.Context(), args[1])
		if err != nil {
			return err
		}
		bar := newProgress(cmd, "copying", true)
		result, err := copyrun.Copy(cmd.Context(), run, to, bar.set)
		bar.end()
		if err != nil {
			return err
		}
		err = show(out, result, func(t *table, r copyrun.Result) { printCopy(t, r, to.String()) })
		if err == nil && len(result.Damaged) > 0 {
			err = fmt.Errorf("%s is copied, but for what is damaged there", run)
		}
		return err
	})
	return cmd
}

func printCopy(t *table, r copyrun.Result, to string) {
	text := fmt.Sprintf("copied and verified %s (%s sent)", english.Plural(r.Copied, "checkpoint", ""), size(r.Bytes))
	if r.Present > 0 {
		text += fmt.Sprintf(", beside %d from an earlier copy", r.Present)
	}
	t.row(text)
	if r.Step != nil {
		t.row(fmt.Sprintf("%s resumes after step %d", to, *r.Step))
	}
	for _, why := range append(r.Damaged, r.Notes...) {
		t.row("left out: " + why)
	}
}
