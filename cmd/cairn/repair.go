package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/repair"
	"github.com/cairn/cairn/iterstate"
)

const repeatsFromCheckpoint = "the ranks may be at different steps, so all resume from the last checkpoint"

// asRepair makes cmd lock the run in its argument, apply a repair, and print the result.
func asRepair[T any](cmd *cobra.Command, apply func(context.Context, *repair.Run) (T, error), text func(*table, T)) {
	out := withOutput(cmd)
	cmd.Args = cobra.ExactArgs(1)
	cmd.Long += "\n\nA repair is stored in the run for the next attempt, and 'cairn status' shows it.\nIt starts nothing, and a live run is refused."
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		run, err := repair.Open(cmd.Context(), args[0], func(text string) { cmd.PrintErrln("cairn:", text) })
		if err != nil {
			return err
		}
		result, err := apply(cmd.Context(), run)
		if err = errors.Join(err, run.Close()); err != nil {
			return err
		}
		return show(out, result, text)
	})
}

func rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback RUN (--step N | --undo)",
		Short: "Make a run resume from an earlier checkpoint",
		Long: `Make the next attempt resume from an earlier checkpoint, which is verified
first. The later checkpoints are abandoned but not deleted, so --undo can return
to them until 'cairn prune --abandoned'. An undo is a rollback too, and can be
undone. A run with an output cannot undo after another attempt, which cuts the
output's files back.

Under FromCursor, the next attempt resumes from the checkpoint, not the cursor.

JSON keys: step, and abandoned, the names of the later checkpoints.`,
		Example: "  cairn rollback runs/lm --step 1000\n  cairn rollback runs/lm --undo",
	}
	step := cmd.Flags().Int64("step", 0, "go back to the checkpoint of step `N`")
	undo := cmd.Flags().Bool("undo", false, "return to where the run was before its last rollback")
	cmd.MarkFlagsOneRequired("step", "undo")
	cmd.MarkFlagsMutuallyExclusive("step", "undo")
	cmd.PreRunE = func(*cobra.Command, []string) error { return atLeast("step", *step, 0) }
	asRepair(cmd, func(ctx context.Context, run *repair.Run) (repair.Rollback, error) {
		if *undo {
			return run.UndoRollback(ctx)
		}
		return run.RollBack(ctx, *step)
	}, func(t *table, r repair.Rollback) {
		t.row(fmt.Sprintf("the next attempt resumes after step %d", r.Step))
		for _, id := range r.Abandoned {
			t.row(fmt.Sprintf("step %d of attempt %d is abandoned, but not deleted", id.Step, id.Attempt))
		}
	})
	return cmd
}

type skipResult struct {
	*repair.Skipped
	Samples   []iterstate.Sample `json:"samples,omitempty"`
	Cancelled bool               `json:"cancelled,omitempty"`
	Withdrawn []string           `json:"withdrawn,omitempty"`
}

func skipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skip RUN (--steps A-B | --batches A-B | --sample ID | --cancel)",
		Short: "Leave out the samples of some steps, or one sample for good",
		Long: `Leave out the samples that some steps had, or would have had. The steps must lie
after the one from which the run resumes: if not, roll back first. The samples
that follow take over the step numbers. The skip is stored as positions, so it
leaves out the same samples after any crash, rollback or change of batch size.
If steps take a varying number of batches, use --batches.

With --sample, leave that sample out of every later epoch. Its batch is then
shorter, or padded, and no other sample moves. A packed row is filled with the
documents that follow.

JSON keys:
  asked                 the steps or batches, in words
  positions             their positions: from, and to, which is not included
  from_checkpoint       under FromCursor, all ranks go back to the checkpoint,
                        since some may have passed those positions
  samples               with --sample: the source and id of each
  cancelled, withdrawn  with --cancel: true, and the skips in words`,
		Example: "  cairn skip runs/lm --steps 1203\n  cairn skip runs/lm --sample web:4093\n  cairn rollback runs/lm --step 1000 && cairn skip runs/lm --steps 1180-1240",
	}
	steps := cmd.Flags().String("steps", "", "leave out step `A`, or the steps A-B with both ends")
	batches := cmd.Flags().String("batches", "", "leave out the batches `A-B`, as 'cairn dump --batches' numbers them")
	var samples sampleList
	cmd.Flags().Var(&samples, "sample", "leave the sample with this `ID`, as 'cairn dump --batches' prints it, out of every epoch")
	cancel := cmd.Flags().Bool("cancel", false, "withdraw the skips that no attempt has seen")
	cmd.MarkFlagsOneRequired("steps", "batches", "sample", "cancel")
	cmd.MarkFlagsMutuallyExclusive("steps", "batches", "sample", "cancel")
	var span repair.Span
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := cmd.ValidateFlagGroups(); err != nil || *cancel || samples != nil {
			return err
		}
		span, err = parseSpan(*steps+*batches, *batches != "")
		return err
	}
	asRepair(cmd, func(ctx context.Context, run *repair.Run) (skipResult, error) {
		if *cancel {
			withdrawn, err := run.CancelSkips(ctx)
			return skipResult{Cancelled: true, Withdrawn: withdrawn}, err
		}
		if samples != nil {
			return skipResult{Samples: samples}, run.SkipSamples(ctx, samples)
		}
		skipped, err := run.Skip(ctx, span)
		return skipResult{Skipped: &skipped}, err
	}, printSkip)
	return cmd
}

