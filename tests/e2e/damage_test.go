package e2e_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

const stateFile = rundir.DataItem + ".r0.bin"

func saved(step int64, name string) string {
	return simDir + "/" + catalog.ID{Step: step, Attempt: 1}.Path(name)
}

// crashed returns a job that saved steps 10 and 20 and was left in step 27.
func crashed(t *testing.T, mode cairn.ResumeMode) (job, *testutil.Buffer) {
	j := newJob(simdisk.New(), cairn.Options{Resume: mode, SaveEvery: 10, MaxSteps: 30})
	j.breakingAt(27).want(t, 1, 27, errBreak)
	return j.logged()
}

func TestADamagedStateTakesTheWeightsBackWithIt(t *testing.T) {
	j, log := crashed(t, cairn.FromCheckpoint)
	testutil.Edit(t, j.disk, saved(20, stateFile), testutil.FlipBit)
	testutil.Equal(t, j.want(t, 11, 30, nil).weights, j.reference(t, 30))
	testutil.WantText(t, log.String(), saved(20, stateFile))
}

func TestKilledBetweenTheWeightsAndTheState(t *testing.T) {
	j, _ := crashed(t, cairn.FromCheckpoint)
	testutil.Must(t, j.disk.Remove(saved(20, catalog.ManifestName)))
	testutil.Must(t, j.disk.Remove(saved(20, stateFile)))
	testutil.Equal(t, j.want(t, 11, 30, nil).weights, j.reference(t, 30))
}

func TestWithoutAGoodCheckpointOnlyTheCursorCanGoOn(t *testing.T) {
	j, _ := crashed(t, cairn.FromCheckpoint)
	for _, step := range []int64{10, 20} {
		testutil.Edit(t, j.disk, saved(step, stateFile), testutil.FlipBit)
	}
	j.want(t, 1, 0, checkpoint.ErrDamaged)

	j, _ = crashed(t, cairn.FromCursor)
	for _, step := range []int64{0, 10, 20} {
		testutil.Edit(t, j.disk, saved(step, stateFile), testutil.FlipBit)
	}
	lost := j
	lost.disk = j.disk.Clone()
	j.want(t, 27, 30, nil)
	testutil.Edit(t, j.disk, simDir+"/"+catalog.ID{Step: 30, Attempt: 2}.Path(stateFile), testutil.FlipBit)
	j.wantNoStep(t)
	testutil.Must(t, lost.disk.RemoveAll(rundir.JournalDir(simDir, 0)))
	lost.want(t, 1, 0, checkpoint.ErrDamaged)
}

func TestWithoutItsJournalTheCursorFallsBackLoudly(t *testing.T) {
	dir := rundir.JournalDir(simDir, 0)
	for want, lose := range map[string]func(*simdisk.Disk){
		"the journal is lost": func(d *simdisk.Disk) { testutil.Must(t, d.RemoveAll(dir)) },
		"fails its checksums": func(d *simdisk.Disk) { testutil.Edit(t, d, dir+"/cursor", func([]byte) []byte { return nil }) },
		"repeated_steps=6": func(d *simdisk.Disk) {
			for name := range d.Files() {
				if strings.HasSuffix(name, ".log") {
					testutil.Edit(t, d, name, testutil.FlipBit)
				}
			}
		},
	} {
		j, log := crashed(t, cairn.FromCursor)
		lose(j.disk)
		j.want(t, 21, 30, nil)
		testutil.WantText(t, log.String(), want, "from the last checkpoint")
	}
}

func TestAFullJournalStopsOnlyTheCursor(t *testing.T) {
	for _, mode := range modes {
		j, log := newJob(simdisk.New(), cairn.Options{Resume: mode, MaxSteps: 30}).logged()
		j = j.at(5, func(*cairn.Run) error {
			j.disk.Intercept(func(op simdisk.Op) error {
				if op.Name == "write" && strings.Contains(op.Path, "/journal/") {
					return syscall.ENOSPC
				}
				return nil
			})
			return nil
		})
		if mode == cairn.FromCursor {
			j.want(t, 1, 5, storage.ErrFull)
			j.disk.Intercept(nil)
			j.hook = nil
			j.want(t, 5, 30, nil)
			continue
		}
		testutil.Equal(t, j.want(t, 1, 30, nil).weights, j.reference(t, 30))
		testutil.Equal(t, strings.Count(log.String(), "the journal has failed"), 1)
	}
}

func TestAReplayThatDiffersIsAnError(t *testing.T) {
	j := newJob(simdisk.New(), cairn.Options{SaveEvery: 10, MaxSteps: 30})
	base := j.src
	source := func(flaky int64) loader.Source[int64] {
		return loader.Map(base, func(s loader.Sample, id int64) (int64, error) {
			if s.Position == 50 {
				return flaky, nil
			}
			return id, nil
		}).Digest(func(id int64) uint64 { return uint64(id) })
	}
	j.src = source(1)
	j.breakingAt(17).want(t, 1, 17, errBreak)

	j.src, j.load = source(2), loader.Options{Batch: 5}
	res := j.want(t, 11, 12, journal.ErrDiverged)
	testutil.WantError(t, res.err, "position 50")

	j.src = source(1)
	j.want(t, 11, 30, nil)
}

func TestAStreamIsComparedWhileItsOrderIsTheSameInAnyWorld(t *testing.T) {
	m := newTeam(t, cairn.Options{SaveEvery: 1, Keep: checkpoint.KeepAll})
	m.load.UnevenEnds = true
	without := func(odd int64) loader.Source[int64] {
		return loader.From(numbers(300)).Filter(func(id int64) bool { return id%2 == 0 || id < 60 && id != odd })
	}
	m.src = without(-1)
	m.wantToEnd(1)
	testutil.Must(t, m.rollBack(1))
	m.opts.MaxSteps = 8
	m.wantToEnd(2)
	m.opts.MaxSteps = 0
	m.wantToEnd(1)

	testutil.Must(t, m.rollBack(1))
	m.src = without(21)
	m.want(1, journal.ErrDiverged)
}
