package supervise

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
)

// A diagnosis names at most this many ranks, and this many samples of each.
const (
	shownRanks   = 8
	shownSamples = 32
)

// diagnosis says which samples a failed job was working on, and what to do next.
func (o *outcome) diagnosis() string {
	var lines []string
	var blamed int64
	switch {
	case len(rundir.JobLocks(o.dir)) == 0:
		lines = append(lines, fmt.Sprintf("nothing has ever opened %s as its run, which the command must do", quote(o.dir)))
	case o.ranToEnd():
		lines = append(lines, "the run is complete and saved: the fault is in what the command does after it")
	case o.record.Attempt > 0:
		if o.after.End.Error != "" {
			lines = append(lines, "the run failed with: "+o.after.End.Error)
		}
		suspects := o.suspects()
		for _, rank := range suspects[:min(len(suspects), shownRanks)] {
			doing, step := o.doing(rank)
			lines, blamed = append(lines, fmt.Sprintf("rank %d %s", rank, doing)), cmp.Or(blamed, step)
		}
	}
	rank := min(max(o.record.Rank, 0), o.Place.Nodes*o.copies()-1)
	node := rank / o.copies()
	lines = append(lines, "read the output:     "+quote(o.path(rundir.LogName(node, o.record.Number))))
	if o.hang != nil {
		lines = append(lines, "read the stacks:     "+quote(o.path(rundir.StacksName(node, o.record.Number, rank))))
	}
	if blamed > 0 {
		lines = append(lines,
			fmt.Sprintf("see the batches:     cairn dump %s --batches", quote(o.dir)),
			fmt.Sprintf("leave the step out:  cairn skip %s --steps %d", quote(o.dir), blamed))
	}
	return "  " + strings.Join(lines, "\n  ")
}

// doing says what a rank was doing at its end. It also returns the step whose samples
// may be to blame, or 0.
func (o *outcome) doing(rank int) (what string, step int64) {
	mark := o.after.Cursors[rank]
	stepped := mark.Attempt > o.before.Attempt
	step = o.stepOf(rank) + 1
	switch batch, err := o.currentBatch(rank); {
	case err != nil:
		return fmt.Sprint("has an unknown current batch: ", err), 0
	case o.health(rank).JournalFailed, o.journalFellBehind():
		return "has an unknown current batch: its journal had failed", 0
	case stepped && mark.Busy:
		return "was saving, or had left its loop", 0
	case batch != nil:
		return fmt.Sprintf("was in step %d, whose batch holds these samples: %s", step, samples(batch)), step
	case stepped, o.after.Progress != nil:
		return fmt.Sprintf("was waiting for the batch of step %d", step), step
	}
	return "was still starting", 0
}

// journalFellBehind reports whether the store knows of a later step than any cursor.
func (o *outcome) journalFellBehind() bool {
	return o.record.StepTime.IsZero() && o.record.Step > o.before.ResumeStep()
}

// currentBatch returns the first batch that the start recorded for a rank and did not
// consume, or nil.
func (o *outcome) currentBatch(rank int) (*journal.Batch, error) {
	view, err := journal.Inspect(rundir.JournalDir(o.dir, rank))
	if err != nil {
		return nil, err
	}
	defer view.Close()
	for batch, err := range view.Batches() {
		if err != nil {
			return nil, err
		}
		if batch.Attempt >= o.record.Attempt && !batch.Consumed {
			return &batch, nil
		}
	}
	return nil, nil
}

func samples(b *journal.Batch) string {
	var names []string
	for i, id := range b.IDs[:min(len(b.IDs), shownSamples)] {
		name := strconv.FormatInt(id, 10)
		if len(b.Sources) > 0 && b.Sources[i] != "" {
			name = quote(b.Sources[i]) + ":" + name
		}
		names = append(names, name)
	}
	if more := len(b.IDs) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, " ")
}
