package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
)

// valueWidth is how many characters of a JSON value fit among the other items.
const valueWidth = 200

func dumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump PATH",
		Short: "Show what a run, a checkpoint or a safetensors file holds",
		Long: `Show the tensors, values and iterator state of a checkpoint. PATH is a run,
whose newest checkpoint is shown, a checkpoint's folder, or a model: a
safetensors file, the index of a sharded model, or a folder with either.
Each may be a URL.

A JSON value is cut after 200 characters, and with --json it is left out above
1 MiB. --value prints a value of any length. --stats takes the min, max and mean
of the finite elements over all shards, but not for complex or 6-bit tensors.
A stream's state is shown lane by lane. Epochs and windows count from 0.

With --batches, --in-hand or --sample, show batches from the run's journal
instead, which needs the run's folder. The documents of a packed row are joined
by "+". A batch has one of these statuses:

  consumed    its step is done
  current     the first batch of the step that the attempt was in, or was about
              to begin ("in hand" in JSON)
  prefetched  it was loaded ahead

If a step takes several batches, the journal does not know the steps: the column
is BATCH instead of STEP, and --step is refused.

JSON keys:
  checkpoint  as in 'cairn ls'
  items       what is tracked: name, kind, rank, bytes, and tensors or value
  iterator    the position in the data, and the state of each lane
  cursor      the last step that the journal has recorded
  notes       what could not be shown, and why

JSON keys for the journal: notes, and batches, each with
  rank, attempt, batch, step, status
  start       the position at which the global batch begins
  positions, ids, sources  for each of this rank's samples
  state       the iterator's state after the batch`,
		Example: `  cairn dump runs/lm --step 1200 --stats
  cairn dump runs/lm --value schedule
  cairn dump runs/lm --in-hand
  cairn dump runs/lm --sample web:4093
  cairn dump runs/lm --batches --json
  cairn dump model.safetensors`,
		Args: cobra.ExactArgs(1),
	}
	out, flags := withOutput(cmd), cmd.Flags()
	var req inspect.Request
	var filter batchFilter
	flags.Int64Var(&req.Step, "step", 0, "show the checkpoint, or the batches, of step `N`")
	flags.IntVar(&req.Rank, "rank", 0, "show the values, or the batches, of rank `N` alone")
	flags.StringVar(&req.Item, "item", "", "show only what is tracked as `NAME`")
	flags.BoolVar(&req.Stats, "stats", false, "read the tensors, and show their min, max, mean, and counts of NaN and Inf")
	value := flags.String("value", "", "print the whole value that is tracked as `NAME`, and nothing else")
	batches := flags.Bool("batches", false, "show the journal's batches and their sample ids")
	flags.BoolVar(&filter.current, "in-hand", false, "show only the current batch of each attempt")
	flags.Var(&filter.samples, "sample", "show the batches that held a sample: its `ID`, or in a mix SOURCE:ID (repeatable)")
	for _, ofCheckpoint := range []string{"item", "stats"} {
		cmd.MarkFlagsMutuallyExclusive("value", ofCheckpoint)
	}
	for _, ofJournal := range []string{"batches", "in-hand", "sample"} {
		for _, ofCheckpoint := range []string{"item", "stats", "value"} {
			cmd.MarkFlagsMutuallyExclusive(ofJournal, ofCheckpoint)
		}
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		return errors.Join(atLeast("step", req.Step, 0), atLeast("rank", req.Rank, 0))
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		if !flags.Changed("step") {
			req.Step = inspect.AnyStep
		}
		if !flags.Changed("rank") {
			req.Rank = inspect.AnyRank
		}
		if *batches || filter.current || len(filter.samples) > 0 {
			filter.step = req.Step
			return dumpBatches(out, args[0], req.Rank, filter)
		}
		if *value != "" {
			req.Item = *value
			return inspect.CopyValue(cmd.Context(), args[0], req.Choice, out.value)
		}
		bar := newProgress(cmd, "reading", true)
		req.Progress = bar.set
		contents, err := inspect.Dump(cmd.Context(), args[0], req)
		bar.end()
		if err != nil {
			return err
		}
		return show(out, contents, printContents)
	})
	return cmd
}

