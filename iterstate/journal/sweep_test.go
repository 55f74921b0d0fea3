package journal_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
)

// progress is what a job has been promised.
type progress struct {
	begun    int64 // the last step whose Consume was called
	consumed int64 // the last whose Consume returned: it survives a kill
	synced   int64 // the last that survives a power cut
}

type job struct {
	t        *testing.T
	progress atomic.Pointer[progress]
}

func newJob(t *testing.T, p progress) *job {
	j := &job{t: t}
	j.progress.Store(&p)
	return j
}

func (j *job) now() progress { return *j.progress.Load() }

func (j *job) note(change func(*progress)) {
	p := j.now()
	change(&p)
	j.progress.Store(&p)
}

// attempt recovers the journal and takes some steps. The journal is so small
// that it changes its log, flushes, compacts and trims on the way. An attempt that
// syncs all its steps also prefetches, so that they share syncs of the log.
func (j *job) attempt(disk *simdisk.Disk, steps int64, syncAll bool) (err error) {
	jr, err := journal.Open("/run/j", journal.Options{FS: disk, MaxBytes: 12 << 10, SyncEveryStep: syncAll, Logger: testutil.Quiet})
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, jr.Close()); err == nil {
			j.note(func(p *progress) { p.synced = p.consumed })
		}
	}()
	from := last(j.t, jr)
	j.note(func(p *progress) { p.consumed, p.synced = from, from })
	recorded, ahead := from, int64(0)
	if syncAll {
		ahead = 2
	}
	for step := from + 1; step <= from+steps; step++ {
		for ; recorded < step+ahead; recorded++ {
			if err := jr.Record([]iterstate.Entry{batch(recorded + 1)}); err != nil {
				return err
			}
		}
		j.note(func(p *progress) { p.begun = step })
		if err := jr.Consume(batch(step).State, journal.ConsumeOptions{}); err != nil {
			return err
		}
		j.note(func(p *progress) { p.consumed = step })
		if !syncAll && step%7 == 0 {
			if err := jr.Sync(); err != nil {
				return err
			}
		}
		if syncAll || step%7 == 0 {
			j.note(func(p *progress) { p.synced = step })
		}
	}
	return nil
}

func (j *job) live(disk *simdisk.Disk) error {
	if err := j.attempt(disk, 16, false); err != nil {
		return err
	}
	// After this one, the last record is in a table only.
	if err := j.attempt(disk, 0, false); err != nil {
		return err
	}
	return j.attempt(disk, 5, true)
}

func wantResume(t *testing.T, disk *simdisk.Disk, lo, hi int64, when string) {
	t.Helper()
	j, err := journal.Open("/run/j", journal.Options{FS: disk, MaxBytes: 1 << 20, Logger: testutil.Quiet})
	if err != nil {
		t.Fatalf("%s: %v", when, err)
	}
	defer j.Close()
	step := last(t, j)
	if step < lo || step > hi {
		t.Fatalf("%s: resumed after step %d, want %d to %d", when, step, lo, hi)
	}
	testutil.Must(t, j.Record([]iterstate.Entry{batch(step + 1)}))
}

func TestKillAndPowerCutAtEveryOperation(t *testing.T) {
	if testing.Short() {
		t.Skip("it sweeps every disk operation")
	}
	t.Parallel()
	j, disk := newJob(t, progress{}), simdisk.New()
	moments := simdisk.Moments(disk, j.now, func() { testutil.Must(t, j.live(disk)) })
	t.Logf("%d moments", len(moments))
	for i, m := range moments {
		// The note is taken just before the copy, so one more step may have begun.
		wantResume(t, m.Disk.Clone(), m.Note.consumed, m.Note.begun+1, fmt.Sprint("killed before ", m.Before))
		for _, loss := range simdisk.Losses(uint64(i)) {
			wantResume(t, m.Disk.PowerCut(loss), m.Note.synced, m.Note.begun+1, fmt.Sprintf("cut before %v with %+v", m.Before, loss))
		}
	}
}

func TestPowerCutWhileRecoveringFromAKill(t *testing.T) {
	if testing.Short() {
		t.Skip("it sweeps every disk operation")
	}
	t.Parallel()
	first, disk := newJob(t, progress{}), simdisk.New()
	kills := simdisk.Moments(disk, first.now, func() { testutil.Must(t, first.attempt(disk, 10, false)) })
	for i := 0; i < len(kills); i += 5 {
		kill := kills[i]
		second := newJob(t, kill.Note)
		cuts := simdisk.Moments(kill.Disk, second.now, func() { testutil.Must(t, second.attempt(kill.Disk, 1, false)) })
		for k, cut := range cuts {
			losses := simdisk.Losses(uint64(i<<16 + k))
			loss := losses[k%len(losses)]
			wantResume(t, cut.Disk.PowerCut(loss), cut.Note.synced, cut.Note.begun+1,
				fmt.Sprintf("killed before %v, cut before %v with %+v", kill.Before, cut.Before, loss))
		}
	}
}

func TestFaultAtEveryOperation(t *testing.T) {
	if testing.Short() {
		t.Skip("it sweeps every disk operation")
	}
	t.Parallel()
	injected := simdisk.Faults(func(fault *simdisk.Fault) {
		j, disk := newJob(t, progress{}), simdisk.New()
		disk.Intercept(fault.Intercept)
		err := j.live(disk)
		if _, damaged := errors.AsType[*journal.DamageError](err); damaged || err != nil && !errors.Is(err, fault.Err()) {
			t.Fatalf("%v was reported as: %v", fault, err)
		}
		p := j.now()
		wantResume(t, disk.Clone(), p.consumed, p.begun, fault.String())
		wantResume(t, disk.PowerCut(simdisk.Loss{}), p.synced, p.begun, fault.String()+", then a power cut")
	})
	t.Logf("%d faults", injected)
}
