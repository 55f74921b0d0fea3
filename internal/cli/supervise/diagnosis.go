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
func (st *start) diagnosis() string {
	var lines []string
	var blamed int64
	switch {
	case len(rundir.JobLocks(st.dir)) == 0:
		lines = append(lines, fmt.Sprintf("nothing has ever opened %s as its run, which the command must do", quote(st.dir)))
	case st.ranToEnd():
		lines = append(lines, "the run is complete and saved: the fault is in what the command does after it")
	case st.record.Attempt > 0:
		if st.after.End.Error != "" {
			lines = append(lines, "the run failed with: "+st.after.End.Error)
		}
		suspects := st.suspects()
		for _, rank := range suspects[:min(len(suspects), shownRanks)] {
			doing, step := st.doing(rank)
			lines, blamed = append(lines, fmt.Sprintf("rank %d %s", rank, doing)), cmp.Or(blamed, step)
		}
	}
	lines = append(lines, "read the output:     "+quote(st.path(rundir.LogName(st.record.Number))))
	if blamed > 0 {
		lines = append(lines,
			fmt.Sprintf("see the batches:     cairn dump %s --batches", quote(st.dir)),
			fmt.Sprintf("leave the step out:  cairn skip %s --steps %d", quote(st.dir), blamed))
	}
	return "  " + strings.Join(lines, "\n  ")
}

// doing says what a rank was doing at its end. It also returns the step whose samples
// may be to blame, or 0.
func (st *start) doing(rank int) (what string, step int64) {
	mark := st.after.Cursors[rank]
	stepped := mark.Attempt > st.before.Attempt
	step = st.stepOf(rank) + 1
	switch batch, err := st.currentBatch(rank); {
	case err != nil:
		return fmt.Sprint("has an unknown current batch: ", err), 0
	case st.journalFailed, st.journalFellBehind():
		return "has an unknown current batch: its journal had failed", 0
	case stepped && mark.Busy:
		return "was saving, or had left its loop", 0
	case batch != nil:
		return fmt.Sprintf("was in step %d, whose batch holds these samples: %s", step, samples(batch)), step
	case stepped, st.after.Progress != nil:
		return fmt.Sprintf("was waiting for the batch of step %d", step), step
	}
	return "was still starting", 0
}

// journalFellBehind reports whether the store knows of a later step than any cursor.
func (st *start) journalFellBehind() bool {
	return st.record.StepTime.IsZero() && st.record.Step > st.before.ResumeStep()
}

// currentBatch returns the first batch that the start recorded for a rank and did not
// consume, or nil.
func (st *start) currentBatch(rank int) (*journal.Batch, error) {
	view, err := journal.Inspect(rundir.JournalDir(st.dir, rank))
	if err != nil {
		return nil, err
	}
	defer view.Close()
	for batch, err := range view.Batches() {
		if err != nil {
			return nil, err
		}
		if batch.Attempt >= st.record.Attempt && !batch.Consumed {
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
