package checkpoint_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

// launch is one life of a job that keeps a single checkpoint, the case with no
// margin: it recovers, and saves the next steps. acked follows its saves.
func launch(t *testing.T, disk *simdisk.Disk, saves int, acked *atomic.Int64) error {
	f, err := tryOpen(t, disk, 1)
	if err != nil {
		return err
	}
	info, err := f.load()
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return err
	}
	if len(info.Skipped) > 0 || info.Step < acked.Load() {
		t.Fatalf("loaded %+v after step %d was acknowledged", info, acked.Load())
	}
	for i := range int64(saves) {
		if err := f.save(info.Step + i + 1); err != nil {
			return err
		}
		acked.Store(info.Step + i + 1)
	}
	return nil
}

// checkRecovery requires that a disk holds the acknowledged step or a later
// one, whole, that nothing on it looks damaged, and that a job can go on.
func checkRecovery(t *testing.T, disk *simdisk.Disk, acked int64, when string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log(when)
		}
	}()
	b := storage.FromAfero(disk, root)
	listing, err := catalog.Scan(t.Context(), b)
	testutil.Must(t, err)
	for _, id := range listing.Committed {
		testutil.Must(t, catalog.Verify(t.Context(), b, id))
	}
	var step atomic.Int64
	step.Store(acked)
	testutil.Must(t, launch(t, disk, 1, &step))
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	var acked atomic.Int64
	disk := simdisk.New()
	moments := simdisk.Moments(disk, acked.Load, func() {
		testutil.Must(t, launch(t, disk, 2, &acked))
		testutil.Must(t, launch(t, disk, 2, &acked))
	})
	t.Logf("%d moments", len(moments))
	for i, m := range moments {
		for _, loss := range simdisk.Losses(uint64(i)) {
			checkRecovery(t, m.Disk.PowerCut(loss), m.Note, fmt.Sprintf("cut before %v with %+v", m.Before, loss))
		}
	}
}

// A killed job leaves unsynced changes, which the next launch takes for
// granted. The power then fails during that recovery.
func TestPowerCutAfterAKill(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	var acked atomic.Int64
	disk := simdisk.New()
	kills := simdisk.Moments(disk, acked.Load, func() { testutil.Must(t, launch(t, disk, 2, &acked)) })
	for i, kill := range kills {
		if kill.Before.Name != "sync" || strings.Contains(kill.Before.Path, "/.") {
			continue // The most is at stake just before a folder is synced.
		}
		acked.Store(kill.Note)
		cuts := simdisk.Moments(kill.Disk, acked.Load, func() { testutil.Must(t, launch(t, kill.Disk, 1, &acked)) })
		for j, cut := range cuts {
			for _, loss := range []simdisk.Loss{{}, {Names: 0.5, Data: 0.5, Seed: uint64(i<<16 + j)}} {
				checkRecovery(t, cut.Disk.PowerCut(loss), cut.Note,
					fmt.Sprintf("killed before %v, cut before %v with %+v", kill.Before, cut.Before, loss))
			}
		}
	}
}

func TestFaultAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	injected := simdisk.Faults(func(fault *simdisk.Fault) {
		var acked atomic.Int64
		disk := simdisk.New()
		disk.Intercept(fault.Intercept)
		err := launch(t, disk, 1, &acked)
		if err == nil {
			err = launch(t, disk, 2, &acked)
		}
		if err != nil && (!errors.Is(err, fault.Err()) || errors.Is(err, checkpoint.ErrDamaged)) {
			t.Fatalf("%v was reported as: %v", fault, err)
		}
		checkRecovery(t, disk.Clone(), acked.Load(), fault.String())
		checkRecovery(t, disk.PowerCut(simdisk.Loss{}), acked.Load(), fault.String()+", then a power cut")
	})
	t.Logf("%d faults", injected)
}

func TestAFailedSaveCanBeRepeated(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	base := saved(t, 10)
	simdisk.Faults(func(fault *simdisk.Fault) {
		f := open(t, base.Clone(), 1)
		f.wantLoad(10)
		f.disk.Intercept(fault.Intercept)
		err := f.save(20)
		f.disk.Intercept(nil)
		if err != nil {
			if err := f.save(20); err != nil {
				t.Fatalf("after %v: %v", fault, err)
			}
		}
		open(t, f.disk.PowerCut(simdisk.Loss{}), 1).wantLoad(20)
	})
}

func TestTheDiskFillsAtAnyByte(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	f := open(t, simdisk.New(), 1)
	f.mustSave(10)
	before := f.disk.Files()
	for free := int64(0); ; free++ {
		f.disk.SetFree(free)
		err := f.save(20)
		if err == nil {
			break
		}
		testutil.WantIs(t, err, storage.ErrFull)
		testutil.WantIs(t, err, syscall.ENOSPC)
		testutil.Equal(t, f.disk.Files(), before)
		open(t, f.disk, 1).wantLoad(10)
	}
	open(t, f.disk, 1).wantLoad(20)
}
