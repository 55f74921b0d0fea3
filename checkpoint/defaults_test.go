package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

func TestAStoreAloneRefusesANewNaN(t *testing.T) {
	nan := float32(math.NaN())
	w, mask := []float32{1, 2}, []float32{0, nan}
	state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w), "mask": checkpoint.TensorOf(mask)}}
	f := open(t, simdisk.New(), 1)
	testutil.Must(t, f.Save(t.Context(), 1, state))
	mask[1] = 0
	testutil.Must(t, f.Save(t.Context(), 2, state))

	// The next program loads nothing, and so has only the store to go by.
	f = open(t, f.disk, 1)
	w[1], mask[1] = nan, nan
	for step := int64(3); step < 6; step++ {
		err := f.Save(t.Context(), step, state)
		testutil.WantIs(t, err, checkpoint.ErrNaN)
		testutil.WantError(t, err, `"model/w" had none before`, "step 2", "AllowNaN")
	}
	f.wantFolders("2.a1")

	w[1] = float32(math.Inf(1))
	state["new"] = checkpoint.Tensors{"unseen": checkpoint.TensorOf([]float32{nan})}
	testutil.Must(t, f.Save(t.Context(), 6, state))
}

func TestANaNInOneShardIsRefusedOnAllRanks(t *testing.T) {
	f := open(t, simdisk.New(), 0)
	for _, err := range onRanks(t.Context(), onDisk(f.disk), checkpoint.Options{World: 2}, func(s *checkpoint.Store, rank int) error {
		bits := []uint16{0x3f80}
		state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorAs(checkpoint.BF16, bits).ShardOf([]int{2}, []int{rank})}}
		testutil.Must(t, s.Save(t.Context(), 1, state))
		bits[0] |= uint16(rank) * 0x7fc0
		return s.Save(t.Context(), 2, state)
	}) {
		testutil.WantIs(t, err, checkpoint.ErrNaN)
	}
	f.wantFolders("1.a1")
}

func TestATensorFollowsItsVariable(t *testing.T) {
	w := []int32{1, 2}
	state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorVar(&w, 1, 2)}}
	f := open(t, simdisk.New(), 0)
	w = []int32{3, 4}
	pending, err := f.SaveAsync(t.Context(), 1, state, checkpoint.Overlapped())
	testutil.Must(t, err)
	w = []int32{5, 6}
	testutil.Must(t, pending.Wait(t.Context()))
	_, err = f.Load(t.Context(), state)
	testutil.Must(t, err)
	testutil.Equal(t, w, []int32{3, 4})

	w = append(w, 7)
	testutil.WantError(t, f.Save(t.Context(), 2, state), "takes 8 bytes, but its slice has 12")
}

func TestAFullStoreFirstGivesUpWhatIsDueToBePruned(t *testing.T) {
	const size = 100_000
	save := func(f fixture, step int64) error {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(step)}).Read(data)
		return f.Save(t.Context(), step, checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(data)}})
	}
	filled := func(keep int, room float64) fixture {
		f := open(t, simdisk.New(), keep)
		limitRoom(f.disk, int(room*size))
		for step := range int64(keep) {
			testutil.Must(t, save(f, step+1))
		}
		return f
	}
	f := filled(3, 3.6)
	testutil.Must(t, errors.Join(save(f, 4), save(f, 5), save(f, 6)))
	f.wantFolders("4.a1", "5.a1", "6.a1")
	testutil.Equal(t, strings.Count(f.log.String(), "the store is full"), 1)

	f = filled(1, 1.6)
	testutil.WantIs(t, save(f, 2), storage.ErrFull)
	f.wantFolders("1.a1")

	f = filled(2, 2.6)
	testutil.Edit(t, f.disk, file(2, weights), testutil.FlipBit)
	testutil.WantIs(t, save(f, 3), storage.ErrFull)
	f.wantFolders("1.a1", "2.a1")
}

func TestARehearsalFailsAsASaveWouldAndLeavesNothing(t *testing.T) {
	f := open(t, simdisk.New(), 0)
	large := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(make([]byte, 100_000))}}
	limitRoom(f.disk, 50_000)
	testutil.WantIs(t, f.Save(t.Context(), 1, large, checkpoint.Rehearsal()), storage.ErrFull)
	testutil.Must(t, f.Save(t.Context(), 1, modelAt(1).state(), checkpoint.Rehearsal()))
	f.wantFolders()
	_, err := open(t, f.disk, 0).load()
	testutil.WantIs(t, err, checkpoint.ErrNotFound)
	f.mustSave(1)
}

// limitRoom gives the disk a size, so that a file which is deleted makes room.
func limitRoom(disk *simdisk.Disk, size int) {
	disk.Intercept(func(op simdisk.Op) error {
		if op.Name == "write" {
			free := size
			for _, used := range disk.Files() {
				free -= used
			}
			disk.SetFree(int64(max(free, 0)))
		}
		return nil
	})
}

func TestADivergenceThatFormatOneStoredIsNotResumed(t *testing.T) {
	w := []float32{1}
	marked := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w).AllowNaN()}}
	f := open(t, simdisk.New(), 0)
	for step := range int64(3) {
		testutil.Must(t, f.Save(t.Context(), step+1, marked))
		w[0] = float32(math.NaN())
		testutil.Edit(t, f.disk, file(step+1, catalog.ManifestName), func(b []byte) []byte {
			body, _, _ := bytes.Cut(bytes.Replace(b, []byte(`"format": 2`), []byte(`"format": 1`), 1), []byte(`  "checksum"`))
			return fmt.Appendf(body, "  \"checksum\": \"%016x\"\n}\n", xxh3.Hash(body))
		})
	}
	plain := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}}
	f = open(t, f.disk, 0)
	_, err := f.Load(t.Context(), plain)
	testutil.WantIs(t, err, checkpoint.ErrNaN)
	testutil.WantError(t, err, `"model/w" holds NaN in step 3`, "--step 1")
	_, err = f.Load(t.Context(), marked)
	testutil.Must(t, err)

	testutil.Must(t, f.Rollback(t.Context(), 1))
	_, err = f.Load(t.Context(), plain)
	testutil.Must(t, err)
	testutil.Equal(t, w, []float32{1})
}
