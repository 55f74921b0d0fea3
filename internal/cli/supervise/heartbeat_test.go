package supervise

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
)

type cursors = inspect.Cursors

func TestHowLongAJobMayGoWithoutAHeartbeat(t *testing.T) {
	const hang, busy = 10 * time.Second, 100 * time.Second
	// The start before had three ranks, and was killed in a save.
	before := &inspect.Snapshot{Attempt: 1, Cursors: cursors{
		0: {Attempt: 1, Step: 50, Busy: true}, 1: {Attempt: 1, Step: 50, Busy: true}, 2: {Attempt: 1, Step: 50, Busy: true},
	}}
	old, longAgo := before.Cursors, time.Unix(1, 0)
	for name, c := range map[string]struct {
		now  cursors
		want time.Duration
	}{
		"in start-up":                   {old, busy},
		"with no cursor":                {nil, busy},
		"after a heartbeat in start-up": {cursors{0: {Attempt: 1, Step: 50, Beat: longAgo}}, busy},
		"after a repeated step":         {cursors{0: {Attempt: 2, Step: 41}, 1: {Attempt: 2, Step: 41}, 2: old[2]}, hang},
		"whatever the job's clock is":   {cursors{0: {Attempt: 2, Step: 41, Time: longAgo}}, hang},
		"while one rank saves":          {cursors{0: {Attempt: 2, Step: 41}, 1: {Attempt: 2, Step: 41, Busy: true}}, busy},
	} {
		t.Run(name, func(t *testing.T) {
			p := newWatchdog(rundir.Policy{HangTimeout: hang, BusyTimeout: busy}, before)
			for range 1000 {
				if p.poll(c.now); p.overdue() {
					break
				}
			}
			testutil.Equal(t, p.silence, c.want)
		})
	}
}

func TestOneRankThatMovesIsEnough(t *testing.T) {
	p := newWatchdog(rundir.Policy{HangTimeout: 2 * time.Second}, new(inspect.Snapshot))
	for step := range int64(100) {
		p.poll(cursors{0: {Attempt: 1, Step: 1}, 1: {Attempt: 1, Step: step}})
		testutil.Equal(t, p.overdue(), false)
	}
}
