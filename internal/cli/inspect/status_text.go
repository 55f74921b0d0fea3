package inspect

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
)

// These are how many metrics are facts, and how many of the last changes of the configuration.
const shownMetrics, shownChanges = 10, 10

// A Fact is a line of a status, in words.
type Fact struct{ Name, Text string }

// Label is the state as people are shown it.
func (s *Status) Label() string {
	if s.Preempted {
		return "preempted"
	}
	if s.State == Dead && s.Parent != nil && len(s.Attempts) == 0 {
		return "forked"
	}
	return string(s.State)
}

// Facts puts a status into words, apart from its Times and Attempts.
func (s *Status) Facts() []Fact {
	facts := []Fact{{"state", fmt.Sprintf("%s: %s", s.Label(), s.Reason)}, {"step", s.stepText()}}
	add := func(name, format string, args ...any) {
		facts = append(facts, Fact{name, fmt.Sprintf(format, args...)})
	}
	for i, name := range series.Names(s.Metrics) {
		if i == shownMetrics {
			add("metric", "and %d more, which --json lists", len(s.Metrics)-i)
			break
		}
		add("metric", "%s = %s", name, s.Metrics[name].Text(s.Step))
	}
	if s.Stalled > 0 {
		add("stalled", "no step and no heartbeat for %v", s.Stalled)
	}
	if len(s.DeadRanks) > 0 {
		add("dead", "%s: the others cannot save without it, so restart them all", ranks.Names(s.DeadRanks, s.world))
	}
	if o := s.Outage; o != nil {
		add("store", "failing for %v: %s", between(o.Since, s.Time), o.Error)
	}
	if r := s.Straggler; r != nil {
		add("straggler", "rank %d on %s: %s", r.Rank, s.Ranks[r.Rank].Host, r.Reason)
	}
	if len(s.Cursors) > 1 && len(s.Ranks) == 0 {
		add("ranks", "%s", s.ranksText())
	}
	add("checkpoint", "%s", s.checkpointText())
	if c := s.Local; c != nil {
		facts[len(facts)-1].Text += "; the loss of a machine goes back to there"
		add("local tier", "step %d, not promoted yet; safe against a crash", c.Step)
	}
	for _, p := range s.Parts {
		add("part", "%s: %s, by step %d", p.Source, PartText(p), s.Checkpoint.Step)
	}
	if s.State != Unknown {
		add("at risk", "%s", s.riskText())
	}
	if risk := s.AtRiskWithMachine; s.Local != nil {
		facts[len(facts)-1].Text += fmt.Sprintf("; with the loss of a machine, %s (%v)", english.Plural(int(risk.Steps), "step", ""), risk.Time)
	}
	if s.Replay != nil {
		add("repeated", "%s", replayText(s.Replay))
	}
	if p := s.Parent; p != nil {
		add("fork", "of %s, at step %d", p.Run, p.Step)
	}
	if earlier := len(s.Changes) - shownChanges; earlier > 0 {
		add("changed", "%s, which --json lists, and then:", english.Plural(earlier, "earlier setting", ""))
	}
	for _, c := range s.Changes[max(len(s.Changes)-shownChanges, 0):] {
		add("changed", "%v, after step %d", c.Change, c.Step)
	}
	for _, o := range s.Repairs {
		add("repair", "%v", o)
	}
	for _, w := range s.Warnings {
		add("warning", "%s", w)
	}
	if total := s.Times.Total(); total > 0 {
		add("data", "waited for %v, %.1f%% of the time", s.Times.Waiting, 100*s.Times.Waiting/total)
		if s.State == Alive {
			facts[len(facts)-1].Text += " (updated every 10s)"
		}
		add("goodput", "%.1f%% of %v", 100*s.Goodput, total)
	}
	return facts
}

func (s *Status) checkpointText() string {
	c := s.Checkpoint
	switch {
	case s.storeless && s.Outage.Saved >= 0:
		return fmt.Sprint("step ", s.Outage.Saved)
	case c == nil:
		return "none yet"
	case c.Created.IsZero():
		return fmt.Sprintf("step %d, damaged", c.Step)
	}
	return fmt.Sprintf("step %d, %s, saved %v ago", c.Step, humanize.IBytes(uint64(c.Bytes)), between(c.Created, s.Time))
}

func (s *Status) riskText() string {
	risk := s.AtRisk
	switch {
	case risk.Steps == 0 && s.ByCursor && s.State != Finished:
		return "only the current step, since the run resumes from its cursor"
	case risk.Steps == 0:
		return "nothing"
	}
	steps := english.Plural(int(risk.Steps), "step", "")
	if s.storeless {
		return steps
	}
	since := "checkpoint"
	if s.Local != nil {
		since = "local checkpoint"
	} else if s.Checkpoint == nil {
		since = "start"
	}
	text := fmt.Sprintf("%s since the %s (%v)", steps, since, risk.Time)
	if last(s.Attempts).Repeated > 0 {
		text += ", which the next attempt repeats"
	}
	return text
}

func replayText(r *rundir.Replay) string {
	text := fmt.Sprintf("steps %d to %d logged ", r.First, r.Last)
	if len(r.Differences) == 0 {
		return text + "the same values as the first time"
	}
	var each []string
	for _, d := range r.Differences {
		each = append(each, fmt.Sprintf("%s differs from step %d (%s, was %s)", d.Metric, d.Step, d.Now, d.Was))
	}
	return text + "other values than the first time: " + strings.Join(each, ", ") + "; cairn drill tells whether state is untracked"
}

func (s *Status) stepText() string {
	text := strconv.FormatInt(s.Step, 10)
	if s.MaxSteps > 0 {
		text += fmt.Sprint(" of ", s.MaxSteps)
	}
	if s.State == Alive && !s.StepTime.IsZero() {
		text += fmt.Sprintf(", done %v ago", between(s.StepTime, s.Time))
	}
	switch {
	case s.Rate >= 100:
		text += fmt.Sprintf(", at %.0f steps/s", s.Rate)
	case s.Rate >= 1:
		text += fmt.Sprintf(", at %.3g steps/s", s.Rate)
	case s.Rate > 0:
		text += fmt.Sprintf(", at %v a step", Seconds(1/s.Rate))
	}
	if s.Remaining > 0 {
		text += fmt.Sprintf(", about %v to go", s.Remaining)
	}
	return text
}

func (s *Status) ranksText() string {
	behind, ahead := s.Cursors[0], s.Cursors[0]
	for _, c := range s.Cursors {
		if c.Step < behind.Step {
			behind = c
		}
		if c.Step > ahead.Step {
			ahead = c
		}
	}
	if behind.Step == ahead.Step {
		return fmt.Sprintf("%d in this folder, all at step %d", len(s.Cursors), ahead.Step)
	}
	return fmt.Sprintf("%d in this folder, from step %d (rank %d) to step %d (rank %d)", len(s.Cursors), behind.Step, behind.Rank, ahead.Step, ahead.Rank)
}
