// Package storagetest checks that a [storage.Backend] keeps its contract, as
// far as that can be seen without cutting the power.
package storagetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn/internal/testutil/conformance"
	"github.com/cairn/cairn/storage"
)

// TestBackend runs all checks, each on an empty back end that it gets from open.
// It returns an error that names those that failed, and why:
//
//	if err := storagetest.TestBackend(t.Context(), open); err != nil {
//		t.Fatal(err)
//	}
//
// A back end that is a [storage.Cloner] is checked as one too.
func TestBackend(ctx context.Context, open func() (storage.Backend, error)) error {
	var failures []error
	for _, c := range []struct {
		name  string
		check func(suite)
	}{
		{"RoundTrip", suite.roundTrip},
		{"Missing", suite.missing},
		{"UnfinishedWriteIsInvisible", suite.unfinishedWrite},
		{"FailedWriteChangesNothing", suite.failedWrite},
		{"CreateHasOneWinner", suite.createRace},
		{"ReadersSeeWholeFiles", suite.putRace},
		{"ParallelReads", suite.parallelReads},
		{"List", suite.listing},
		{"Delete", suite.deletion},
		{"Clone", suite.cloning},
		{"InvalidNames", suite.invalidNames},
	} {
		failures = append(failures, conformance.Run("storagetest: "+c.name, func(check *conformance.Check) {
			b, err := open()
			check.Must(err)
			c.check(suite{check, ctx, b})
		}))
	}
	return errors.Join(failures...)
}

type suite struct {
	*conformance.Check
	ctx context.Context
	b   storage.Backend
}

func content(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func (s suite) wantErr(what string, got, want error) {
	if !errors.Is(got, want) {
		s.Errorf("%s: got error %v, want %v", what, got, want)
	}
}

func (s suite) put(name, text string) {
	s.Must(s.b.Put(s.ctx, name, content(text)))
}

func (s suite) read(name string) (string, error) {
	f, err := s.b.Open(s.ctx, name)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size()))
	return string(data), errors.Join(err, f.Close())
}

func (s suite) wantFile(name, want string) {
	if got, err := s.read(name); err != nil || got != want {
		s.Errorf("%s holds %.40q (error %v), want %.40q", name, got, err, want)
	}
}

// wantList takes the names of folders with a slash at the end.
func (s suite) wantList(dir string, want ...string) {
	entries, err := s.b.List(s.ctx, dir)
	var got []string
	for _, e := range entries {
		if e.IsDir {
			e.Name += "/"
		}
		got = append(got, e.Name)
	}
	if err != nil || !slices.Equal(got, want) {
		s.Errorf("List(%q) = %q (error %v), want %q", dir, got, err, want)
	}
}

func (s suite) roundTrip() {
	for _, text := range []string{"first", "", strings.Repeat("0123456789", 300_000), "last"} {
		s.put("a/b c/é.bin", text)
		s.wantFile("a/b c/é.bin", text)
	}
}

func (s suite) missing() {
	s.wantList(".")
	s.wantList("no/such")
	s.Must(s.b.Delete(s.ctx, "no/such"))
	s.Must(s.b.DeleteAll(s.ctx, "no/such"))
	s.put("dir/file", "x")
	for _, name := range []string{"no/such", "dir/other", "dir"} {
		_, err := s.read(name)
		s.wantErr("opening "+name, err, fs.ErrNotExist)
	}
}

func (s suite) unfinishedWrite() {
	s.put("d/old", "old")
	for _, name := range []string{"d/new", "d/old"} {
		s.Must(s.b.Delete(s.ctx, "d/new"))
		s.Must(s.b.Put(s.ctx, name, func(w io.Writer) error {
			err := content("new")(w)
			s.wantList("d", "old")
			s.wantFile("d/old", "old")
			return err
		}))
		s.wantFile(name, "new")
	}
}

func (s suite) failedWrite() {
	s.put("d/f", "old")
	broken := errors.New("broken")
	fail := func(w io.Writer) error { return errors.Join(content("part")(w), broken) }
	s.wantErr("Put", s.b.Put(s.ctx, "d/f", fail), broken)
	s.wantErr("Create", s.b.Create(s.ctx, "d/g", fail), broken)

	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.wantErr("cancelled Put", s.b.Put(ctx, "d/f", func(w io.Writer) error {
		cancel()
		_ = content("part")(w) // An ignored error must still fail the write.
		return nil
	}), context.Canceled)

	s.wantFile("d/f", "old")
	s.wantList("d", "f")
}

