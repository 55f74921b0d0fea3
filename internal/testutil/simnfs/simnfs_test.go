package simnfs_test

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simnfs"
)

func read(fsys afero.Fs) string {
	data, err := afero.ReadFile(fsys, "/dir/file")
	if err != nil {
		return "absent"
	}
	return string(data)
}

func replace(t *testing.T, fsys afero.Fs, name, text string) {
	testutil.Must(t, afero.WriteFile(fsys, "/next", []byte(text), 0o666))
	testutil.Must(t, fsys.Rename("/next", name))
}

func list(t *testing.T, fsys afero.Fs, dir string) (names []string) {
	infos, err := afero.ReadDir(fsys, dir)
	testutil.Must(t, err)
	for _, info := range infos {
		names = append(names, info.Name())
	}
	return names
}

func TestNamesAreCachedUntilTheirFolderIsOpened(t *testing.T) {
	server := simnfs.New()
	a, b := server.Mount(), server.Mount()
	testutil.Equal(t, read(b), "absent")
	testutil.Must(t, a.MkdirAll("/dir", 0o777))
	replace(t, a, "/dir/file", "one")
	testutil.Equal(t, read(b), "absent")
	list(t, b, "/")
	testutil.Equal(t, read(b), "one")

	replace(t, a, "/dir/file", "two")
	list(t, b, "/")
	testutil.Equal(t, read(b), "one")
	list(t, b, "/dir")
	testutil.Equal(t, read(b), "two")
}

func TestAnOpenFileOutlivesItsNameOnlyOnItsOwnClient(t *testing.T) {
	server := simnfs.New()
	a, b := server.Mount(), server.Mount()
	replace(t, a, "/file", "text")
	own, err := a.Open("/file")
	testutil.Must(t, err)
	other, err := b.Open("/file")
	testutil.Must(t, err)

	testutil.Must(t, a.Remove("/file"))
	testutil.Equal(t, list(t, a, "/"), []string{".nfs0001"})
	testutil.WantIs(t, a.Remove("/.nfs0001"), syscall.EBUSY)
	_, err = own.Read(make([]byte, 1))
	testutil.Must(t, err)

	testutil.Must(t, own.Close())
	testutil.Equal(t, list(t, a, "/"), nil)
	_, err = other.Read(make([]byte, 1))
	testutil.WantIs(t, err, syscall.ESTALE)
}

func TestARemovedFolderSeemsToExistUntilItIsUsed(t *testing.T) {
	server := simnfs.New()
	a, b := server.Mount(), server.Mount()
	testutil.Must(t, b.Mkdir("/dir", 0o777))
	testutil.Must(t, a.Remove("/dir"))
	_, err := b.Stat("/dir")
	testutil.Must(t, err)
	_, err = b.Create("/dir/file")
	testutil.WantIs(t, err, fs.ErrNotExist)
}
