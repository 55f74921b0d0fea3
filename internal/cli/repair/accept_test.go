package repair

import (
	"errors"
	"fmt"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// changeData gives the job other samples, and another number of them.
func (j *job) changeData() { j.first, j.size = j.first+1000, j.size+1 }

func (j *job) wantChangeRefused() {
	j.t.Helper()
	_, err := j.attempt(10, false)
	testutil.WantError(j.t, err, "cairn accept")
}

func TestAcceptResumesWithChangedData(t *testing.T) {
	for fromStart, want := range map[bool][]int{false: {0, 1, 2, 3, 1004, 1005}, true: {0, 1, 2, 3, 1000, 1001}} {
		t.Run(fmt.Sprint("fromStart=", fromStart), func(t *testing.T) {
			j := newJob(t)
			j.trainTo(2)
			j.changeData()
			j.wantChangeRefused()
			got, err := j.accept(fromStart)
			testutil.Must(t, err)
			testutil.Equal(t, got, Acceptance{Step: 2, FromStart: fromStart})
			testutil.Equal(t, j.trainTo(3), want)

			testutil.WantError(t, j.cancelAccept(), "no accept is waiting")
			j.changeData()
			j.wantChangeRefused() // An accept applies once.
		})
	}
}

func TestACancelledAcceptHasNoEffect(t *testing.T) {
	j := newJob(t)
	j.trainTo(2)
	_, err := j.accept(false)
	testutil.Must(t, errors.Join(err, j.cancelAccept()))
	j.changeData()
	j.wantChangeRefused()
}

func TestAcceptRefusesARunWithoutACheckpoint(t *testing.T) {
	j := newJob(t)
	j.crashAfter(1)
	_, err := j.accept(false)
	testutil.WantError(t, err, "has no checkpoint")
}
