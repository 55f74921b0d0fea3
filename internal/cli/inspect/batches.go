package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
)

// A BatchStatus says how far a batch got.
type BatchStatus string

// The statuses. The current batch is the first after the last step that was done. A
// step that takes several batches may also have had some that count as prefetched.
const (
	Consumed   BatchStatus = "consumed"
	Current    BatchStatus = "in hand"
	Prefetched BatchStatus = "prefetched"
)

// A Batch is one rank's part of a batch, as its journal has it.
type Batch struct {
	Rank    int `json:"rank"`
	Attempt int `json:"attempt"`
	// Number is the loader's count. Step equals it, or is 0 if steps take several batches.
	Number int64       `json:"batch"`
	Step   int64       `json:"step,omitempty"`
	Status BatchStatus `json:"status"`
	iterstate.Entry
}

// Samples returns, for each sample of the batch, the data sets' samples that it holds: just one,
// or all the documents of a packed row.
func (b Batch) Samples() [][]iterstate.Sample {
	all := make([][]iterstate.Sample, len(b.IDs))
	for _, m := range b.Members {
		all[m.Of] = append(all[m.Of], m.Sample)
	}
	for i, id := range b.IDs {
		own := iterstate.Sample{ID: id}
		if len(b.Sources) > 0 {
			own.Source = b.Sources[i]
		}
		if all[i] == nil {
			all[i] = []iterstate.Sample{own}
		}
	}
	return all
}

// Holds reports whether a sample is in the batch. An empty Source stands for any part of a mix.
func (b Batch) Holds(s iterstate.Sample) bool {
	return slices.ContainsFunc(slices.Concat(b.Samples()...), func(own iterstate.Sample) bool {
		return own.ID == s.ID && (s.Source == "" || s.Source == own.Source)
	})
}

// Journals are the ranks' journals that lie in a run's folder.
type Journals struct {
	Ranks []int
	// ByStep is set if each step has taken one batch, wherever the run has noted both counts.
	ByStep bool
	// Notes says what a reader must know to judge the batches. Batches adds to them.
	Notes []string

	run          *Run
	endedCleanly map[int]bool // the attempts that ended between two steps
}

// Journals finds the journal of a rank, or for AnyRank those of all.
func (r *Run) Journals(ctx context.Context, rank int) (*Journals, error) {
	if r.local == nil {
		return nil, ErrRemoteJournal
	}
	j := &Journals{Ranks: rundir.JournalRanks(r.path), ByStep: true, run: r, endedCleanly: make(map[int]bool)}
	switch {
	case len(j.Ranks) == 0:
		return nil, fmt.Errorf("%s has no journal", r.path)
	case slices.Contains(j.Ranks, rank):
		j.Ranks = []int{rank}
	case rank != AnyRank:
		return nil, fmt.Errorf("%s has no journal of rank %d, only of %v", r.path, rank, j.Ranks)
	}
	recs, err := r.readRecords(ctx, everyRecord)
	if err != nil {
		return nil, err
	}
	j.Notes = recs.warnings
	var world int
	for _, a := range recs.attempts {
		j.endedCleanly[a.Number], world = a.endedCleanly(), max(world, a.World)
		if a.progress != nil {
			j.checkByStep(a.progress.Step, a.progress.Batches)
		}
	}
	if rank == AnyRank && len(j.Ranks) < world {
		j.Notes = append(j.Notes, fmt.Sprintf("only %d of %d ranks have their journal in this folder", len(j.Ranks), world))
	}
	// A job that was killed early has noted its counts nowhere but in the journal.
	view, err := r.Journal(j.Ranks[0])
	if errors.Is(err, fs.ErrNotExist) {
		return j, nil
	}
	if err != nil {
		return nil, err
	}
	mark, state, err := view.Last()
	j.checkByStep(mark.Step, state.Step)
	return j, errors.Join(err, view.Close())
}

func (j *Journals) checkByStep(steps, batches int64) {
	if j.ByStep && steps != batches {
		j.ByStep = false
		j.Notes = append(j.Notes, fmt.Sprintf("the journal numbers batches, and in this run those are not steps: step %d ended with batch %d", steps, batches))
	}
}

// Batches yields the batches by rank, attempt and position. It holds one rank's
// journal in memory at a time. An error is its last element.
func (j *Journals) Batches() iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for _, rank := range j.Ranks {
			if !j.yieldRank(rank, yield) {
				return
			}
		}
	}
}

func (j *Journals) yieldRank(rank int, yield func(Batch, error) bool) bool {
	view, err := j.run.Journal(rank)
	if errors.Is(err, fs.ErrNotExist) { // It is being created.
		return true
	}
	if err != nil {
		yield(Batch{}, err)
		return false
	}
	defer view.Close()
	var previous Batch
	for entry, err := range view.Batches() {
		if err != nil {
			yield(Batch{}, err)
			return false
		}
		b := Batch{Entry: entry.Entry, Rank: rank, Attempt: entry.Attempt, Number: entry.State.Step, Status: Prefetched}
		if j.ByStep {
			b.Step = b.Number
		}
		if entry.Consumed {
			b.Status = Consumed
		} else if first := previous.Status == Consumed || previous.Attempt != b.Attempt; first && !j.endedCleanly[b.Attempt] {
			b.Status = Current
		}
		if previous.Attempt == 0 && b.Number > 1 {
			j.Notes = append(j.Notes, fmt.Sprintf("the journal of rank %d reaches back only to batch %d", rank, b.Number))
		}
		previous = b
		if !yield(b, nil) {
			return false
		}
	}
	return true
}
