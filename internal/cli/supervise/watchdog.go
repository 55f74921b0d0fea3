package supervise

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/internal/ranks/health"
)

// Without flags, a job may be silent for pauseFactor times its longest pause so far, and at least for these times.
const (
	leastHangTimeout = 2 * time.Minute
	leastBusyTimeout = 30 * time.Minute
	pauseFactor      = 5
	// doubtFactor lengthens those limits after each hang, until the job gets further. What looked
	// like a hang may be long work without heartbeats, such as a rare evaluation.
	doubtFactor = 4
	maxDoubt    = 256
)

// busyTimeout returns the limit for start-up and saves that the flags give, or 0.
func busyTimeout(p rundir.Policy) time.Duration {
	if p.BusyTimeout > 0 || p.HangTimeout == 0 {
		return p.BusyTimeout
	}
	return max(p.HangTimeout, leastBusyTimeout)
}

// A watchdog judges whether a job hangs. It learns the job's pauses over all starts.
type watchdog struct {
	policy  rundir.Policy
	longest rundir.Pauses
	doubt   int // a factor
	// trained is set once any start has done a step.
	trained bool
	// last is the job's health at the last look.
	last jobHealth
}

// jobHealth is that of all nodes whose processes are running.
type jobHealth nodeHealth

func healthOf(nodes []startReport) jobHealth {
	job := jobHealth{Quiet: -1}
	for _, n := range nodes {
		job.Ranks = append(job.Ranks, n.Health.Ranks...)
		if !n.Ended && (job.Quiet < 0 || n.Health.Quiet < job.Quiet) {
			job.Quiet = n.Health.Quiet
		}
		job.Open = job.Open || n.Health.Open
	}
	slices.SortFunc(job.Ranks, func(a, b rankHealth) int { return cmp.Compare(a.Rank, b.Rank) })
	return job
}

func (j jobHealth) any(is func(rankHealth) bool) bool { return slices.ContainsFunc(j.Ranks, is) }

func (j jobHealth) stepped() bool { return j.any(func(r rankHealth) bool { return r.Stepped }) }

// over reports whether the job will take no further step, though the command may have other work.
func (j jobHealth) over() bool {
	return len(j.Ranks) > 0 && (!j.Open || !j.any(func(r rankHealth) bool { return !r.Over() }))
}

func (j jobHealth) behind() []health.Report {
	reports := make([]health.Report, len(j.Ranks))
	for i, r := range j.Ranks {
		reports[i] = r.Report
	}
	return health.Behind(reports)
}

// busy reports whether the job waits for what may take longer than a step. Only the ranks that are
// furthest behind decide that: a rank that saves may merely be waiting for one that hangs in a step.
func (j jobHealth) busy() bool {
	behind := j.behind()
	return len(behind) == 0 || behind[0].Activity == health.Starting || behind[0].Activity == health.Saving
}

// overdue takes in the job's health. It returns the limit that the job's silence has reached, or 0.
func (w *watchdog) overdue(now jobHealth) time.Duration {
	if last := w.last; now.Quiet < last.Quiet && now.Quiet >= 0 && !last.over() {
		if last.busy() {
			w.longest.Busy = max(w.longest.Busy, last.Quiet)
		} else {
			w.longest.Step = max(w.longest.Step, last.Quiet)
		}
	}
	w.last, w.trained = now, w.trained || now.stepped()
	if limit := w.limit(now); limit > 0 && now.Quiet >= limit {
		return limit
	}
	return 0
}

// limit returns how long the job may now go without a heartbeat, or 0 for no limit.
func (w *watchdog) limit(now jobHealth) time.Duration {
	hang, busy := w.policy.HangTimeout, busyTimeout(w.policy)
	if now.over() {
		return busy
	}
	if hang == 0 && !w.policy.IgnoreHangs && w.trained {
		hang = time.Duration(w.doubt) * max(leastHangTimeout, pauseFactor*w.longest.Step)
		busy = cmp.Or(busy, max(hang, time.Duration(w.doubt)*max(leastBusyTimeout, pauseFactor*w.longest.Busy)))
	}
	frozen := hang > 0 && now.any(func(r rankHealth) bool { return r.Unheard >= hang })
	if !now.stepped() || now.busy() && !frozen {
		return busy
	}
	return hang
}

// endStart prepares the watchdog for the next start.
func (w *watchdog) endStart(hung, progressed bool) {
	w.last = jobHealth{}
	if progressed {
		w.doubt = 1
	}
	if hung {
		w.doubt = min(w.doubt*doubtFactor, maxDoubt)
	}
}

// A hang is what is known of one.
type hang struct {
	// stuck lists the ranks that hold up the others. It is empty if that cannot be told.
	stuck []int
	// why names them and says what they do, or says why they cannot be named.
	why string
}

// explainHang finds the stuck ranks of a job that has been silent for a limit. started is how
// many processes the nodes have started.
func explainHang(job jobHealth, limit time.Duration, started int) hang {
	world := max(len(job.Ranks), started)
	var unheard []int
	heard := make(map[int]bool)
	for _, r := range job.Ranks {
		world, heard[r.Rank] = max(world, r.World), !r.ByCursor
		if r.Unheard >= limit/2 {
			unheard = append(unheard, r.Rank)
		}
	}
	var missing []int
	for rank := range world {
		if !heard[rank] {
			missing = append(missing, rank)
		}
	}
	name := func(stuck []int, doing string) hang {
		return hang{stuck, ranks.Names(stuck, world) + hostsOf(job, stuck) + " " + doing}
	}
	behind := job.behind()
	switch {
	case world == 1:
		return hang{stuck: []int{0}}
	case len(unheard) > 0 && len(unheard) < world:
		return name(unheard, "is frozen or dead")
	case len(missing) > 0 && len(missing) < world && world == started && len(missing)+len(job.Ranks) == world:
		return name(missing, "has not opened the run")
	case len(missing) > 0:
		return hang{why: "cannot tell which rank is stuck, since not all report to a supervisor"}
	case len(behind) == world:
		return hang{why: fmt.Sprintf("cannot tell which rank is stuck, since all are %s", behind[0].Activity.Words())}
	}
	stuck := make([]int, len(behind))
	for i, r := range behind {
		stuck[i] = r.Rank
	}
	return name(stuck, fmt.Sprintf("is %s, behind the others", behind[0].Activity.Words()))
}

// hostsOf names the machines of a few ranks.
func hostsOf(job jobHealth, stuck []int) string {
	var hosts []string
	for _, r := range job.Ranks {
		if _, found := slices.BinarySearch(stuck, r.Rank); found && !slices.Contains(hosts, r.Host) && len(hosts) <= shownRanks {
			hosts = append(hosts, r.Host)
		}
	}
	if len(hosts) == 0 || len(hosts) > shownRanks {
		return ""
	}
	return " on " + strings.Join(hosts, ", ")
}
