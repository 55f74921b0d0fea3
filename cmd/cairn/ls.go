package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
)

type listing struct {
	Checkpoints []inspect.Listed `json:"checkpoints"`
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls RUN",
		Short: "List a run's checkpoints",
		Long: `List a run's checkpoints, oldest first. A checkpoint is abandoned once the run
has gone back to an earlier one, by a rollback or because of damage. ls reads no
tensor data: to check that, use 'cairn verify'.

A checkpoint that is only in the local tier is safe against a crash, but not
against the loss of a machine. The other commands cannot read it.

JSON keys: checkpoints, each with
  name, step, attempt, created, bytes, abandoned, pinned
  world         the world size that saved it
  score         the value by which the best checkpoints are kept
  best          it has the best score, and is what 'export --best' takes
  metrics       the last value of each metric
  metric_steps  the step in which each of those values was logged
  local         it is only in the local tier
  damage        what is wrong with its manifest or its metrics`,
		Example: "  cairn ls runs/lm",
		Args:    cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		checkpoints, err := run.List(cmd.Context())
		if err != nil {
			return err
		}
		return show(out, listing{checkpoints}, printListing)
	})
	return cmd
}

func printListing(t *table, l listing) {
	if len(l.Checkpoints) == 0 {
		t.row("no checkpoints yet")
		return
	}
	t.row("STEP", "ATTEMPT", "SAVED", "SIZE", "NOTES")
	for _, c := range l.Checkpoints {
		notes := metricTexts(c.Summary)
		if c.Damage != "" {
			notes = append(notes, "DAMAGED")
		}
		if c.Best {
			notes = append(notes, "best")
		}
		if c.Pinned {
			notes = append(notes, "pinned")
		}
		if c.Abandoned {
			notes = append(notes, "abandoned")
		}
		bytes := size(c.Bytes)
		if c.Local {
			bytes, notes = "-", append(notes, "only in the local tier: lost with a machine")
		}
		t.row(fmt.Sprint(c.Step), fmt.Sprint(c.Attempt), clock(c.Created), bytes, strings.Join(notes, " "))
	}
}

func clock(t time.Time) string {
	if t.IsZero() {
		return "?"
	}
	return t.Local().Format(time.DateTime)
}

func metricTexts(s inspect.Summary) (texts []string) {
	values := s.Values()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		texts = append(texts, name+"="+values[name].Text(s.Step))
	}
	return texts
}
