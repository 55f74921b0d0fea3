package journal

import (
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn/cairn/internal/testutil"
)

// withoutStatfs cannot say how full it is, as a network file system at times cannot.
type withoutStatfs struct{ vfs.FS }

func (withoutStatfs) GetDiskUsage(string) (vfs.DiskUsage, error) { return vfs.DiskUsage{}, syscall.EIO }

func TestUnknownFreeSpaceIsNoDamage(t *testing.T) {
	d, err := openDatabase(withoutStatfs{vfs.Default}, t.TempDir(), defaultMaxBytes, false)
	testutil.Must(t, err)
	d.close()
	testutil.Must(t, d.fs.Err())
}
