package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/export"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/storage"
)

type exported struct {
	Step     int64    `json:"step"`
	Averaged []int64  `json:"averaged,omitempty"`
	Files    []string `json:"files"`
}

// floatTypes holds the spellings of --dtype.
var floatTypes = map[string]string{
	"bf16": "BF16", "bfloat16": "BF16",
	"f16": "F16", "fp16": "F16", "float16": "F16",
	"f32": "F32", "fp32": "F32", "float32": "F32",
	"f64": "F64", "fp64": "F64", "float64": "F64",
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export RUN --out DIR",
		Short: "Write a checkpoint's tensors in Hugging Face's layout",
		Long: `Write one item of a checkpoint as plain safetensors: as model.safetensors or, if
the item is large, as numbered files and model.safetensors.index.json. Shards
are merged, data is decompressed and checked, and 64 MiB are held in memory at a
time. The files of Run.Attach, such as config.json, are written beside them, and
a dtype in config.json is set to that of the weights. A model that is already in
DIR is never replaced.

--average N takes the mean of the newest N checkpoints, up to --step, or with
--best of the N best. Integers and attached files come from the newest or the
best of them. Means are computed in float64, and rounded once.

--dtype converts tensors of float64, float32, float16 and bfloat16, rounding to
the nearest. A value that would become infinite is an error.

JSON keys: step; averaged, the steps of a mean; and files, the names of what was
written in DIR.`,
		Example: `  cairn export runs/lm --out model
  cairn export runs/lm --best --dtype bf16 --out model
  cairn export s3://bucket/lm --step 1200 --average 3 --item ema --out model`,
		Args: cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	flags := cmd.Flags()
	var choice checkpointChoice
	var opts export.Options
	dir := flags.String("out", "", "the folder or URL `DIR` to write to")
	flags.Int64Var(&choice.step, "step", 0, "export the checkpoint of step `N` (default: the newest)")
	flags.BoolVar(&choice.best, "best", false, "export the checkpoint with the best score")
	average := flags.Int("average", 1, "export the mean of `N` checkpoints")
	dtype := flags.String("dtype", "", "convert floats to the `TYPE` bf16, f16, f32 or f64")
	flags.StringVar(&opts.Item, "item", "", "the `NAME` of the tracked tensors (default: \"model\", or the only ones)")
	limit := flags.String("max-shard-size", "5GB", "begin another file after this `SIZE`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		maxFileSize, err := humanize.ParseBytes(*limit)
		if err != nil {
			err = fmt.Errorf("--max-shard-size %q is not a size such as 500MB", *limit)
		}
		opts.MaxFileSize, opts.DType = int64(min(maxFileSize, math.MaxInt64)), floatTypes[strings.ToLower(*dtype)]
		if *dtype != "" && opts.DType == "" {
			err = fmt.Errorf("--dtype %q is none of bf16, f16, f32 and f64", *dtype)
		}
		return errors.Join(err, required("out", *dir), choice.check(cmd), atLeast("average", *average, 1))
	}
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		if choice.isNewest() {
			if err := checkNotDiverged(cmd.Context(), run); err != nil {
				return err
			}
		}
		chosen, err := choice.open(cmd.Context(), run, *average)
		if err != nil {
			return err
		}
		folder, err := storage.Open(cmd.Context(), *dir)
		if err != nil {
			return err
		}
		result, bar := exported{Step: chosen[0].Step}, newProgress(cmd, "exporting", true)
		opts.Others, opts.Progress = chosen[1:], bar.set
		result.Files, err = export.Write(cmd.Context(), chosen[0], folder, opts)
		bar.end()
		if err != nil {
			return err
		}
		for i := 0; i < len(chosen) && len(chosen) > 1; i++ {
			result.Averaged = append(result.Averaged, chosen[i].Step)
		}
		slices.Sort(result.Averaged)
		return show(out, result, func(t *table, e exported) { printExport(t, e, *dir) })
	})
	return cmd
}

func printExport(t *table, e exported, dir string) {
	what := fmt.Sprint("step ", e.Step)
	if len(e.Averaged) > 0 {
		what = fmt.Sprint("the mean of the steps ", e.Averaged)
	}
	for _, name := range e.Files {
		if strings.HasPrefix(name, "model") && strings.Contains(name, ".safetensors") {
			t.row(fmt.Sprintf("wrote %s to %s/%s", what, dir, name))
		} else {
			t.row(fmt.Sprintf("wrote %s/%s", dir, name))
		}
	}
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
