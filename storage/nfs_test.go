package storage_test

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simnfs"
	"github.com/cairn/cairn/storage"
)

// twoMachines returns one folder on NFS, through two clients.
func twoMachines() (a, b storage.Backend) {
	server := simnfs.New()
	return storage.FromAfero(server.Mount(), "/runs/a"), storage.FromAfero(server.Mount(), "/runs/a")
}

const absent = "absent"

func content(t *testing.T, b storage.Backend, name string) string {
	t.Helper()
	f, err := b.Open(t.Context(), name)
	if errors.Is(err, fs.ErrNotExist) {
		return absent
	}
	testutil.Must(t, err)
	defer f.Close()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size()))
	testutil.Must(t, err)
	return string(data)
}

// Each change comes after the other machine has cached the state before it.
func TestOnNFSEveryChangeIsSeenAtOnce(t *testing.T) {
	ctx := t.Context()
	const name = "x/y/file"
	changes := []struct {
		change func(storage.Backend) error
		want   string
	}{
		{func(storage.Backend) error { return nil }, absent},
		{func(b storage.Backend) error { return b.Create(ctx, name, text("one")) }, "one"},
		{func(b storage.Backend) error { return b.Put(ctx, name, text("two")) }, "two"},
		{func(b storage.Backend) error { return b.Delete(ctx, name) }, absent},
		{func(b storage.Backend) error { return b.Put(ctx, name, text("three")) }, "three"},
		{func(b storage.Backend) error {
			return errors.Join(b.DeleteAll(ctx, "x"), b.Put(ctx, name, text("four")))
		}, "four"},
		{func(b storage.Backend) error { return b.DeleteAll(ctx, "x") }, absent},
		{func(b storage.Backend) error { return b.Put(ctx, name, text("five")) }, "five"},
	}
	for use, check := range map[string]func(t *testing.T, a, b storage.Backend, want string){
		"Open": func(t *testing.T, _, b storage.Backend, want string) { testutil.Equal(t, content(t, b, name), want) },
		"List": func(t *testing.T, _, b storage.Backend, want string) {
			entries, err := b.List(ctx, "x/y")
			testutil.Must(t, err)
			testutil.Equal(t, len(entries) == 0, want == absent)
		},
		"Clone": func(t *testing.T, a, b storage.Backend, want string) {
			_ = b.(storage.Cloner).Clone(ctx, name, "clones/file")
			testutil.Equal(t, content(t, a, "clones/file"), want)
			testutil.Must(t, a.DeleteAll(ctx, "clones"))
		},
		"Put": func(t *testing.T, a, b storage.Backend, want string) {
			testutil.Must(t, b.Put(ctx, "x/y/other", text(want)))
			testutil.Equal(t, content(t, a, "x/y/other"), want)
		},
	} {
		t.Run(use, func(t *testing.T) {
			a, b := twoMachines()
			for _, c := range changes {
				testutil.Must(t, c.change(a))
				check(t, a, b, c.want)
			}
		})
	}
}

func TestOnNFSADeletionTakesWhatWasAbsentBefore(t *testing.T) {
	for name, remove := range map[string]func(storage.Backend) error{
		"Delete":    func(b storage.Backend) error { return b.Delete(t.Context(), "x/file") },
		"DeleteAll": func(b storage.Backend) error { return b.DeleteAll(t.Context(), "x") },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := twoMachines()
			testutil.Must(t, remove(b))
			testutil.Must(t, a.Put(t.Context(), "x/file", text("one")))
			testutil.Must(t, remove(b))
			testutil.Equal(t, content(t, a, "x/file"), absent)
		})
	}
}

// interrupted calls a function once, just after a file has been opened for reading.
type interrupted struct {
	afero.Fs
	afterOpen func()
}

func (i *interrupted) Open(name string) (afero.File, error) {
	f, err := i.Fs.Open(name)
	i.afterOpen()
	i.afterOpen = func() {}
	return f, err
}

func TestOnNFSAMessageIsReadWholeWhileItIsReplaced(t *testing.T) {
	server := simnfs.New()
	writer := storage.FromAfero(server.Mount(), "/")
	put := func(s string) { testutil.Must(t, writer.Put(t.Context(), "heartbeat", text(s))) }
	put("1")
	f, err := storage.FromAfero(&interrupted{server.Mount(), func() { put("22") }}, "/").Open(t.Context(), "heartbeat")
	testutil.Must(t, err)
	defer f.Close()
	put("333")
	data, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size()))
	testutil.Must(t, err)
	testutil.Equal(t, string(data), "22")
}

func TestOnNFSAFolderIsDeletedWhileItsFilesAreOpen(t *testing.T) {
	a, b := twoMachines()
	testutil.Must(t, a.Put(t.Context(), "x/y/large", text(strings.Repeat("x", 1<<20))))
	own, err := a.Open(t.Context(), "x/y/large")
	testutil.Must(t, err)
	other, err := b.Open(t.Context(), "x/y/large")
	testutil.Must(t, err)
	defer other.Close()

	testutil.Must(t, a.DeleteAll(t.Context(), "x"))
	entries, err := b.List(t.Context(), "x/y")
	testutil.Must(t, err)
	testutil.Equal(t, entries, nil)

	testutil.Must(t, own.Close())
	_, err = other.ReadAt(make([]byte, 1), 0)
	testutil.WantIs(t, err, fs.ErrNotExist)
}
