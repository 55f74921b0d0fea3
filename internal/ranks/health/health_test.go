package health_test

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/internal/testutil"
)

func TestAStepsTimeLeavesOutSavesAndVotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := health.NewTracker(0, 1, os.Getpid())
		for i, a := range []health.Activity{health.Saving, health.Loading, health.Stepping, health.Agreeing} {
			tracker.Enter(a)
			time.Sleep(time.Second << i)
		}
		tracker.EndStep(1)
		r := tracker.Report()
		testutil.Equal(t, []float64{r.StepSeconds, r.DataSeconds}, []float64{6, 2})
	})
}

func TestTheStraggler(t *testing.T) {
	now := time.Now()
	moving := func(step int64, seconds, data float64) health.Report {
		return health.Report{Step: step, Stepped: true, Activity: health.Stepping, StepSeconds: seconds, DataSeconds: data, Time: now, Heartbeat: now}
	}
	still := func(step int64) health.Report {
		r := moving(step, 1, 0)
		r.Heartbeat = now.Add(-time.Minute)
		return r
	}
	for name, c := range map[string]struct {
		ranks []health.Report
		want  *health.Straggler
	}{
		"reports of different moments": {[]health.Report{moving(90, 1, 0), moving(93, 1.1, 0.1)}, nil},
		"slow steps":                   {[]health.Report{moving(9, 1, 0), moving(9, 2, 0), moving(9, 1, 0)}, &health.Straggler{Rank: 1, Reason: "it takes 2s for a step, and the others 1s"}},
		"slow data, and an all-reduce": {[]health.Report{moving(9, 2, 1), moving(9, 2, 0)}, &health.Straggler{Rank: 0, Reason: "it waits 1s for data in each step, and the others 0s"}},
		"a stall":                      {[]health.Report{still(9), still(8)}, &health.Straggler{Rank: 1, Reason: "it is in a step, behind the others"}},
		"a stall in an all-reduce":     {[]health.Report{still(9), still(9)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			for i := range c.ranks {
				c.ranks[i].Rank = i
			}
			testutil.Equal(t, health.FindStraggler(c.ranks), c.want)
		})
	}
}

func TestASupervisorGetsTheLastReportOfItsOwnRun(t *testing.T) {
	run := t.TempDir()
	private, err := os.MkdirTemp("", "") //nolint:usetesting // The path of a socket must be short.
	testutil.Must(t, err)
	defer os.Remove(private)
	listener, err := health.Listen(private, run)
	testutil.Must(t, err)
	name, value, _ := strings.Cut(listener.Environment(), "=")
	t.Setenv(name, value)

	tracker := health.NewTracker(1, 2, os.Getpid())
	stop := health.Send(run, tracker.Report)
	tracker.EndStep(7)
	stop()
	health.Send(t.TempDir(), health.NewTracker(0, 2, os.Getpid()).Report)()

	testutil.Must(t, listener.Close())
	reports := listener.Reports()
	testutil.Equal(t, len(reports), 1)
	testutil.Equal(t, reports[0].Step, 7)
}
