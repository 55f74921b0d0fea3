package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/export"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/storage"
)

type exported struct {
	Step  int64    `json:"step"`
	Files []string `json:"files"`
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export RUN --out DIR",
		Short: "Write a checkpoint's tensors in Hugging Face's layout",
		Long: `Write one item of a checkpoint as plain safetensors: as model.safetensors or, if
the item is large, as numbered files and model.safetensors.index.json. Shards
are merged, data is decompressed and checked, and 64 MiB are held in memory at a
time. A model that is already in DIR is never replaced.

JSON keys: step, and files, the names of what was written in DIR.`,
		Example: "  cairn export runs/lm --out model\n  cairn export s3://bucket/lm --step 1200 --item ema --out model",
		Args:    cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	flags := cmd.Flags()
	dir := flags.String("out", "", "the folder or URL `DIR` to write to")
	step := flags.Int64("step", 0, "export the checkpoint of step `N` (default: the newest)")
	item := flags.String("item", "", "the `NAME` of the tracked tensors (default: \"model\", or the only ones)")
	limit := flags.String("max-shard-size", "5GB", "begin another file after this `SIZE`")
	var maxFileSize uint64
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if maxFileSize, err = humanize.ParseBytes(*limit); err != nil {
			err = fmt.Errorf("--max-shard-size %q is not a size such as 500MB", *limit)
		}
		return errors.Join(err, required("out", *dir), atLeast("step", *step, 0))
	}
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		if !flags.Changed("step") {
			*step = inspect.AnyStep
			if err := checkNotDiverged(cmd.Context(), run); err != nil {
				return err
			}
		}
		c, err := run.Checkpoint(cmd.Context(), *step)
		if err != nil {
			return err
		}
		if c == nil {
			return fmt.Errorf("%s has no checkpoints yet", run)
		}
		folder, err := storage.Open(cmd.Context(), *dir)
		if err != nil {
			return err
		}
		bar := newProgress(cmd, "exporting", true)
		files, err := export.Write(cmd.Context(), c, folder, export.Options{Item: *item, MaxFileSize: int64(min(maxFileSize, math.MaxInt64)), Progress: bar.set})
		bar.end()
		if err != nil {
			return err
		}
		return show(out, exported{c.Step, files}, func(t *table, e exported) {
			for _, name := range e.Files {
				t.row(fmt.Sprintf("wrote step %d to %s/%s", e.Step, *dir, name))
			}
		})
	})
	return cmd
}

func checkNotDiverged(ctx context.Context, run *inspect.Run) error {
	found, err := catalog.Scan(ctx, run.Store())
	if err != nil {
		return err
	}
	d, err := catalog.FindDivergence(ctx, run.Store(), found.Lineage, func(_, _ string) bool { return false })
	if d != nil {
		return fmt.Errorf("%v: choose with --step", d)
	}
	return err
}
