package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/cli/repair"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// repairRun opens the team's run, and returns the error of a repair.
func repairRun[T any](m team, give func(*repair.Run, context.Context) (T, error)) error {
	run, err := repair.Open(m.t.Context(), m.dir, testutil.Unheard)
	if err != nil {
		return err
	}
	_, err = give(run, m.t.Context())
	return errors.Join(err, run.Close())
}

func (m team) skip(first, last int64) error {
	return repairRun(m, func(r *repair.Run, ctx context.Context) (repair.Skipped, error) {
		return r.Skip(ctx, repair.Span{First: first, Last: last})
	})
}

func (m team) rollBack(step int64) error {
	return repairRun(m, func(r *repair.Run, ctx context.Context) (repair.Rollback, error) { return r.RollBack(ctx, step) })
}

func (m team) accept(fromStart bool) error {
	return repairRun(m, func(r *repair.Run, ctx context.Context) (repair.Acceptance, error) {
		return r.Accept(ctx, fromStart, false)
	})
}

// wantSamples launches the team until it breaks in a step, and checks the samples
// of the steps before: ranges from one up to another, in turn.
func (m team) wantSamples(world int, breakAt int64, bounds ...int64) {
	m.t.Helper()
	var want []int64
	for pair := range slices.Chunk(bounds, 2) {
		want = append(want, upTo(pair[1])[pair[0]:]...)
	}
	got, _ := m.breakingAt(slices.Repeat([]int64{breakAt}, world)...).want(world, errBreak)
	testutil.Equal(m.t, slices.Sorted(slices.Values(got)), want)
}

func TestASkipLeavesOutTheSameSamplesWhateverFollows(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 10})
	m.load = loader.Options{Batch: 4}
	m.wantSamples(1, 14, 0, 52)
	testutil.WantError(t, m.skip(10, 12), "resumes after step 10, so roll back first")
	testutil.Must(t, m.skip(12, 13))
	testutil.Must(t, m.skip(12, 13))
	for range 2 { // with no checkpoint in between
		m.wantSamples(2, 14, 40, 44, 52, 60)
	}
	// Step 13 is now another batch, and step 16 one that no launch has come to.
	testutil.Must(t, m.skip(13, 13))
	testutil.Must(t, m.skip(16, 16))
	m.load.Batch = 2
	m.wantSamples(1, 22, 40, 44, 52, 56, 60, 68, 72, 78)
	m.wantSamples(1, 23, 76, 80)
}

func TestASkipCountsStepsOfSeveralBatches(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2})
	var data *loader.Loader[[]int64]
	var firsts []int64
	j := newJob(nil, m.opts)
	j.dir, j.src, j.loaded = m.dir, m.src, func(l *loader.Loader[[]int64]) { data = l }
	more := 1
	j.hook = func(_ *cairn.Run, b loader.Batch[[]int64]) (err error) {
		for range more {
			_, err = data.Next(t.Context())
		}
		if firsts = append(firsts, b.Data[0]); b.Step == 6 {
			return errBreak
		}
		return err
	}
	j.want(t, 1, 6, errBreak)
	testutil.Must(t, m.skip(5, 5))
	firsts = nil
	j.want(t, 5, 6, errBreak)
	testutil.Equal(t, firsts, []int64{40, 48})
	more = 2
	j.want(t, 5, 6, errBreak)
	testutil.WantError(t, m.skip(6, 6), "do not all take the same number of batches", "--batches")
}

func TestARollbackHoldsAndCanBeUndone(t *testing.T) {
	for _, mode := range modes {
		m := newTeam(t, cairn.Options{Resume: mode, SaveEvery: 2, Keep: checkpoint.KeepAll})
		undo := func() error { return repairRun(m, (*repair.Run).UndoRollback) }
		m.wantSamples(1, 8, 0, 84)
		testutil.WantError(t, undo(), "never been rolled back")
		testutil.WantError(t, m.rollBack(3), "no checkpoint of step 3", "2 4 6]")
		testutil.Must(t, m.rollBack(2))
		m.wantSamples(1, 3)
		m.wantSamples(1, 5, 24, 48)
		testutil.Must(t, undo())
		m.wantSamples(1, 8, 72, 84)
		testutil.Must(t, undo())
		m.wantSamples(1, 6, 48, 60)
	}
}

func TestALiveRunCannotBeRepaired(t *testing.T) {
	testutil.Slow(t)
	m := newTeam(t, cairn.Options{MaxSteps: 1})
	m.step = func(*cairn.Run, loader.Batch[[]int64]) error { return m.accept(false) }
	testutil.WantError(t, m.launch(1)[0].err, "a live run cannot be repaired", "in use by")
}

