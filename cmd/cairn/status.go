package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
)

// recentAttempts is how many attempts status lists, unless it is asked for all.
const recentAttempts = 5

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status RUN",
		Short: "Show whether a run is alive, how far it is, and where its time went",
		Long: `Show whether a run is alive, finished or dead; its step and rate; its last
checkpoint and the work that a crash would lose; the orders that it was given; and
its goodput, the share of its time that went to steps which still count.

The exit code is 0 in every state.`,
		Example: "  cairn status runs/lm\n  cairn status s3://bucket/lm --json | jq -r .state",
		Args:    cobra.ExactArgs(1),
	}
	out := withOutput(cmd)
	all := cmd.Flags().Bool("all", false, fmt.Sprintf("list all attempts, not only the last %d", recentAttempts))
	cmd.RunE = workOnRun(func(cmd *cobra.Command, run *inspect.Run) error {
		status, err := run.Status(cmd.Context())
		if err != nil {
			return err
		}
		return show(out, status, func(t *table, s *inspect.Status) { printStatus(t, s, *all) })
	})
	return cmd
}

func printStatus(t *table, s *inspect.Status, all bool) {
	for _, fact := range s.Facts() {
		t.row(fact.Name, fact.Text)
	}
	for _, share := range s.Times.Shares() {
		t.row("", fmt.Sprintf("%5.1f%%  %7v  %s", 100*share.Fraction, share.Time, share.Cause))
	}
	attempts := s.Attempts
	if len(attempts) == 0 {
		return
	}
	t.row()
	if earlier := len(attempts) - recentAttempts; earlier > 0 && !all {
		attempts = attempts[earlier:]
		t.row(fmt.Sprintf("the last %d of %d attempts:", recentAttempts, len(s.Attempts)))
	}
	t.row("ATTEMPT", "STARTED", "LASTED", "FROM", "TO", "LOST", "OUTCOME")
	for _, a := range attempts {
		t.row(fmt.Sprint(a.Number), clock(a.Started), a.Length().String(), fmt.Sprint(a.From), fmt.Sprint(a.Step), fmt.Sprint(a.RolledBack+a.Repeated), a.Outcome)
	}
}
