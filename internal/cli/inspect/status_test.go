package inspect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

func TestEverySecondHasItsCause(t *testing.T) {
	f := forge(t, 10_000, "FromCheckpoint")
	// Each step takes 2 seconds. The first attempt hangs 50 steps past its checkpoint.
	put(f, rundir.StartName(1), rundir.Start{Number: 1, Attempt: 1, Started: f.at(0), Ended: f.at(400), Cause: rundir.Hung, Step: 150, StepTime: f.at(360)})
	f.attempt(1, 5)
	p := f.train(1, 0, 140, 20, 340)
	p.Waited, p.Saving, p.Evaluating = 25, 10, 5
	put(f, rundir.ProgressName(1), p)
	first := f.save(100, 1, 250)
	// The second is killed 10 steps past its checkpoint, which is then rolled back.
	f.attempt(2, 430, first)
	f.train(2, 100, 210, 440, 660)
	second := f.save(200, 2, 640)

	s := f.want(Dead, "attempt 2 did not record")
	testutil.Equal(t, s.riskText(), "10 steps since the checkpoint (20.0s), which the next attempt repeats")
	testutil.Equal(t, s.Times, Times{Training: 400, StartUp: 30, Waiting: 25, Saving: 10, Evaluating: 5, Repeated: 120, Hangs: 40, Down: 30})
	testutil.Equal(t, s.Goodput, 400.0/660)
	testutil.Equal(t, s.Attempts[0].Outcome, "hung")

	f.rollback(3, 700, second, first)
	s = f.want(Dead, "rolled back to step 100")
	testutil.Equal(t, []int64{s.Step, s.AtRisk.Steps}, []int64{100, 0})
	testutil.Equal(t, s.Repairs, []Repair{{"rollback", "from step 200 to step 100", true}})
	testutil.Equal(t, []Seconds{s.Times.Training, s.Times.RolledBack, s.Times.Repeated}, []Seconds{200, 200, 120})

	// Undoing the rollback brings its steps back.
	f.rollback(4, 710, first, second)
	f.attempt(5, 760, second)
	f.train(5, 200, 300, 770, 970)
	last := f.save(300, 5, 970)
	f.end(5, rundir.Finished, 300, 970)
	s = f.want(Finished, "attempt 5 finished")
	testutil.Equal(t, s.Times, Times{Training: 600, StartUp: 40, Waiting: 25, Saving: 10, Evaluating: 5, Repeated: 120, Hangs: 40, Down: 130})

	// A finished run that is taken up again was not down meanwhile.
	f.attempt(6, 5000, last)
	f.train(6, 300, 300, 5003, 5003)
	f.end(6, rundir.Finished, 300, 5004)
	testutil.Equal(t, statusOf(t, f.dir).Times.Total(), 974)
}

func TestAnAttemptEndsAtTheCursorThatTheNextFound(t *testing.T) {
	f := forge(t, 10_000, "FromCheckpoint")
	f.attempt(1, 0)
	f.train(1, 0, 0, 0, 0) // It was killed before its second record.
	base := f.save(50, 1, 5)
	f.attempt(2, 10, base)
	p := f.train(2, 50, 50, 10, 10)
	p.Found = rundir.LastStep{StepID: iterstate.StepID{Attempt: 1, Step: 80}, StepTime: f.at(8)}
	put(f, rundir.ProgressName(2), p)
	testutil.Equal(t, statusOf(t, f.dir).Times, Times{Training: 5, Repeated: 3, Down: 2})
}

func TestStepsCountUpToTheCursor(t *testing.T) {
	f := forge(t, 10_000, "FromCursor")
	f.attempt(1, 0)
	base := f.save(0, 1, 0)
	f.train(1, 0, 90, 0, 100)
	f.attempt(2, 100, base)
	f.train(2, 100, 150, 100, 150) // The first did 10 more steps than it had said.
	s := f.want(Dead, "attempt 2")
	testutil.Equal(t, []int64{s.Step, s.AtRisk.Steps, s.Attempts[0].Kept}, []int64{150, 0, 100})
	testutil.Equal(t, s.Goodput, 1)

	f.attempt(3, 150, base)
	f.train(3, 0, 30, 150, 180) // The journal was lost.
	testutil.Equal(t, statusOf(t, f.dir).Times, Times{Training: 30, Repeated: 150})

	put(f, rundir.RepairsName, rundir.Repairs{CursorsFrom: 4})
	testutil.Equal(t, statusOf(t, f.dir).AtRisk, Work{30, 30})
	f.rollback(4, 190, base, base)
	testutil.Equal(t, statusOf(t, f.dir).Times, Times{RolledBack: 30, Repeated: 150})
}

