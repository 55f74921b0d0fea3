package main

import (
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/drill"
)

func drillCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drill [flags] -- COMMAND...",
		Short: "Prove that your own trainer resumes exactly",
		Long: `Run COMMAND for some steps: twice without a break, and once with two kills and
resumes. After each step, compare the tracked state, the logged values, the
batch and the output, bit for bit and on every rank. The verdict is one of:

  exact              all is equal
  non-deterministic  runs differ although neither was resumed, or a difference
                     does not come again
  untracked state    only resumed runs differ, twice from the same step

The exit code is 0 for exact, and 1 otherwise.

COMMAND needs no change. Whatever folder and store it gives to cairn.Open, it
gets a folder under TMPDIR instead, which needs room for two checkpoints. It is
killed before any code after its loop runs. What it does before and in its loop,
such as logging to a dashboard, it does in a drill too. Raise --steps to cover
an evaluation, the end of an epoch or a warm-up.

JSON keys:
  verdict       exact, nondeterministic or untracked_state
  steps, ranks  the size of each run
  resumed_at    the steps after which the killed run was resumed
  compared      the kind and name of all that was compared
  difference    the first: its step, rank and items, and at_start if the
                attempt had not done a step yet`,
		Example: `  cairn drill -- ./train
  cairn drill --steps 200 --ranks 4 --ignore 'time/*' -- ./train --out runs/lm`,
	}
	out, flags := withOutput(cmd), cmd.Flags()
	var opts drill.Options
	flags.Int64Var(&opts.Steps, "steps", 30, "train for `N` steps in each run")
	flags.IntVar(&opts.Ranks, "ranks", 0, "start `N` local ranks")
	flags.StringArrayVar(&opts.Ignore, "ignore", nil, "do not compare the metrics or items whose names match `PATTERN`, such as timings (repeatable)")
	flags.SetInterspersed(false)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give the command to run after --")
		}
		errs := []error{atLeast("steps", opts.Steps, drill.MinSteps)}
		if flags.Changed("ranks") {
			errs = append(errs, atLeast("ranks", opts.Ranks, 1))
		}
		return errors.Join(errs...)
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		guard, err := guardCommandLine()
		if err != nil {
			return err
		}
		opts.Command, opts.Guard = args, guard
		opts.Log = func(text string) { fmt.Fprintln(cmd.ErrOrStderr(), "drill:", text) }
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		result, err := drill.Run(ctx, opts)
		if err != nil {
			return err
		}
		if err := show(out, result, printDrill); err != nil || result.Verdict == drill.Exact {
			return err
		}
		return errors.New("the drill has failed")
	})
	return cmd
}

func printDrill(t *table, r *drill.Result) {
	d := r.Difference
	if d == nil {
		t.row(fmt.Sprintf("exact: resumed at %s %s, the trainer matches an unbroken run in all %d steps",
			english.PluralWord(len(r.ResumedAt), "step", ""), strings.ReplaceAll(strings.Trim(fmt.Sprint(r.ResumedAt), "[]"), " ", " and "), r.Steps))
		t.row("compared: " + itemsText(r.Compared))
		return
	}
	where := fmt.Sprint("step ", d.Step)
	if d.AtStart {
		where += ", as the attempt begins"
	}
	if r.Ranks > 1 {
		where += fmt.Sprint(", on rank ", d.Rank)
	}
	if r.Verdict == drill.Nondeterministic {
		t.row("non-deterministic: the trainer differs from itself, whether or not it is resumed")
	} else {
		t.row(fmt.Sprintf("untracked state: unbroken runs agree, but the one resumed at step %d differs", r.ResumedAt[len(r.ResumedAt)-1]))
	}
	t.row(fmt.Sprintf("first difference: %s: %s", where, itemsText(d.Items)))
	t.row(drillAdvice(r.Verdict, d))
}

func drillAdvice(verdict drill.Verdict, d *drill.Difference) string {
	switch first := d.Items[0].Kind; {
	case first == drill.Batch:
		return "a function of the pipeline keeps state or draws from a shared generator: use Sample.Rand"
	case verdict == drill.UntrackedState && d.AtStart:
		return "that item does not come back as it was saved, or the program changes it before its loop"
	case verdict == drill.UntrackedState:
		return "track all that a step changes and a later one reads: optimizer moments, generators, schedules, counters"
	case first == drill.Logged:
		return "if that value is meant to vary, as a timing does, pass its name to --ignore"
	}
	return "seed each generator, and look for what has no fixed order: sums over maps, goroutines, kernels, and encoders such as gob"
}

func itemsText(items []drill.Item) string {
	const shown = 8
	var names []string
	for _, item := range items[:min(len(items), shown)] {
		if item.Kind == drill.Tracked || item.Kind == drill.Logged {
			names = append(names, fmt.Sprintf("%s %q", item.Kind, item.Name))
		} else {
			names = append(names, "the "+item.Name)
		}
	}
	if len(items) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(items)-shown))
	}
	return strings.Join(names, ", ")
}
