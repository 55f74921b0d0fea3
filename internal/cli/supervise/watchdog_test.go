package supervise

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/internal/testutil"
)

// at returns a rank that has done a step, unless that is 0.
func at(step int64, activity health.Activity) rankHealth {
	return rankHealth{Report: health.Report{Step: step, Stepped: step > 0, Activity: activity}}
}

func frozen(r rankHealth) rankHealth {
	r.Unheard = time.Hour
	return r
}

func jobOf(ranks ...rankHealth) jobHealth {
	for i := range ranks {
		ranks[i].Rank, ranks[i].World, ranks[i].Host = i, len(ranks), "host"
	}
	return jobHealth{Open: true, Ranks: ranks}
}

// silenceAllowed returns after how long a silence the watchdog ends a job, or 0 if not within a day.
func silenceAllowed(w *watchdog, job jobHealth) time.Duration {
	defer w.endStart(false, false)
	for job.Quiet = 0; job.Quiet < 24*time.Hour; job.Quiet += 10 * time.Second {
		if w.overdue(job) > 0 {
			return job.Quiet
		}
	}
	return 0
}

func TestHowLongAJobMayGoWithoutAHeartbeat(t *testing.T) {
	const hang, busy = 10 * time.Second, 100 * time.Second
	type limits struct{ Given, Automatic, Ignored time.Duration }
	step, long := limits{hang, leastHangTimeout, 0}, limits{busy, leastBusyTimeout, 0}
	closed := jobOf(at(5, health.Stepping))
	closed.Open = false
	for name, c := range map[string]struct {
		job  jobHealth
		want limits
	}{
		"before the run is open":            {jobHealth{}, limits{Given: busy}},
		"in the first step":                 {jobOf(at(0, health.Stepping)), limits{Given: busy}},
		"in a later step":                   {jobOf(at(5, health.Stepping)), step},
		"waiting for data":                  {jobOf(at(5, health.Loading), at(5, health.Stepping)), step},
		"in a save":                         {jobOf(at(5, health.Saving), at(5, health.Saving)), long},
		"while the others wait for a saver": {jobOf(at(5, health.Saving), at(5, health.Stepping)), long},
		"while a saver waits for a step":    {jobOf(at(5, health.Saving), at(4, health.Stepping)), step},
		"with a saver frozen":               {jobOf(at(5, health.Saving), frozen(at(5, health.Saving))), step},
		"when one rank's data has ended":    {jobOf(at(2, health.Ended), at(5, health.Saving)), long},
		"when one rank has left its loop":   {jobOf(at(4, health.Left), at(5, health.Stepping)), step},
		"when all have left it":             {jobOf(at(5, health.Left), at(5, health.Left)), limits{Given: busy}},
		"after the last step":               {jobOf(at(5, health.Ended)), limits{Given: busy}},
		"when the job has died in a script": {closed, limits{Given: busy}},
	} {
		t.Run(name, func(t *testing.T) {
			allowed := func(p rundir.Policy) time.Duration { return silenceAllowed(&watchdog{policy: p, doubt: 1}, c.job) }
			testutil.Equal(t, limits{
				allowed(rundir.Policy{HangTimeout: hang, BusyTimeout: busy}), allowed(DefaultPolicy), allowed(rundir.Policy{IgnoreHangs: true}),
			}, c.want)
		})
	}
}

func TestTheAutomaticLimitFollowsTheJob(t *testing.T) {
	w, stepping := &watchdog{doubt: 1}, jobOf(at(1, health.Stepping))
	survive := func(job jobHealth, pause time.Duration) {
		job.Quiet = pause
		testutil.Equal(t, w.overdue(job), 0)
		testutil.Equal(t, w.overdue(stepping), 0)
	}
	survive(jobOf(at(0, health.Starting)), time.Hour)
	survive(jobOf(at(0, health.Stepping)), 3*time.Minute)
	testutil.Equal(t, silenceAllowed(w, stepping), 15*time.Minute)
	testutil.Equal(t, silenceAllowed(w, jobOf(at(0, health.Starting))), 5*time.Hour)

	// What was taken for a hang turns out to be an evaluation of 20 minutes.
	w.endStart(true, true)
	testutil.Equal(t, silenceAllowed(w, stepping), time.Hour)
	survive(stepping, 20*time.Minute)
	w.endStart(false, true)
	testutil.Equal(t, silenceAllowed(w, stepping), 100*time.Minute)
}

func TestOneNodeThatMovesIsEnough(t *testing.T) {
	quiet := func(d time.Duration, ended bool) startReport {
		return startReport{Health: nodeHealth{Quiet: d}, Ended: ended}
	}
	testutil.Equal(t, healthOf([]startReport{quiet(time.Hour, false), quiet(time.Second, false), quiet(0, true)}).Quiet, time.Second)
}

func TestWhichRankIsStuck(t *testing.T) {
	far := at(4, health.Stepping)
	far.ByCursor = true
	unopened := jobOf(at(0, health.Starting), at(0, health.Starting), at(0, health.Starting))
	unopened.Ranks = unopened.Ranks[:2]
	for name, c := range map[string]struct {
		job  jobHealth
		want []int
	}{
		"alone":                    {jobOf(far), []int{0}},
		"all in an all-reduce":     {jobOf(at(5, health.Stepping), at(5, health.Stepping), at(5, health.Stepping)), nil},
		"one frozen in it":         {jobOf(at(4, health.Stepping), at(5, health.Stepping), frozen(at(5, health.Stepping))), []int{2}},
		"one a step behind":        {jobOf(at(5, health.Stepping), at(5, health.Stepping), at(4, health.Stepping)), []int{2}},
		"one without its batch":    {jobOf(at(5, health.Stepping), at(5, health.Loading)), []int{1}},
		"the others in Agree":      {jobOf(at(5, health.Agreeing), at(5, health.Stepping), at(5, health.Stepping)), []int{1, 2}},
		"one at the end of data":   {jobOf(at(2, health.Ended), at(5, health.Stepping)), []int{1}},
		"one known only by cursor": {jobOf(at(5, health.Stepping), far), nil},
		"one before Open":          {unopened, []int{2}},
	} {
		t.Run(name, func(t *testing.T) {
			testutil.Equal(t, explainHang(c.job, time.Minute, c.job.Ranks[0].World).stuck, c.want)
		})
	}
}