func TestLocksSayWhoIsAlive(t *testing.T) {
	f := forge(t, 0, "FromCheckpoint")
	supervisor := f.lock(rundir.SupervisorLock)
	f.want(Alive, "its supervisor")
	testutil.Must(t, supervisor.Close())
	put(f, rundir.StartName(1), rundir.Start{Number: 1, Started: f.at(-9), Ended: f.at(-8), Cause: rundir.Exited, Code: 3})
	f.want(Dead, "start 1 ended before it began an attempt: exited with code 3")

	// A restart that has the lock does not bring the attempt before it back to life.
	f.attempt(1, -5)
	f.train(1, 0, 10, -4, -1)
	job := f.lock(rundir.JobLock(0))
	s := f.want(Alive, "is not training yet")
	testutil.Equal(t, s.Attempts[0].Outcome, "killed")

	f.attempt(2, 600)
	f.want(Alive, "attempt 2 is running")
	testutil.Must(t, job.Close())
	f.want(Dead, "attempt 2 did not record")
}

func TestTheWaitForALostNodeIsDownTime(t *testing.T) {
	f := forge(t, 1000, "FromCheckpoint")
	put(f, rundir.StartName(1), rundir.Start{Number: 1, Attempt: 1, Started: f.at(0), Ended: f.at(30), Cause: rundir.LostNode})
	f.attempt(1, 0)
	f.train(1, 0, 10, 0, 10)
	f.attempt(2, 40)
	f.train(2, 0, 10, 40, 50)
	testutil.Equal(t, f.want(Dead, "attempt 2").Times, Times{Repeated: 20, Down: 30})
}

func TestAStartIsReportedAsItEnded(t *testing.T) {
	for reason, c := range map[string]struct {
		start rundir.Start
		end   rundir.Outcome
	}{
		"preempted, and not saved: killed by SIGKILL":                         {start: rundir.Start{Cause: rundir.Preemption, Unsaved: true, Signal: "SIGKILL"}},
		"preempted, and not saved: exited with code 1 on rank 2":              {start: rundir.Start{Cause: rundir.Preemption, Unsaved: true, Code: 1, Rank: 2}},
		"finished, but then its command failed: exited with code 3 on rank 1": {rundir.Start{Cause: rundir.Exited, Code: 3, Rank: 1}, rundir.Finished},
		"stopped, but then its command failed: hung":                          {rundir.Start{Cause: rundir.Hung}, rundir.Stopped},
	} {
		f := forge(t, 1000, "FromCheckpoint")
		c.start.Number, c.start.Attempt, c.start.Started, c.start.Ended = 1, 1, f.at(0), f.at(20)
		put(f, rundir.StartName(1), c.start)
		f.attempt(1, 1)
		f.train(1, 0, 10, 2, 10)
		if c.end != "" {
			f.end(1, c.end, 10, 11)
		}
		f.want(Dead, reason)
	}
}

func TestAPreemptedJobIsNotCalledDead(t *testing.T) {
	f := forge(t, 1000, "FromCheckpoint")
	f.attempt(1, 0)
	f.train(1, 0, 20, 0, 20)
	first, second := f.save(10, 1, 10), f.save(20, 1, 20)
	f.end(1, rundir.Preempted, 20, 20)
	testutil.Equal(t, f.want(Dead, "attempt 1 saved and ended").Label(), "preempted")

	f.rollback(2, 30, second, first)
	testutil.Equal(t, f.want(Dead, "rolled back to step 10").Label(), "preempted")

	put(f, rundir.StartName(1), rundir.Start{Number: 1, Started: f.at(40), Ended: f.at(41), Cause: rundir.Exited, Code: 3})
	testutil.Equal(t, f.want(Dead, "exited with code 3").Label(), "dead")
}

