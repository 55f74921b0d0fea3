package simdisk_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
)

// play runs operations such as "write /a x", which appends, and returns the first error.
func play(d *simdisk.Disk, script ...string) (err error) {
	for _, line := range script {
		switch op := strings.Fields(line); op[0] {
		case "write":
			err = withFile(d, op[1], os.O_CREATE, func(f afero.File) error {
				_, err := f.WriteAt([]byte(op[2]), int64(d.Files()[op[1]]))
				return err
			})
		case "sync":
			err = withFile(d, op[1], 0, afero.File.Sync)
		case "rename":
			err = d.Rename(op[1], op[2])
		case "remove":
			err = d.Remove(op[1])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func withFile(d *simdisk.Disk, name string, flag int, use func(afero.File) error) error {
	f, err := d.OpenFile(name, os.O_RDWR|flag, 0o666)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(f)
}

// contents returns all files, as in "/a=x /b=".
func contents(t *testing.T, d *simdisk.Disk) string {
	var files []string
	for _, name := range slices.Sorted(maps.Keys(d.Files())) {
		data, err := afero.ReadFile(d, name)
		testutil.Must(t, err)
		files = append(files, name+"="+string(data))
	}
	return strings.Join(files, " ")
}

// outcomes returns all that the power cuts of many seeds leave.
func outcomes(t *testing.T, d *simdisk.Disk) []string {
	found := make(map[string]bool)
	for seed := range uint64(100) {
		for _, loss := range simdisk.Losses(seed) {
			found[contents(t, d.PowerCut(loss))] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

func TestAPowerCutKeepsOnlyWhatPOSIXPromises(t *testing.T) {
	for name, c := range map[string]struct{ script, want []string }{
		"a write may be lost or torn":      {[]string{"write /a xy", "sync /"}, []string{"/a=", "/a=x", "/a=xy"}},
		"a synced file may lose its name":  {[]string{"write /a xy", "sync /a"}, []string{"", "/a=xy"}},
		"both syncs make it durable":       {[]string{"write /a xy", "sync /a", "sync /"}, []string{"/a=xy"}},
		"writes survive out of order":      {[]string{"write /a x", "write /a y", "sync /"}, []string{"/a=", "/a=\x00", "/a=\x00y", "/a=x", "/a=xy"}},
		"a removal may be undone":          {[]string{"write /a x", "sync /a", "sync /", "remove /a"}, []string{"", "/a=x"}},
		"a rename is atomic":               {[]string{"write /a x", "sync /a", "sync /", "rename /a /b"}, []string{"/a=x", "/b=x"}},
		"a rename may overtake its data":   {[]string{"write /a x", "rename /a /b", "sync /"}, []string{"/b=", "/b=x"}},
		"names survive in any combination": {[]string{"write /a x", "sync /a", "write /b y", "sync /b"}, []string{"", "/a=x", "/a=x /b=y", "/b=y"}},
	} {
		t.Run(name, func(t *testing.T) {
			d := simdisk.New()
			testutil.Must(t, play(d, c.script...))
			before := contents(t, d)
			testutil.Equal(t, outcomes(t, d), c.want)
			testutil.Equal(t, contents(t, d), before)
		})
	}
}

func TestAKillKeepsAllButLeavesItAtRisk(t *testing.T) {
	d := simdisk.New()
	testutil.Must(t, play(d, "write /a x", "sync /a"))
	killed := d.Clone()
	testutil.Must(t, play(d, "write /a y", "sync /a", "sync /"))
	testutil.Equal(t, contents(t, killed), "/a=x")
	testutil.Equal(t, outcomes(t, killed), []string{"", "/a=x"})
}

func failing(name string) func(simdisk.Op) error {
	return func(op simdisk.Op) error {
		if op.Name == name {
			return syscall.EIO
		}
		return nil
	}
}

func TestWhatAFailedSyncHeldIsNeverWritten(t *testing.T) {
	d := simdisk.New()
	testutil.Must(t, play(d, "write /a x", "sync /"))
	d.Intercept(failing("sync"))
	testutil.WantIs(t, play(d, "sync /a"), syscall.EIO)
	d.Intercept(nil)
	testutil.Must(t, play(d, "sync /a"))
	testutil.Equal(t, contents(t, d), "/a=x")
	testutil.Equal(t, outcomes(t, d), []string{"/a="})
}

func TestAFailedWriteLeavesAPart(t *testing.T) {
	d := simdisk.New()
	d.Intercept(failing("write"))
	testutil.WantIs(t, play(d, "write /a wxyz"), syscall.EIO)
	d.Intercept(nil)
	d.SetFree(3)
	testutil.WantIs(t, play(d, "write /b wxyz"), syscall.ENOSPC)
	testutil.Equal(t, contents(t, d), "/a=wx /b=wxy")
	testutil.Equal(t, d.Written(), 5)
}

func TestMomentsAreThoseBeforeEachChange(t *testing.T) {
	d := simdisk.New()
	var acknowledged bool
	var got []string
	for _, m := range simdisk.Moments(d, func() bool { return acknowledged }, func() {
		testutil.Must(t, play(d, "write /a x", "sync /a"))
		acknowledged = true
	}) {
		got = append(got, m.Before.Name+": "+contents(t, m.Disk))
		testutil.Equal(t, m.Note, m.Before.Name == "the end")
	}
	testutil.Equal(t, got, []string{"create: ", "write: /a=", "sync: /a=x", "the end: /a=x"})
}

func TestFaultsHitEachOperationInEachWay(t *testing.T) {
	var got []string
	if simdisk.Stride > 1 {
		t.Skip("only a sample of the faults is tried")
	}
	injected := simdisk.Faults(func(f *simdisk.Fault) {
		var failed []string
		for _, name := range []string{"read", "write", "remove"} {
			if err := f.Intercept(simdisk.Op{Name: name}); err != nil {
				testutil.WantIs(t, err, f.Err())
				failed = append(failed, name)
			}
		}
		if f.Hit() {
			got = append(got, strings.Join(failed, " "))
		}
	})
	passing, lasting, full := []string{"read", "write", "remove"}, []string{"read write remove", "write remove", "remove"}, []string{"write"}
	testutil.Equal(t, got, slices.Concat(passing, lasting, full))
	testutil.Equal(t, injected, len(got))
}
