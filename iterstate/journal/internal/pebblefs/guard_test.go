package pebblefs_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/iterstate/journal/internal/pebblefs"
)

func guarded() (*pebblefs.Guard, *simdisk.Disk) {
	disk := simdisk.New()
	return pebblefs.NewGuard(pebblefs.FromAfero(disk)), disk
}

// write leaves the file open, and synced as far as pebble knows.
func write(t *testing.T, g *pebblefs.Guard, name, text string) vfs.File {
	t.Helper()
	f, err := g.Create(name, vfs.WriteCategoryUnspecified)
	testutil.Must(t, err)
	_, err = f.Write([]byte(text))
	testutil.Must(t, err)
	testutil.Must(t, f.Sync())
	return f
}

func TestPebbleSeesNoFailedWriteAndTheDiskStaysAsItWas(t *testing.T) {
	injected := simdisk.Faults(func(fault *simdisk.Fault) {
		g, disk := guarded()
		disk.Intercept(func(op simdisk.Op) error {
			if fault.Hit() && op.Mutates() {
				t.Errorf("after %v, the disk is changed by %v", fault, op)
			}
			return fault.Intercept(op)
		})
		testutil.Must(t, write(t, g, "/1.sst", "table").Close())
		testutil.Must(t, g.Rename("/1.sst", "/2.sst"))
		testutil.Must(t, write(t, g, "/3.log", "record").Close())
		testutil.Must(t, write(t, g, "/marker.a", "").Close())
		testutil.Must(t, g.Remove("/2.sst"))
		if fault.Hit() {
			testutil.WantIs(t, g.Err(), fault.Err())
		} else {
			testutil.Must(t, g.Err())
		}
	})
	testutil.Equal(t, injected > 30/simdisk.Stride, true)
}

func TestAfterAFailureNewFilesLiveInMemory(t *testing.T) {
	g, disk := guarded()
	g.Fail(syscall.EIO)
	g.Fail(syscall.ENOSPC)
	testutil.Must(t, write(t, g, "/1.sst", "table").Close())
	testutil.Must(t, g.Rename("/1.sst", "/2.sst"))
	f, err := g.Open("/2.sst")
	testutil.Must(t, err)
	data, err := io.ReadAll(f)
	testutil.Must(t, err)
	testutil.Equal(t, string(data), "table")
	testutil.Equal(t, len(disk.Files()), 0)
	testutil.WantIs(t, g.Err(), syscall.EIO)
}

func TestTheLogIsSyncedOnRequestAndWhenItIsClosed(t *testing.T) {
	g, disk := guarded()
	durable := func() int { return disk.PowerCut(simdisk.Loss{Names: 1}).Files()["/1.log"] }
	log := write(t, g, "/1.log", "ab")
	testutil.Equal(t, disk.Files()["/1.log"], 2)
	testutil.Equal(t, durable(), 0)
	testutil.Must(t, g.SyncLog())
	testutil.Equal(t, durable(), 2)

	_, err := log.Write([]byte("c"))
	testutil.Must(t, err)
	testutil.Must(t, log.Close())
	testutil.Equal(t, durable(), 3)
	testutil.Must(t, g.SyncLog())
}

func TestAMarkerNeverOutlivesWhatItNames(t *testing.T) {
	g, disk := guarded()
	write(t, g, "/MANIFEST-1", "m")
	write(t, g, "/marker.1", "")
	testutil.Equal(t, disk.PowerCut(simdisk.Loss{Last: true}).Files(), map[string]int{"/MANIFEST-1": 1, "/marker.1": 0})

	write(t, g, "/marker.2", "")
	testutil.Must(t, g.Remove("/marker.1"))
	testutil.Equal(t, disk.PowerCut(simdisk.Loss{Last: true}).Files(), map[string]int{"/MANIFEST-1": 1, "/marker.2": 0})
}

func TestAFailedReadIsNotedButAMissingFileIsNot(t *testing.T) {
	g, disk := guarded()
	write(t, g, "/1.sst", "table")
	_, err := g.Open("/2.sst")
	testutil.WantIs(t, err, fs.ErrNotExist)
	names, err := g.List("/")
	testutil.Must(t, err)
	testutil.Must(t, g.Err())

	disk.Intercept(func(simdisk.Op) error { return syscall.EIO })
	_, err = g.Open("/1.sst")
	testutil.WantIs(t, err, syscall.EIO)
	testutil.WantIs(t, g.Err(), syscall.EIO)
	again, err := g.List("/")
	testutil.Must(t, err)
	testutil.Equal(t, again, names)
}

func TestAFolderThatAnotherHasTakenOverIsLeftAlone(t *testing.T) {
	table := filepath.Join(t.TempDir(), "1.sst")
	testutil.Must(t, os.WriteFile(table, nil, 0o666))
	g := pebblefs.NewGuard(vfs.Default)
	var lost error
	g.OwnWhile(func() error { return lost })
	testutil.Must(t, g.CheckOwned())

	lost = errors.New("another has taken it over")
	testutil.Must(t, g.Remove(table))
	testutil.WantError(t, g.Err(), "taken it over")
	_, err := os.Stat(table)
	testutil.Must(t, err)
}