// value prints a value as it is stored.
func (out *output) value(kind catalog.Kind, r io.Reader) error {
	w := out.cmd.OutOrStdout()
	if kind == catalog.JSON {
		return copyJSON(w, r)
	}
	if out.json || isTerminal(w) {
		return errors.New("the value is not JSON, but bytes: send it to a file or a pipe, without --json")
	}
	_, err := io.Copy(w, r)
	return err
}

func printContents(t *table, c *inspect.Contents) {
	if s := c.Checkpoint; s != nil {
		t.row(fmt.Sprintf("checkpoint of step %d, attempt %d: %s, saved %s", s.Step, s.Attempt, size(s.Bytes), clock(s.Created)))
		if len(s.Metrics) > 0 {
			t.row("metrics: " + strings.Join(metricTexts(*s), " "))
		}
	} else if len(c.Items) == 0 {
		t.row("no checkpoints yet")
	}
	for _, item := range c.Items {
		kind := string(item.Kind)
		if item.Rank != nil {
			kind += fmt.Sprint(", rank ", *item.Rank)
		}
		t.row(fmt.Sprintf("%s (%s): %s", item.Name, kind, valueText(item)))
		for _, tensor := range item.Tensors {
			var shards string
			if tensor.Pieces > 1 {
				shards = fmt.Sprintf("in %d shards", tensor.Pieces)
			}
			t.row(slices.Concat([]string{"  " + tensor.Name, tensor.DType, fmt.Sprint(tensor.Shape), size(tensor.Bytes)}, statsCells(tensor.Stats), []string{shards})...)
		}
	}
	if s := c.Iterator; s != nil {
		printState(t, s)
	}
	if m := c.Cursor; m != nil {
		t.row(fmt.Sprintf("cursor: step %d, position %d, attempt %d, done %s", m.Step, m.Position, m.Attempt, clock(m.Time)))
	}
	for _, note := range c.Notes {
		t.row(note)
	}
}

func valueText(item inspect.Item) string {
	if item.Kind != catalog.JSON {
		return size(item.Bytes)
	}
	rest := fmt.Sprintf("(%s; --value prints it all)", size(item.Bytes))
	var value bytes.Buffer
	if json.Compact(&value, item.Value) != nil {
		return rest
	}
	if start := fmt.Sprintf("%.*s", valueWidth, &value); len(start) < value.Len() {
		return start + "… " + rest
	}
	return value.String()
}

func statsCells(s *inspect.Stats) []string {
	if s == nil {
		return nil
	}
	mean := "-"
	if f, err := s.Mean.Float64(); err == nil {
		mean = fmt.Sprintf("%.6g", f)
	}
	return []string{"min " + cmp.Or(s.Min.String(), "-"), "max " + cmp.Or(s.Max.String(), "-"), "mean " + mean, fmt.Sprint("NaN ", s.NaN), fmt.Sprint("Inf ", s.Inf)}
}

func printState(t *table, s *inspect.Iterator) {
	t.row(fmt.Sprintf("iterator: %d batches, position %d", s.Step, s.Position))
	for _, stage := range s.Pipeline {
		t.row("  " + stage)
	}
	for _, pin := range s.Pins {
		t.row("  reads " + pin)
	}
	for _, p := range s.Parts {
		t.row("  part "+p.Source, inspect.PartText(p))
	}
	for _, lane := range s.Lanes {
		t.row(fmt.Sprintf("  lane %d of %d: has given %d samples", lane.Index, s.LaneCount, lane.Samples))
		for _, place := range lane.Stages {
			t.row("    "+place.Stage, place.At)
		}
		if len(lane.Stages) == 0 && len(lane.State) > 0 {
			t.row(fmt.Sprintf("    state %x", lane.State))
		}
	}
	for _, skip := range s.Skips {
		t.row(fmt.Sprintf("  will skip positions %d to %d", skip.From, skip.To-1))
	}
	for _, sample := range s.SkippedSamples {
		t.row(fmt.Sprintf("  skips sample %v in every epoch", sample))
	}
	if s.LeftOut > 0 {
		t.row(fmt.Sprintf("  has left out %d bad samples", s.LeftOut))
	}
}