// A supervisor may be killed before it has noted an attempt, and the next job run without one.
func TestAStartIsNotGivenALaterJobsAttempt(t *testing.T) {
	f := forge(t, 10_000, "FromCheckpoint")
	put(f, rundir.StartName(1), rundir.Start{Number: 1, Started: f.at(0)})
	f.attempt(1, 5000)
	f.train(1, 0, 10, 5002, 5010)
	testutil.Equal(t, statusOf(t, f.dir).Times.StartUp, 2)

	f.lock(rundir.SupervisorLock)
	testutil.Equal(t, statusOf(t, f.dir).Times.StartUp, 5002)
}

func TestAJobElsewhereIsJudgedByItsHeartbeat(t *testing.T) {
	f := forge(t, 1000, "FromCheckpoint")
	holder := rundir.Holder{Program: "train", PID: 7, Host: "another node", Since: f.at(0)}
	testutil.Must(t, os.WriteFile(filepath.Join(f.dir, rundir.JobLock(0)), holder.Encode(), 0o666))
	f.attempt(1, 0)
	p := f.train(1, 0, 100, 0, 100)
	f.want(Dead, "its last heartbeat was 15m")

	// It still writes its record, but does no steps.
	p.Time = f.at(1000)
	put(f, rundir.ProgressName(1), p)
	s := f.want(Alive, "its lock cannot be seen from here")
	testutil.Equal(t, s.Stalled >= 900 && s.Times.Hangs == s.Stalled, true)
	testutil.Equal(t, int(s.Times.Training+0.5), 100)

	// So is one at a URL.
	remote := &Run{path: "remote", store: f.store}
	s, err := remote.Status(t.Context())
	testutil.Must(t, err)
	testutil.Equal(t, s.State, Alive)
}

func TestRepairsArePendingUntilApplied(t *testing.T) {
	f := forge(t, 1000, "FromCheckpoint")
	f.attempt(1, 0)
	base := f.save(100, 1, 10)
	repairs := rundir.Repairs{
		Skips:  []rundir.Skip{{After: 1, Asked: "steps 101-102", Positions: iterstate.Range{From: 800, To: 816}}},
		Accept: &rundir.Accept{After: 1, Step: 100, FromStart: true},
	}
	put(f, rundir.RepairsName, repairs)
	want := []Repair{{"skip", "steps 101-102 (positions 800 to 815)", true}, {"accept", "changed data after step 100, from its start", true}}
	testutil.Equal(t, statusOf(t, f.dir).Repairs, want)

	repairs.Accept.Pipeline, want[1].Pending = iterstate.Pipeline{"data"}, false
	put(f, rundir.RepairsName, repairs)
	f.attempt(2, 20, base)
	testutil.Equal(t, statusOf(t, f.dir).Repairs, want)

	f.save(110, 2, 30)
	want[0].Pending = false
	testutil.Equal(t, statusOf(t, f.dir).Repairs, want)
}

func TestDamagedRecordsAreFound(t *testing.T) {
	for _, name := range []string{rundir.RepairsName, rundir.StartName(1), rundir.ProgressName(1)} {
		f := forge(t, 1000, "FromCheckpoint")
		f.attempt(1, 0)
		f.train(1, 0, 10, 0, 10)
		put(f, rundir.RepairsName, rundir.Repairs{CursorsFrom: 1})
		put(f, rundir.StartName(1), rundir.Start{Number: 1, Attempt: 1})
		testutil.Edit(t, afero.NewOsFs(), filepath.Join(f.dir, name), testutil.FlipBit)

		report, err := openRun(t, f.dir).Verify(t.Context(), nil)
		testutil.Must(t, err)
		testutil.Equal(t, report.OK, false)
		testutil.WantText(t, report.Parts[0].Faults[0], name+": damaged")
		testutil.WantText(t, statusOf(t, f.dir).Warnings[0], name+": damaged")
	}
}

// saveAlone saves a state in a checkpoint store without a run.
func saveAlone(t testing.TB, opts checkpoint.Options, state checkpoint.State) (dir string) {
	dir = t.TempDir()
	b, err := storage.Dir(dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), b, opts)
	testutil.Must(t, err)
	testutil.Must(t, store.Save(t.Context(), 7, state))
	testutil.Must(t, store.Close())
	return dir
}

func TestAStoreAloneHasNoState(t *testing.T) {
	s := statusOf(t, saveAlone(t, checkpoint.Options{}, checkpoint.State{"n": checkpoint.JSON(new(int))}))
	testutil.Equal(t, s.State, Unknown)
	testutil.Equal(t, s.Step, 7)
}