func TestChangedDataIsAcceptedOnce(t *testing.T) {
	testutil.Slow(t)
	kinds := map[string]func(numbers) loader.Source[int64]{
		"indexed": func(n numbers) loader.Source[int64] { return loader.From(n) },
		"stream": func(n numbers) loader.Source[int64] {
			return loader.From(n).Filter(func(int64) bool { return true }).Repeat(loader.Forever)
		},
	}
	for name, source := range kinds {
		for _, mode := range modes {
			t.Run(name+mode.String(), func(t *testing.T) {
				t.Parallel()
				m := newTeam(t, cairn.Options{Resume: mode, SaveEvery: 4})
				m.load.Lanes = 1
				refused := func(n numbers) {
					t.Helper()
					m.src = source(n)
					testutil.WantError(t, m.launch(2)[1].err, "has changed", "cairn accept")
				}
				m.src = source(1000)
				m.wantSamples(2, 5, 0, 48)
				testutil.Must(t, m.skip(6, 6))
				refused(1001)
				testutil.Must(t, m.accept(false))
				m.wantSamples(2, 5)
				refused(1002)
				m.src = source(1001)
				m.wantSamples(2, 9, 48, 60, 72, 108)

				refused(1002)
				testutil.Must(t, m.accept(true))
				m.wantSamples(2, 9)
				m.wantSamples(2, 17, 0, 96)
				m.wantSamples(2, 18, 96, 108)
			})
		}
	}
}

func TestASkipGoesByNoAttemptThatWasAbandoned(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2, Keep: checkpoint.KeepAll})
	m.load = loader.Options{Batch: 4}
	m.wantSamples(1, 20, 0, 76)
	testutil.Must(t, m.rollBack(2))
	testutil.Must(t, m.skip(3, 5))
	m.opts.MaxSteps = 6
	m.want(1, nil)
	// Only the first attempt has come to step 8, when the steps had other samples.
	testutil.Must(t, m.skip(8, 8))
	m.opts.MaxSteps = 0
	m.wantSamples(1, 9, 36, 40, 44, 48)
}

func TestASkipFollowsItsStepsFromOneAttemptToTheNext(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2, Keep: checkpoint.KeepAll})
	m.load = loader.Options{Batch: 4}
	m.wantSamples(1, 5, 0, 16)
	m.load.Batch = 2
	m.wantSamples(1, 9, 16, 24)
	testutil.Must(t, m.rollBack(2))
	testutil.Must(t, m.skip(4, 6))
	m.wantSamples(1, 6, 8, 12, 20, 22)
}

func TestASkipWithoutAJournalCountsTheSkipsBeforeIt(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 10})
	m.load = loader.Options{Batch: 4}
	m.wantSamples(1, 12, 0, 44)
	testutil.Must(t, m.skip(12, 13))
	testutil.Must(t, m.skip(13, 14))
	m.wantSamples(1, 13, 40, 44, 56, 60)
	testutil.Must(t, os.RemoveAll(filepath.Join(m.dir, "journal")))
	testutil.Must(t, m.skip(13, 13))
	m.wantSamples(1, 14, 40, 44, 56, 60, 64, 68)
}

func TestDamagedRepairsAreAnErrorWithARemedy(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2})
	m.wantSamples(1, 3, 0, 24)
	testutil.Must(t, m.skip(3, 3))
	testutil.Edit(t, afero.NewOsFs(), filepath.Join(m.dir, "orders.json"), testutil.FlipBit)
	for _, err := range []error{m.launch(1)[0].err, m.skip(4, 4)} {
		testutil.WantError(t, err, "orders.json", "damaged", "remove it")
	}
}

func TestASkipBeginsWithTheFirstSampleOfItsStep(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2})
	wantSkip := func(step int64, want iterstate.Range) {
		t.Helper()
		testutil.Must(t, repairRun(m, func(r *repair.Run, ctx context.Context) (repair.Skipped, error) {
			s, err := r.Skip(ctx, repair.Span{First: step, Last: step})
			testutil.Equal(t, s.Positions, want)
			return s, err
		}))
	}
	m.wantSamples(2, 3, 0, 24)
	testutil.Must(t, m.accept(false))
	m.src = loader.From(numbers(1000))
	m.wantSamples(2, 3)
	wantSkip(3, iterstate.Range{From: 24, To: 36})
	m.wantSamples(2, 3)
	wantSkip(3, iterstate.Range{From: 36, To: 48})
	m.wantSamples(2, 4, 48, 60)
}

