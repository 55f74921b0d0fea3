package datafile

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/testkit"
)

// mappedFile returns a file that has been read often enough to be mapped.
func mappedFile(t *testing.T, size int) (*File, []byte) {
	content, path := make([]byte, size), filepath.Join(t.TempDir(), "data")
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	testkit.Must(t, os.WriteFile(path, content, 0o666))
	g, err := NewGroup(Options{})
	testkit.Must(t, err)
	t.Cleanup(func() {
		testkit.Must(t, g.Close())
		testkit.Equal(t, mappedBytes.Load(), 0)
	})
	f, err := g.Open(t.Context(), path, 1)
	testkit.Must(t, err)
	if _, err := unix.Preadv2(local(f).fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT); err != nil {
		t.Skip("the file system does not say what is cached:", err)
	}
	for range 2 * cachedAfter {
		testkit.Must(t, f.Fill(t.Context(), make([]byte, 1), 0))
	}
	testkit.Equal(t, f.mapped.Load() != 0, true)
	return f, content
}

func local(f *File) *localFile { return f.handle.ReaderAt.(*localFile) }

func TestMappedReadsEqualTheFile(t *testing.T) {
	f, content := mappedFile(t, 5*os.Getpagesize()+123)
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		offset := r.IntN(len(content))
		got := make([]byte, r.IntN(len(content)-offset+1))
		f.Expect(int64(offset), int64(len(got)))
		testkit.Must(t, f.Fill(t.Context(), got, int64(offset)))
		testkit.Equal(t, bytes.Equal(got, content[offset:][:len(got)]), true)
	}
	testkit.Equal(t, local(f).plain.Load(), false)
}

func TestViewShowsTheMapOrDeclines(t *testing.T) {
	page := int64(os.Getpagesize())
	f, content := mappedFile(t, int(5*page+123))
	view := func(offsets ...int64) bool {
		same := 0
		return f.View(offsets, 100, func(i int, raw []byte) {
			if bytes.Equal(raw, content[offsets[i]:][:100]) {
				same++
			}
		}) && same == len(offsets)
	}
	testkit.Equal(t, []bool{view(3*page, 0, 5*page-100), view(0, 5*page-99), view(-1, 0)}, []bool{true, false, false})

	testkit.Must(t, os.Truncate(f.Path, 2*page+50))
	testkit.Equal(t, f.View([]int64{2 * page}, 100, func(int, []byte) {}), false)
	testkit.Must(t, f.group.Close())
	testkit.Equal(t, view(0), false)
}

// The rest of a page in which a file now ends reads as zeros, with no fault.
func TestAMappedFileThatShrinksGivesNoZeros(t *testing.T) {
	page := int64(os.Getpagesize())
	for _, size := range []int64{0, 10, page, page + 10, 3*page + 10, 4 * page, 4*page + 10} {
		f, content := mappedFile(t, int(4*page+500))
		testkit.Must(t, os.Truncate(f.Path, size))
		testkit.WantError(t, f.Fill(t.Context(), make([]byte, 20), max(size-5, 0)), f.Name, "has shrunk")
		left, err := io.ReadAll(io.LimitReader(f.Reader(t.Context(), 0), size))
		testkit.Must(t, err)
		testkit.Equal(t, bytes.Equal(left, content[:size]), true)
		testkit.Must(t, f.group.Close())
	}
}

func TestMappedFilesAreClosedToMakeRoomWhileOthersAreRead(t *testing.T) {
	first, content := mappedFile(t, 4*os.Getpagesize())
	g := first.group
	g.handles.forget(g)
	g.handles = &handles{limit: 2, open: []*File{first}}
	files := []*File{first}
	for range 5 {
		f, err := g.Open(t.Context(), first.Path, 1)
		testkit.Must(t, err)
		files = append(files, f)
	}

	testkit.Must(t, Each(8, func(reader int) error {
		r, got := rand.New(rand.NewPCG(1, uint64(reader))), make([]byte, 100)
		for range 30 {
			f := files[r.IntN(len(files))]
			for range 2 * cachedAfter {
				offset := r.IntN(len(content) - len(got))
				f.Expect(int64(offset), int64(len(got)))
				if err := f.Fill(t.Context(), got, int64(offset)); err != nil {
					return err
				}
				if !bytes.Equal(got, content[offset:][:len(got)]) {
					return fmt.Errorf("other bytes at offset %d", offset)
				}
			}
		}
		return nil
	}))
}
