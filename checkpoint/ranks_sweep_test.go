package checkpoint_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
)

// inBubble runs a test in which waiting takes no time. Pooled zstd coders hold
// channels, which must not pass into or out of it, so the pools are emptied.
func inBubble(t *testing.T, test func(*testing.T)) {
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, test)
}

// launchRanks is one life of a job on two ranks that saves asynchronously,
// compresses, and keeps so few checkpoints that it prunes what it has cloned.
func launchRanks(t *testing.T, disk *simdisk.Disk, saves int64, acked *atomic.Int64) error {
	return errors.Join(onRanks(t.Context(), onDisk(disk), checkpoint.Options{World: 2, Keep: 1, Compress: true, RankTimeout: time.Second}, func(s *checkpoint.Store, rank int) error {
		info, err := loadPiece(t.Context(), s, rank, 2)
		if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
			return err
		}
		for step := info.Step + 1; step <= info.Step+saves; step++ {
			p := pieceAt(step, rank, 2)
			pending, err := s.SaveAsync(t.Context(), step, p.state)
			if clear(p.shard); err == nil {
				err = pending.Wait(t.Context())
			}
			if err != nil {
				return err
			}
			acked.Store(step) // No rank gets a step further before this one has come again.
		}
		return nil
	})...)
}

// checkRanksRecover requires that all on the disk is whole, and that a world of
// another size finds the acknowledged step or a later one.
func checkRanksRecover(t *testing.T, disk *simdisk.Disk, acked int64, when string) {
	t.Helper()
	b := onDisk(disk)
	listing, err := catalog.Scan(t.Context(), b)
	for i := 0; err == nil && i < len(listing.Committed); i++ {
		err = catalog.Verify(t.Context(), b, listing.Committed[i])
	}
	err = errors.Join(append(onRanks(t.Context(), b, world(3), func(s *checkpoint.Store, rank int) error {
		info, err := loadPiece(t.Context(), s, rank, 3)
		if errors.Is(err, checkpoint.ErrNotFound) && acked == 0 {
			return nil
		}
		if err == nil && (info.Step < acked || len(info.Skipped) > 0) {
			err = fmt.Errorf("loaded %+v after step %d was acknowledged", info, acked)
		}
		return err
	}), err)...)
	if err != nil {
		t.Fatalf("%s: %v", when, err)
	}
}

func TestRanksPowerCutAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	inBubble(t, func(t *testing.T) {
		var acked atomic.Int64
		disk, clones := simdisk.New(), 0
		moments := simdisk.Moments(disk, acked.Load, func() { testutil.Must(t, launchRanks(t, disk, 3, &acked)) })
		for i, m := range moments {
			if m.Before.Name == "create" && strings.HasSuffix(m.Before.Path, catalog.CompressedSuffix) {
				clones++
			}
			for _, loss := range simdisk.Losses(uint64(i)) {
				checkRanksRecover(t, m.Disk.PowerCut(loss), m.Note, fmt.Sprintf("cut before %v with %+v", m.Before, loss))
			}
		}
		t.Logf("%d moments", len(moments))
		testutil.Equal(t, clones, 2)
	})
}

func TestRanksFaultAtEveryOperation(t *testing.T) {
	testutil.Slow(t)
	inBubble(t, func(t *testing.T) {
		injected := simdisk.Faults(func(fault *simdisk.Fault) {
			var acked atomic.Int64
			disk := simdisk.New()
			disk.Intercept(fault.Intercept)
			err := launchRanks(t, disk, 3, &acked)
			if err != nil && (!errors.Is(err, fault.Err()) || errors.Is(err, checkpoint.ErrDamaged)) {
				t.Fatalf("%v was reported as: %v", fault, err)
			}
			checkRanksRecover(t, disk.PowerCut(simdisk.Loss{Last: true}), acked.Load(), fault.String())
		})
		t.Logf("%d faults", injected)
	})
}
