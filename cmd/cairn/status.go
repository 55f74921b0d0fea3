package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
)

// These are how many attempts and ranks status lists, unless it is asked for all.
const (
	recentAttempts = 5
	shownRanks     = 16
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status RUN...",
		Short: "Show whether a run is alive, how far it is, and where its time went",
		Long: `Show a run's state, its step and rate, its newest metrics and checkpoint, the
work that a crash would lose, its repairs, the changes of its configuration, its
goodput and its attempts. The exit code is 0 in every state:

  alive      a job or a supervisor holds the run's lock; or, where the lock
             cannot be seen, the last heartbeat is less than 45s old
  finished   the run reached the end of its data or budget, or Run.Stop
  preempted  the job got a signal and saved (in JSON: state is "dead", and
             preempted is true)
  forked     no job has been started on this fork (in JSON: "dead")
  dead       the job was killed, failed, hung or could not start
  unknown    RUN is a checkpoint store alone, which records no heartbeats

Several runs, or a folder with runs up to three levels below it, give one table.
A run that cannot be read gets a row too, and the exit code is then 1. --watch
redraws every 2 seconds, with a small curve of the whole run, in which ! is a
value that is not finite.

A running job of several ranks also gets a line for each rank, which is a few
seconds old: its host and step, what it is doing, its trainer's last heartbeat,
and when its process was last seen. The straggler is the rank that the others
wait for, if one stands out.

A rollback is pending until the next attempt, an accept until an attempt has
used it, and a skip until a later attempt has saved.

Goodput is the share of the time that went to steps which still count. The rest
went to start-up, waiting for data, saving, evaluating, steps that were repeated
after a crash or rolled back, hangs, and down time between attempts.

JSON keys (a table has the one key runs, and each of those also run and error):
  time, state, reason  when the status was taken, and what it is
  step, step_ended     the last step done, and when
  max_steps, steps_per_second, remaining_seconds
  stalled_seconds      how long a live job has had no heartbeat, if that is
                       over a minute and over ten steps
  by_cursor            the run resumes from its cursor, not its checkpoint
  checkpoint           the newest, as in 'cairn ls'
  parts                how far each part of a mix is, as of that checkpoint
  at_risk              the steps and seconds that a crash would lose
  local_checkpoint     the newest, if it is only in the local tier
  at_risk_with_machine what the loss of a machine would then lose
  outage               since when the store has been failing, and how
  dead_ranks           the ranks that a live job has lost
  ranks                each rank's host, pid, step, activity, heartbeat, seen,
                       step_seconds and data_seconds
  straggler            its rank, and the reason
  replay               whether repeated steps logged the same values again
  goodput, seconds     a fraction, and the run's time by cause
  orders               the repairs: kind, text and pending
  cursors              the last step of each rank with a journal in the folder
  attempts             the world size, times, steps and outcome of each
  metrics              the newest step and value of each
  parent               of a fork: its run and id, and the step and attempt there
  config, build        the trainer's settings, and what the program was built from
  config_changes       each with its step, attempt, name, was and now
  warnings             damaged records, which were left out`,
		Example: "  cairn status runs/lm\n  cairn status runs --watch --name val/loss\n  cairn status s3://bucket/lm --json | jq -r .state",
		Args:    cobra.MinimumNArgs(1),
	}
	out := withOutput(cmd)
	all := cmd.Flags().Bool("all", false, fmt.Sprintf("list all attempts and ranks, not only %d and %d", recentAttempts, shownRanks))
	watching, fleet := cmd.Flags().Bool("watch", false, "redraw the terminal until Ctrl-C"), new(inspect.Fleet)
	cmd.Flags().StringArrayVar(&fleet.Query.Names, "name", nil, "the metric `NAME` or pattern to show in a table or with --watch (repeatable)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *watching && (out.json || !isTerminal(os.Stdout)) {
			return errors.New("--watch needs a terminal, and does not go with --json; a program can use cairn metrics --follow")
		}
		return nil
	}
	cmd.RunE = work(func(cmd *cobra.Command, paths []string) error {
		fleet.Paths = paths
		if *watching {
			return watch(cmd.Context(), os.Stdout, fleet)
		}
		members := fleet.Look(cmd.Context())
		switch err := fleetFault(fleet, members); {
		case !isOneRun(fleet, members):
			return cmp.Or(show(out, fleetStatus{members}, func(t *table, s fleetStatus) { fleetTable{members: s.Runs, query: fleet.Query}.print(t) }), err)
		case err != nil:
			return err
		}
		return show(out, members[0].Status, func(t *table, s *inspect.Status) { printStatus(t, s, *all) })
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
	printRanks(t, s, all)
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

// printRanks leaves out no rank that is dead or the straggler.
func printRanks(t *table, s *inspect.Status, all bool) {
	if len(s.Ranks) == 0 {
		return
	}
	t.row()
	t.row("RANK", "HOST", "STEP", "HEARTBEAT", "SEEN", "DOING")
	var hidden int
	for i, r := range s.Ranks {
		doing := r.Activity.Words()
		switch {
		case slices.Contains(s.DeadRanks, r.Rank):
			doing = "dead"
		case s.Straggler != nil && s.Straggler.Rank == r.Rank:
			doing += " (straggler)"
		case i >= shownRanks && !all:
			hidden++
			continue
		}
		t.row(fmt.Sprint(r.Rank), r.Host, fmt.Sprint(r.Step), fmt.Sprint(s.Ago(r.Heartbeat), " ago"), fmt.Sprint(s.Ago(r.Seen), " ago"), doing)
	}
	if hidden > 0 {
		t.row(fmt.Sprintf("and %d more, which --all lists", hidden))
	}
}
