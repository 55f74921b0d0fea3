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

// diagnosis says which samples a failed launch had in hand, and what to do next.
func (l *launch) diagnosis() string {
	var lines []string
	var blamed int64
	switch {
	case len(l.jobLocks()) == 0:
		lines = append(lines, fmt.Sprintf("nothing has ever opened %s as its run, which the command must do", quote(l.dir)))
	case l.ranToEnd():
		lines = append(lines, "the run is complete and saved: the fault is in what the command does after it")
	case l.record.Attempt > 0:
		if l.after.end.Error != "" {
			lines = append(lines, "the run failed with: "+l.after.end.Error)
		}
		suspects := l.suspects()
		for _, rank := range suspects[:min(len(suspects), shownRanks)] {
			doing, step := l.doing(rank)
			lines, blamed = append(lines, fmt.Sprintf("rank %d %s", rank, doing)), cmp.Or(blamed, step)
		}
	}
	lines = append(lines, "read the output:     "+quote(l.path(rundir.LogName(l.record.Number))))
	if blamed > 0 {
		lines = append(lines,
			fmt.Sprintf("see the batches:     cairn dump %s --batches", quote(l.dir)),
			fmt.Sprintf("leave the step out:  cairn skip %s --steps %d", quote(l.dir), blamed))
	}
	return "  " + strings.Join(lines, "\n  ")
}

// doing says what a rank was doing at its end. step is the one whose samples may
// be to blame, or 0.
func (l *launch) doing(rank int) (what string, step int64) {
	mark := l.after.cursors[rank]
	stepped := mark.Attempt > l.before.attempt
	step = l.stepOf(rank) + 1
	switch batch, err := l.inHand(rank); {
	case err != nil:
		return fmt.Sprint("has an unknown current batch: ", err), 0
	case l.mute, l.journalFellBehind():
		return "has an unknown current batch: its journal had failed", 0
	case stepped && mark.Busy:
		return "was saving, or had left its loop", 0
	case batch != nil:
		return fmt.Sprintf("was in step %d, whose batch holds these samples: %s", step, samples(batch)), step
	case stepped, l.after.ready:
		return fmt.Sprintf("was waiting for the batch of step %d", step), step
	}
	return "was still starting", 0
}

// journalFellBehind reports whether the store knows of a later step than any cursor.
func (l *launch) journalFellBehind() bool {
	return l.record.StepTime.IsZero() && l.record.Step > l.before.base
}

// inHand returns the first batch that the launch recorded for a rank and did not
// consume, or nil.
func (l *launch) inHand(rank int) (*journal.Batch, error) {
	view, err := journal.Inspect(rundir.JournalDir(l.dir, rank))
	if err != nil {
		return nil, err
	}
	defer view.Close()
	for batch, err := range view.Batches() {
		if err != nil {
			return nil, err
		}
		if batch.Attempt >= l.record.Attempt && !batch.Consumed {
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