func printSkip(t *table, r skipResult) {
	if r.Cancelled {
		t.row("no longer skipping " + strings.Join(r.Withdrawn, ", "))
		return
	}
	if r.Samples != nil {
		t.row(fmt.Sprintf("the run will leave %s out of every epoch", joinSamples(r.Samples, ", ")))
		return
	}
	p := r.Positions
	t.row(fmt.Sprintf("the run will leave out %s: the %d samples at positions %d to %d", r.Asked, p.To-p.From, p.From, p.To-1))
	if r.FromStore {
		t.row("the local tier may be past them, so the run resumes from the store's newest checkpoint")
	}
	if r.FromCheckpoint {
		t.row(repeatsFromCheckpoint)
	}
}

func parseSpan(text string, batches bool) (repair.Span, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, badFirst := strconv.ParseInt(from, 10, 64)
	last, badLast := strconv.ParseInt(to, 10, 64)
	if badFirst != nil || badLast != nil || first < 1 || last < first {
		return repair.Span{}, fmt.Errorf("%q is no range: give a number from 1 on, or two such as 101-120", text)
	}
	return repair.Span{First: first, Last: last, Batches: batches}, nil
}

type acceptResult struct {
	*repair.Acceptance
	Cancelled bool `json:"cancelled,omitempty"`
}

func acceptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "accept RUN [--from-start] [--new-split] [--cancel]",
		Short: "Let a run resume with changed data",
		Long: `Let a run resume although its data, its pipeline or a function in the pipeline
has changed. This applies once, to the data that the next attempt opens.

The run keeps its weights and its step, and reads the new data from the same
position. That position now holds another sample, so in this epoch some samples
may come twice and some not at all. Each part of a mix goes on where it was,
whatever its weight is now.

--from-start restarts a batch-size ramp too, and drops any skip still ahead.

JSON keys:
  step             that of the newest checkpoint
  from_start
  from_checkpoint  under FromCursor, all ranks go back to the checkpoint
  cancelled        with --cancel`,
		Example: "  cairn accept runs/lm\n  cairn accept runs/lm --from-start",
	}
	fromStart := cmd.Flags().Bool("from-start", false, "begin the new data at its first sample")
	newSplit := cmd.Flags().Bool("new-split", false, "let a validation split change, though it may then hold samples that were trained on")
	cancel := cmd.Flags().Bool("cancel", false, "withdraw the accept, if no attempt has used it")
	cmd.MarkFlagsMutuallyExclusive("from-start", "cancel")
	cmd.MarkFlagsMutuallyExclusive("new-split", "cancel")
	asRepair(cmd, func(ctx context.Context, run *repair.Run) (acceptResult, error) {
		if *cancel {
			return acceptResult{Cancelled: true}, run.CancelAccept(ctx)
		}
		a, err := run.Accept(ctx, *fromStart, *newSplit)
		return acceptResult{Acceptance: &a}, err
	}, printAcceptance)
	return cmd
}

func printAcceptance(t *table, r acceptResult) {
	switch {
	case r.Cancelled:
		t.row("changed data is an error again")
	case r.FromStart:
		t.row("if the next attempt finds changed data, it reads that data from its start")
	default:
		t.row("if the next attempt finds changed data, it reads that data from the same position, and each part of a mix from where it was")
	}
	if !r.Cancelled && r.FromCheckpoint {
		t.row(repeatsFromCheckpoint)
	}
}
