package repair

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
)

func TestSkipLeavesOutTheSamplesOfItsSteps(t *testing.T) {
	for name, c := range map[string]struct {
		first, last int64
		want        iterstate.Range
	}{
		"in the journal":     {5, 5, iterstate.Range{From: 8, To: 10}},
		"across its end":     {6, 9, iterstate.Range{From: 10, To: 18}},
		"beyond the journal": {20, 21, iterstate.Range{From: 38, To: 42}},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.crashAfter(5)
			got, err := j.skip(c.first, c.last)
			testutil.Must(t, err)
			testutil.Equal(t, got.Positions, c.want)

			j.batch = 10 // A skip names positions, so it holds at any batch size.
			want := slices.Concat(numbers(0, int(c.want.From)), numbers(int(c.want.To), 100))
			testutil.Equal(t, j.trainTo(8), want[:4*2+4*10])
		})
	}
}

func TestSkipCountsStepsAsTheLastAttemptDid(t *testing.T) {
	j := newJob(t)
	j.trainTo(2)
	_, err := j.skip(3, 3)
	testutil.Must(t, err)
	j.crashAfter(3) // Its step 3 has the samples 6 and 7.
	got, err := j.skip(3, 3)
	testutil.Must(t, err)
	testutil.Equal(t, got.Positions, iterstate.Range{From: 6, To: 8})
	testutil.Equal(t, j.trainTo(3), []int{0, 1, 2, 3, 8, 9})
}

func TestSkipRefusesAStepThatIsDone(t *testing.T) {
	for mode, done := range map[cairn.ResumeMode]int64{cairn.FromCheckpoint: 4, cairn.FromCursor: 5} {
		t.Run(mode.String(), func(t *testing.T) {
			j := newJob(t)
			j.resume = mode
			j.crashAfter(5)
			_, err := j.skip(done, done+1)
			testutil.WantError(t, err, fmt.Sprint("resumes after step ", done), "roll back first")
			_, err = j.skip(done+1, done+1)
			testutil.Must(t, err)
		})
	}
}

func TestPositionAfterCountsPastEarlierSkips(t *testing.T) {
	s := iterstate.State{Step: 10, Position: 40, Batching: "4", Skips: []iterstate.Range{{From: 44, To: 50}, {From: 48, To: 52}, {From: 60, To: 64}}}
	for batch, want := range map[int64]int64{10: 40, 11: 44, 12: 56, 13: 60, 14: 68} {
		got, err := positionAfter(s, batch)
		testutil.Must(t, err)
		testutil.Equal(t, [2]int64{batch, got}, [2]int64{batch, want})
	}
	_, err := positionAfter(s, math.MaxInt64)
	testutil.WantError(t, err, "no run gets to batch")
}

func TestStepsBecomeBatchesOnlyAtAFixedRatio(t *testing.T) {
	br := batchRecords{savedStep: 10, saved: iterstate.State{Step: 30}}
	got, err := br.batchesOf(Span{First: 11, Last: 12})
	testutil.Must(t, err)
	testutil.Equal(t, got, Span{First: 31, Last: 36, Batches: true})

	br.saved.Step++
	_, err = br.batchesOf(Span{First: 11, Last: 12})
	testutil.WantError(t, err, "--batches")
}

func TestASkippedSampleStaysOutOfEveryEpoch(t *testing.T) {
	j := newJob(t)
	j.size = 4
	j.trainTo(1)
	testutil.Must(t, j.skipSample(iterstate.Sample{ID: 2}))
	testutil.Equal(t, j.trainTo(6), []int{0, 1, 3, 0, 1, 3, 0, 1, 3})
}

func TestSkipRefusesASampleThatTheDataLacks(t *testing.T) {
	j := newJob(t)
	j.trainTo(1)
	testutil.WantError(t, j.skipSample(iterstate.Sample{ID: 100}), "only 100 samples")
	testutil.WantError(t, j.skipSample(iterstate.Sample{Source: "web", ID: 1}), "give the id alone")
}

func TestCancelWithdrawsOnlyTheSkipsThatNoAttemptHasSeen(t *testing.T) {
	j := newJob(t)
	j.trainTo(1)
	testutil.Must(t, j.skipSample(iterstate.Sample{ID: 7}))
	j.trainTo(2)
	_, err := j.skip(3, 3)
	testutil.Must(t, errors.Join(err, j.skipSample(iterstate.Sample{ID: 6})))

	cancelled, err := j.cancelSkips()
	testutil.Must(t, err)
	testutil.Equal(t, cancelled, []string{"step 3", "sample 6"})
	j.repair(func(r *Run) { testutil.Equal(t, len(r.repairs.SkippedSamples), 1) })
	_, err = j.cancelSkips()
	testutil.WantError(t, err, "no skip is waiting")
	testutil.Equal(t, j.trainTo(4), numbers(0, 7))
}
