package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/diff"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/settings"
)

// shownDifferences is how many lines each table of a diff has by default.
const shownDifferences = 20

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Show how two checkpoints differ",
		Long: `Compare the tensors, the values and the data position of two checkpoints. A and B
are each a run, for its newest checkpoint, or RUN@STEP, or RUN@best. How they
were sharded or compressed does not matter. The exit code is 1 if they differ.

For each tensor that differs, it shows how many elements do, the largest
difference of an element, and the relative difference: the Euclidean norm of
A - B over the larger of the two norms. The largest relative ones come first.

The last metrics and the configurations are compared too, but leave the exit
code alone, since timings and paths differ between any two runs.

JSON keys:
  equal, steps, tensors_compared
  tensors   each with item, name, a and b (its type and shape, if it is there);
            for equal shapes also elements, differing, largest, relative, and
            not_finite, the differing elements that those two leave out
  values, metrics, config   each with name, a and b, which is null if absent`,
		Example: "  cairn diff runs/lm runs/lm-fork\n  cairn diff runs/lm@1000 runs/lm@best --item model",
		Args:    cobra.ExactArgs(2),
	}
	out := withOutput(cmd)
	items := cmd.Flags().StringSlice("item", nil, "compare only the items with these `NAMES`")
	all := cmd.Flags().Bool("all", false, fmt.Sprintf("list all differences, not only %d of each kind", shownDifferences))
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		a, errA := openSide(cmd.Context(), args[0])
		b, errB := openSide(cmd.Context(), args[1])
		if err := cmp.Or(errA, errB); err != nil {
			return err
		}
		bar := newProgress(cmd, "comparing", false)
		result, err := diff.Compare(cmd.Context(), a, b, diff.Options{Items: *items, Progress: bar.set})
		bar.end()
		if err != nil {
			return err
		}
		if err := show(out, result, func(t *table, r *diff.Result) { printDiff(t, r, *all) }); err != nil || result.Equal {
			return err
		}
		return errors.New("the checkpoints differ")
	})
	return cmd
}

var atStep = regexp.MustCompile(`^(.+)@(best|\d+)$`)

// openSide opens RUN, RUN@STEP or RUN@best.
func openSide(ctx context.Context, name string) (diff.Side, error) {
	choice := checkpointChoice{step: inspect.AnyStep}
	if _, err := os.Stat(name); err != nil && atStep.MatchString(name) {
		parts := atStep.FindStringSubmatch(name)
		name, choice.best = parts[1], parts[2] == "best"
		if !choice.best {
			choice.step, _ = strconv.ParseInt(parts[2], 10, 64) // One that is too large is not found.
		}
	}
	run, err := inspect.OpenRun(ctx, name)
	if err != nil {
		return diff.Side{}, err
	}
	chosen, err := choice.open(ctx, run, 1)
	if err != nil {
		return diff.Side{}, err
	}
	return diff.Side{Checkpoint: chosen[0], Store: run.Store()}, nil
}

func printDiff(t *table, r *diff.Result, all bool) {
	steps := fmt.Sprintf("A (step %d) and B (step %d)", r.Steps[0], r.Steps[1])
	if r.Equal {
		t.row(fmt.Sprintf("%s have the same state, with %s", steps, english.Plural(r.Compared, "tensor", "")))
	} else {
		t.row(fmt.Sprintf("%s differ in %d of %s and in %s", steps, len(r.Tensors), english.Plural(r.Compared, "tensor", ""), english.Plural(len(r.Values), "value", "")))
	}
	tensors := slices.Clone(r.Tensors)
	slices.SortStableFunc(tensors, func(x, y diff.Tensor) int { return cmp.Compare(sortKey(y), sortKey(x)) })
	printSome(t, []string{"TENSOR", "DIFFERING", "LARGEST", "RELATIVE", "NOTES"}, tensors, all, tensorCells)
	printSome(t, []string{"VALUE", "A", "B"}, r.Values, all, valueCells)
	printSome(t, []string{"METRIC", "A", "B"}, r.Metrics, all, valueCells)
	printSome(t, []string{"CONFIG", "A", "B"}, r.Config, all, valueCells)
}

// sortKey puts what has no measure before all relative differences, which are at most 2.
func sortKey(t diff.Tensor) float64 {
	if t.Difference == nil || t.NotFinite > 0 {
		return 3
	}
	return t.Relative
}

func printSome[T any](t *table, header []string, rows []T, all bool, cells func(T) []string) {
	if len(rows) == 0 {
		return
	}
	t.row()
	t.row(header...)
	for i, row := range rows {
		if i == shownDifferences && !all {
			t.row(fmt.Sprintf("and %d more, which --all lists", len(rows)-i))
			return
		}
		t.row(cells(row)...)
	}
}

func tensorCells(t diff.Tensor) []string {
	var notes []string
	switch {
	case t.A == "":
		notes = append(notes, "only in B")
	case t.B == "":
		notes = append(notes, "only in A")
	case t.A != t.B:
		notes = append(notes, fmt.Sprintf("%s in A, %s in B", t.A, t.B))
	}
	name := t.Item + "/" + t.Name
	if t.Difference == nil {
		return []string{name, "-", "-", "-", notes[0]}
	}
	if t.NotFinite > 0 {
		notes = append(notes, fmt.Sprint(t.NotFinite, " not finite"))
	}
	return []string{name, fmt.Sprint(t.Differing, " of ", t.Elements), fmt.Sprintf("%.3g", t.Largest), fmt.Sprintf("%.3g", t.Relative), strings.Join(notes, "; ")}
}

func valueCells(v diff.Value) []string {
	return []string{v.Name, settings.Text(v.A), settings.Text(v.B)}
}
