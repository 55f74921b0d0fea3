package inspect

import (
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// breakOff does some steps of so many batches of two samples, and leaves in the next.
func breakOff(t *testing.T, dir string, steps, batchesEach int) {
	run, err := cairn.Open(t.Context(), dir, cairn.Options{SaveEvery: 2, Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer run.Close()
	run.Track("n", checkpoint.JSON(new(int)))
	data, err := loader.New(loader.Concat(count(4), count(100)), loader.Options{Batch: 2})
	testutil.Must(t, err)
	defer data.Close()
	loop, err := cairn.Start(t.Context(), run, data)
	testutil.Must(t, err)
	for i := range steps*batchesEach + 2 {
		_, err := loop.Next(t.Context())
		testutil.Must(t, err)
		if i < steps*batchesEach && (i+1)%batchesEach == 0 {
			testutil.Must(t, loop.Done(t.Context()))
		}
	}
}

type sighting struct {
	Attempt     int
	Batch, Step int64
	BatchStatus BatchStatus
}

func find(t *testing.T, dir string, s iterstate.Sample) (found []sighting, notes []string) {
	j, err := openRun(t, dir).Journals(t.Context(), AnyRank)
	testutil.Must(t, err)
	for b, err := range j.Batches() {
		if testutil.Must(t, err); b.Holds(s) {
			found = append(found, sighting{b.Attempt, b.Number, b.Step, b.Status})
		}
	}
	return found, j.Notes
}

func TestBatchesHaveTheirFates(t *testing.T) {
	dir := t.TempDir()
	breakOff(t, dir, 3, 1)
	breakOff(t, dir, 0, 1)
	got, notes := find(t, dir, iterstate.Sample{ID: 1})
	testutil.Equal(t, got, []sighting{{1, 1, 1, Consumed}, {1, 3, 3, Consumed}, {2, 3, 3, Current}})
	testutil.Equal(t, notes, nil)
	got, _ = find(t, dir, iterstate.Sample{Source: "1", ID: 3})
	testutil.Equal(t, got, []sighting{{1, 4, 4, Current}, {2, 4, 4, Prefetched}})
}

func TestBatchesAreNotPassedOffAsSteps(t *testing.T) {
	dir := t.TempDir()
	breakOff(t, dir, 2, 3)
	got, notes := find(t, dir, iterstate.Sample{Source: "1", ID: 8})
	testutil.Equal(t, got, []sighting{{1, 7, 0, Current}})
	testutil.WantText(t, notes[0], "step 2 ended with batch 6")
}