func (s suite) createRace() {
	for round := range 10 {
		name := fmt.Sprintf("claims/%d/owner", round)
		errs := make([]error, 8)
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { errs[i] = s.b.Create(s.ctx, name, content(fmt.Sprint(i))) })
		}
		wg.Wait()
		winner := slices.Index(errs, nil)
		s.wantFile(name, fmt.Sprint(winner))
		for i, err := range errs {
			if i != winner {
				s.wantErr("a losing Create", err, fs.ErrExist)
			}
		}
	}
}

func (s suite) putRace() {
	const size = 50_000
	s.put("f", strings.Repeat("a", size))
	var wg sync.WaitGroup
	for _, letter := range []string{"b", "c", "d"} {
		wg.Go(func() {
			for range 10 {
				s.wantErr("Put", s.b.Put(s.ctx, "f", content(strings.Repeat(letter, size))), nil)
				got, err := s.read("f")
				if err != nil || len(got) != size || strings.Count(got, got[:1]) != size {
					s.Errorf("read %d bytes that are not one writer's (error %v)", len(got), err)
				}
			}
		})
	}
	wg.Wait()
}

func (s suite) parallelReads() {
	data := make([]byte, 1<<16)
	for i := range data {
		data[i] = byte(i * i >> 3)
	}
	s.put("f", string(data))
	f, err := s.b.Open(s.ctx, "f")
	s.Must(err)
	var wg sync.WaitGroup
	for start := range 4 {
		wg.Go(func() {
			got := make([]byte, 100)
			for off := start; off+len(got) <= len(data); off += 997 {
				if _, err := f.ReadAt(got, int64(off)); err != nil || !bytes.Equal(got, data[off:off+len(got)]) {
					s.Errorf("wrong bytes at offset %d (error %v)", off, err)
				}
			}
		})
	}
	wg.Wait()
	for _, left := range []int{3, 0, -5} {
		n, err := f.ReadAt(make([]byte, 10), int64(len(data)-left))
		if n != max(left, 0) || !errors.Is(err, io.EOF) {
			s.Errorf("ReadAt %d bytes before the end = %d, %v; want io.EOF", left, n, err)
		}
	}
	s.Must(f.Close())
}

func (s suite) listing() {
	for _, name := range []string{"b", "a/2", "a/10", "a/sub/x", "ab/y"} {
		s.put(name, "x")
	}
	s.wantList(".", "a/", "ab/", "b")
	s.wantList("a", "10", "2", "sub/")
}

func (s suite) deletion() {
	for _, name := range []string{"a/1", "a/2", "a/sub/3", "ab/4"} {
		s.put(name, "x")
	}
	s.Must(s.b.Delete(s.ctx, "a/1"))
	s.wantList("a", "2", "sub/")
	s.Must(s.b.DeleteAll(s.ctx, "a"))
	s.wantList(".", "ab/")
	s.wantFile("ab/4", "x")
	s.Must(s.b.Create(s.ctx, "a/1", content("again")))
	s.wantFile("a/1", "again")
}

func (s suite) cloning() {
	cloner, ok := s.b.(storage.Cloner)
	if !ok {
		return
	}
	s.put("a/f é+%", "frozen")
	err := cloner.Clone(s.ctx, "a/f é+%", "b/f")
	if errors.Is(err, errors.ErrUnsupported) {
		return
	}
	s.Must(err)
	s.put("a/f é+%", "replaced")
	s.Must(s.b.DeleteAll(s.ctx, "a"))
	s.wantFile("b/f", "frozen")
	s.wantErr("cloning a missing file", cloner.Clone(s.ctx, "a/f", "c/f"), fs.ErrNotExist)
	s.wantErr("cloning out of the store", cloner.Clone(s.ctx, "b/f", "../f"), fs.ErrInvalid)
}

func (s suite) invalidNames() {
	for _, name := range []string{"", ".", "..", "../x", "a/../../x", "/x", "a//b", "a/", ".hidden", "a/.b", `a\b`} {
		_, err := s.read(name)
		for _, err := range []error{
			err,
			s.b.Put(s.ctx, name, content("x")),
			s.b.Create(s.ctx, name, content("x")),
			s.b.Delete(s.ctx, name),
			s.b.DeleteAll(s.ctx, name),
		} {
			s.wantErr(fmt.Sprintf("name %q", name), err, fs.ErrInvalid)
		}
	}
	s.wantList(".")
}