func TestASkipInAFiniteStreamHoldsOnlyInItsWorld(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(400)).Filter(func(id int64) bool { return id%2 == 0 || id < 40 })
	m.breakingAt(6).want(1, errBreak)
	testutil.Must(t, m.skip(6, 6))
	testutil.WantError(t, m.launch(2)[1].err, "step 6", "world size of 1")
	m.breakingAt(7).want(1, errBreak)
	m.want(2, nil)
}

func TestAnAcceptanceHoldsWhereverItsAttemptGoesOn(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2})
	m.wantSamples(1, 6, 0, 60)
	testutil.Must(t, m.accept(false))
	testutil.Must(t, m.rollBack(2))
	m.src = loader.From(numbers(1000))
	m.wantSamples(1, 4, 24, 36)
}

func TestASkipThatChangedDataMakesVoidIsWarnedOf(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2})
	m.wantSamples(1, 3, 0, 24)
	testutil.Must(t, m.accept(true))
	testutil.Must(t, m.skip(3, 3))
	m.src = loader.From(numbers(1000))
	m.wantSamples(1, 6, 0, 36)
	testutil.WantText(t, m.log.String(), "a skip of the old data", "step 3")
}

func TestAStopOnAnAbandonedLineDoesNotBind(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 2})
	m.wantSamples(1, 5, 0, 48)
	testutil.Must(t, m.rollBack(2))
	m.inLockstep(1, func(run *cairn.Run, step int64) {
		if step == 4 {
			run.Stop()
		}
	}).want(1, nil)
	testutil.Must(t, repairRun(m, (*repair.Run).UndoRollback))
	m.wantSamples(1, 6, 48, 60)
}

func TestASkipReachesTheStepsAfterRankZeroHasEnded(t *testing.T) {
	m := newTeam(t, cairn.Options{Resume: cairn.FromCursor})
	m.src = loader.From(numbers(120)).Filter(func(id int64) bool { return id%2 == 1 || id < 4 })
	unbroken := m
	unbroken.dir = t.TempDir()
	_, whole := unbroken.want(2, nil)
	m.breakingAt(0, 4).launchUntilOneFails(2)
	testutil.Must(t, m.skip(4, 4))
	_, rest := m.want(2, nil)
	testutil.Equal(t, rest[1].samples, whole[1].samples[24:])
}

func TestAnAcceptanceCoversNoLaterChangeOfAFile(t *testing.T) {
	dir := t.TempDir()
	for i := range 64 { // A fingerprint then takes only the start, the middle and the end of each.
		testutil.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".bin")), make([]byte, 32<<10), 0o666))
	}
	j := newJob(nil, cairn.Options{MaxSteps: 3})
	j.dir = t.TempDir()
	after := func(change string) job {
		if change != "" {
			testutil.Edit(t, afero.NewOsFs(), filepath.Join(dir, change), func(data []byte) []byte { data[6000]++; return data })
		}
		set, err := dataset.Tokens(dir, dataset.TokenOptions{SeqLen: 8})
		testutil.Must(t, err)
		t.Cleanup(func() { testutil.Must(t, set.Close()) })
		j.src = loader.Map(loader.From(set), func(s loader.Sample, _ []int32) (int64, error) { return s.ID, nil })
		return j
	}
	testutil.Must(t, after("").launch(t.Context()).err)
	j.opts.MaxSteps = 9
	testutil.WantError(t, after("1.bin").launch(t.Context()).err, "/1.bin has another content", "cairn accept")
	j.acceptChange(t, false)
	for range 2 {
		testutil.Equal(t, after("").breakingAt(5).launch(t.Context()).steps, []int64{4, 5})
	}
	testutil.WantError(t, after("2.bin").launch(t.Context()).err, "/2.bin has another content", "cairn accept")
}

func TestStepsAfterASkippedSampleAreNotComparedWithTheFirstTime(t *testing.T) {
	j, log := onRealDisk(t, cairn.Options{SaveEvery: 10, MaxSteps: 20}).logged()
	var skipped iterstate.Sample
	j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
		run.Log("samples", float64(len(b.Data)))
		if b.Step == 15 {
			skipped.ID = b.IDs[0]
		}
		return nil
	}
	j.want(t, 1, 20, nil)
	run, err := repair.Open(t.Context(), j.dir, testutil.Unheard)
	testutil.Must(t, err)
	_, err = run.RollBack(t.Context(), 10)
	testutil.Must(t, errors.Join(err, run.SkipSamples(t.Context(), []iterstate.Sample{skipped}), run.Close()))
	j.want(t, 11, 20, nil)
	testutil.Equal(t, log.String(), "")
}
