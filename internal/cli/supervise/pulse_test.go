package supervise

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
)

func TestHowLongALaunchMayBeSilent(t *testing.T) {
	const hang, busy = 10 * time.Second, 100 * time.Second
	// The launch before had three ranks, and was killed in a save.
	before := progress{attempt: 1, cursors: cursors{
		0: {Attempt: 1, Step: 50, Busy: true}, 1: {Attempt: 1, Step: 50, Busy: true}, 2: {Attempt: 1, Step: 50, Busy: true},
	}}
	old, longAgo := before.cursors, time.Unix(1, 0)
	for name, c := range map[string]struct {
		now  cursors
		want time.Duration
	}{
		"in start-up":                 {old, busy},
		"with no cursor":              {nil, busy},
		"after a beat in start-up":    {cursors{0: {Attempt: 1, Step: 50, Beat: longAgo}}, busy},
		"after a repeated step":       {cursors{0: {Attempt: 2, Step: 41}, 1: {Attempt: 2, Step: 41}, 2: old[2]}, hang},
		"whatever the job's clock is": {cursors{0: {Attempt: 2, Step: 41, Time: longAgo}}, hang},
		"while one rank saves":        {cursors{0: {Attempt: 2, Step: 41}, 1: {Attempt: 2, Step: 41, Busy: true}}, busy},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPulse(rundir.Policy{HangTimeout: hang, BusyTimeout: busy}, before)
			for range 1000 {
				if p.take(c.now); p.overdue() {
					break
				}
			}
			testutil.Equal(t, p.silence, c.want)
		})
	}
}

func TestOneRankThatMovesIsEnough(t *testing.T) {
	p := newPulse(rundir.Policy{HangTimeout: 2 * time.Second}, progress{})
	for step := range int64(100) {
		p.take(cursors{0: {Attempt: 1, Step: 1}, 1: {Attempt: 1, Step: step}})
		testutil.Equal(t, p.overdue(), false)
	}
}
