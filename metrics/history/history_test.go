package history_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics/history"
	"github.com/cairn/cairn/storage"
)

const lastStep, saveEvery = 60, 10

// attempt logs its number in each step, so that a repeated step has another value. It leaves its loop
// in the step after until, without a save, and returns the step after which it began.
func attempt(t *testing.T, dir string, mode cairn.ResumeMode, number int, until int64, names ...string) (from int64) {
	run, err := cairn.Open(t.Context(), dir, cairn.Options{Resume: mode, SaveEvery: saveEvery, MaxSteps: lastStep, Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer run.Close()
	if mode == cairn.FromCheckpoint {
		run.Track("model", checkpoint.JSON(new(int)))
	}
	data, err := loader.New(loader.FromSlice(make([]int, 100)), loader.Options{})
	testutil.Must(t, err)
	defer data.Close()
	from = -1
	for batch, err := range cairn.Batches(t.Context(), run, data) {
		testutil.Must(t, err)
		if from < 0 {
			from = batch.Step - 1
		}
		if batch.Step > until {
			break
		}
		for _, name := range names {
			run.Log(name, float64(number))
		}
	}
	return from
}

func open(t *testing.T, dir string, q history.Query) *history.Reader {
	b, err := storage.Open(t.Context(), dir)
	testutil.Must(t, err)
	r, err := history.Open(t.Context(), b, q)
	testutil.Must(t, err)
	return r
}

// catchUp applies what is new to the entries that a reader has yielded.
func catchUp(t *testing.T, r *history.Reader, have []history.Entry) []history.Entry {
	for e, err := range r.Read(t.Context()) {
		testutil.Must(t, err)
		if e.Withdrawn {
			have = slices.DeleteFunc(have, func(old history.Entry) bool { return old.Step > e.Step })
		} else {
			have = append(have, e)
		}
	}
	return have
}

func TestAReaderKeepsUpThroughCrashes(t *testing.T) {
	for seed := range uint64(8) {
		rng, dir, mode := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), []cairn.ResumeMode{cairn.FromCheckpoint, cairn.FromCursor}[seed%2]
		var follower *history.Reader
		var want, followed []history.Entry
		for number, until := 1, int64(0); until < lastStep; number++ {
			until = min(int64(len(want))/saveEvery*saveEvery+rng.Int64N(25), lastStep)
			from := attempt(t, dir, mode, number, until, "loss")
			want = want[:from]
			for step := from + 1; step <= until; step++ {
				want = append(want, history.Entry{Step: step, Name: "loss", Value: float64(number)})
			}
			if follower == nil {
				follower = open(t, dir, history.Query{})
			}
			if rng.IntN(3) > 0 || until == lastStep { // It may sleep through attempts.
				followed = catchUp(t, follower, followed)
				testutil.Equal(t, slices.Concat(followed), slices.Concat(want))
				testutil.Equal(t, follower.Finished(), until == lastStep)
			}
		}
		testutil.Equal(t, catchUp(t, open(t, dir, history.Query{}), nil), want)
	}
}

func TestAQuerySelectsNamesAndSteps(t *testing.T) {
	dir := t.TempDir()
	attempt(t, dir, cairn.FromCheckpoint, 1, 25, "loss", "val/a", "top[1]")
	attempt(t, dir, cairn.FromCheckpoint, 2, lastStep, "loss", "val/a", "top[1]")
	got := catchUp(t, open(t, dir, history.Query{Names: []string{"v*"}, First: 20, Last: 21}), nil)
	testutil.Equal(t, got, []history.Entry{{Step: 20, Name: "val/a", Value: 1}, {Step: 21, Name: "val/a", Value: 2}})
	testutil.Equal(t, len(catchUp(t, open(t, dir, history.Query{Names: []string{"top[1]"}}), nil)), lastStep)
}

func TestFollowEndsWithItsContextOrTheRun(t *testing.T) {
	dir := t.TempDir()
	attempt(t, dir, cairn.FromCheckpoint, 1, 5, "loss")
	r := open(t, dir, history.Query{})
	ctx, cancel := context.WithCancel(t.Context())
	var last error
	for e, err := range r.Follow(ctx) {
		last = err
		if e.Step == 5 {
			cancel()
		}
	}
	cancel()
	testutil.WantIs(t, last, context.Canceled)

	attempt(t, dir, cairn.FromCheckpoint, 2, lastStep, "loss")
	var got []history.Entry
	for e, err := range r.Follow(t.Context()) {
		testutil.Must(t, err)
		got = append(got, e)
	}
	testutil.Equal(t, got[:2], []history.Entry{{Withdrawn: true}, {Step: 1, Name: "loss", Value: 2}})
	testutil.Equal(t, len(got), 1+lastStep)
}
