package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/internal/testutil/simnfs"
	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/storagetest"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func(args []string) error{"overwrite": overwrite, "traced": traced})
}

func text(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func TestConformance(t *testing.T) {
	for name, open := range map[string]func() (storage.Backend, error){
		"OS":       func() (storage.Backend, error) { return storage.Dir(filepath.Join(t.TempDir(), "new", "store")) },
		"MemMapFs": func() (storage.Backend, error) { return storage.FromAfero(afero.NewMemMapFs(), "store"), nil },
		"BasePathFs": func() (storage.Backend, error) {
			return storage.FromAfero(afero.NewBasePathFs(afero.NewOsFs(), filepath.Join(t.TempDir(), "new")), "."), nil
		},
		"NFS":       func() (storage.Backend, error) { return storage.FromAfero(simnfs.New().Mount(), "/a/b"), nil },
		"Simulated": func() (storage.Backend, error) { return storage.FromAfero(simdisk.New(), "/a/b"), nil },
	} {
		t.Run(name, func(t *testing.T) { testutil.Must(t, storagetest.TestBackend(t.Context(), open)) })
	}
}

func TestDirRefusesAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	testutil.Must(t, os.WriteFile(path, nil, 0o600))
	_, err := storage.Dir(path)
	testutil.WantError(t, err, path, "not a folder")
}

func TestWriteFileKeepsTheOldFileOnFailure(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "notes")
	testutil.Must(t, os.WriteFile(path, []byte("old"), 0o600))

	testutil.WantIs(t, storage.WriteFile(path, func(io.Writer) error { return syscall.ENOSPC }), storage.ErrFull)
	func() {
		defer func() { testutil.Equal(t, recover() != nil, true) }()
		_ = storage.WriteFile(path, func(io.Writer) error { panic("boom") })
	}()
	testutil.Equal(t, testutil.Tree(t, dir), map[string]string{"notes": "old"})

	testutil.Must(t, storage.WriteFile(path, text("new")))
	testutil.Equal(t, testutil.Tree(t, dir), map[string]string{"notes": "new"})
	info, err := os.Stat(path)
	testutil.Must(t, err)
	testutil.Equal(t, info.Mode().Perm(), 0o600)
}

// overwrite fills the file args[0] with the letter args[1] again and again,
// and checks that it only ever reads one writer's content.
func overwrite(args []string) error {
	const pieces, size = 10, 1000
	for range 50 {
		err := storage.WriteFile(args[0], func(w io.Writer) (err error) {
			for range pieces {
				err = errors.Join(err, text(strings.Repeat(args[1], size))(w))
			}
			return err
		})
		if err != nil {
			return err
		}
		got, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		if len(got) != pieces*size || bytes.Count(got, got[:1]) != len(got) {
			return fmt.Errorf("read a mix of %d bytes", len(got))
		}
	}
	return nil
}

func TestWriteFileFromTwoProcesses(t *testing.T) {
	dir := t.TempDir()
	var writers []*exec.Cmd
	for _, letter := range []string{"a", "b"} {
		cmd := testutil.Child(t, "overwrite", filepath.Join(dir, "shared"), letter)
		cmd.Stderr = t.Output()
		testutil.Must(t, cmd.Start())
		writers = append(writers, cmd)
	}
	for _, cmd := range writers {
		testutil.Must(t, cmd.Wait())
	}
	testutil.Equal(t, len(testutil.Tree(t, dir)), 1)
}

func TestAcknowledgedChangesSurviveAPowerCut(t *testing.T) {
	const name = "x/y/file"
	states := []string{absent, "one", "two", absent, absent}
	acked := 0
	disk := simdisk.New()
	moments := simdisk.Moments(disk, func() int { return acked }, func() {
		b := storage.FromAfero(disk, "/root")
		testutil.Must(t, b.Create(t.Context(), name, text("one")))
		acked++
		testutil.Must(t, b.Put(t.Context(), name, text("two")))
		acked++
		testutil.Must(t, b.Delete(t.Context(), name))
		acked++
	})
	read := func(d *simdisk.Disk) string {
		data, err := afero.ReadFile(d, "/root/"+name)
		if errors.Is(err, fs.ErrNotExist) {
			return absent
		}
		testutil.Must(t, err)
		return string(data)
	}
	for i, m := range moments {
		for _, loss := range simdisk.Losses(uint64(i)) {
			if got := read(m.Disk.PowerCut(loss)); got != states[m.Note] && got != states[m.Note+1] {
				t.Errorf("cut before %v with %+v: found %q after %q was acknowledged", m.Before, loss, got, states[m.Note])
			}
		}
		// A killed writer leaves folders that look finished but are not synced.
		testutil.Must(t, storage.FromAfero(m.Disk, "/root").Put(t.Context(), name, text("heir")))
		if got := read(m.Disk.PowerCut(simdisk.Loss{})); got != "heir" {
			t.Errorf("killed before %v: the next process's write became %q", m.Before, got)
		}
	}
}

func TestFolderSyncMayBeUnsupported(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EINVAL, syscall.ENOTSUP} {
		disk := simdisk.New()
		disk.Intercept(func(op simdisk.Op) error {
			if op.Name == "sync" && !strings.Contains(op.Path, "file") {
				return errno
			}
			return nil
		})
		testutil.Must(t, storage.FromAfero(disk, "/root").Put(t.Context(), "file", text("x")))
		testutil.Equal(t, disk.Files(), map[string]int{"/root/file": 1})
	}
}
