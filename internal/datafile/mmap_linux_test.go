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

	"github.com/cairn/cairn/internal/testutil"
)

// mappedFile returns a file that has been read often enough to be mapped.
func mappedFile(t *testing.T, size int) (*File, []byte) {
	content, path := make([]byte, size), filepath.Join(t.TempDir(), "data")
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	testutil.Must(t, os.WriteFile(path, content, 0o666))
	g, err := NewGroup(Options{})
	testutil.Must(t, err)
	t.Cleanup(func() {
		testutil.Must(t, g.Close())
		testutil.Equal(t, mappedBytes.Load(), 0)
	})
	f, err := g.Open(t.Context(), path, 1)
	testutil.Must(t, err)
	if _, err := unix.Preadv2(local(f).fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT); err != nil {
		t.Skip("the file system does not say what is cached:", err)
	}
	for range 2 * mapAfter {
		testutil.Must(t, f.Fill(t.Context(), make([]byte, 1), 0))
	}
	testutil.Equal(t, f.mapped.Load() != 0, true)
	return f, content
}

func local(f *File) *localFile { return f.handle.(*localFile) }

func TestMappedReadsEqualTheFile(t *testing.T) {
	f, content := mappedFile(t, 5*os.Getpagesize()+123)
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		offset := r.IntN(len(content))
		got := make([]byte, r.IntN(len(content)-offset+1))
		f.Prefetch(int64(offset), int64(len(got)))
		testutil.Must(t, f.Fill(t.Context(), got, int64(offset)))
		testutil.Equal(t, bytes.Equal(got, content[offset:][:len(got)]), true)
	}
	testutil.Equal(t, local(f).unmappable.Load(), false)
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
	testutil.Equal(t, []bool{view(3*page, 0, 5*page-100), view(0, 5*page-99), view(-1, 0)}, []bool{true, false, false})

	testutil.Must(t, os.Truncate(f.Path, 2*page+50))
	testutil.Equal(t, f.View([]int64{2 * page}, 100, func(int, []byte) {}), false)
	testutil.Must(t, f.group.Close())
	testutil.Equal(t, view(0), false)
}

// The rest of a page in which a file now ends reads as zeros, with no fault.
func TestAMappedFileThatShrinksGivesNoZeros(t *testing.T) {
	page := int64(os.Getpagesize())
	for _, size := range []int64{0, 10, page, page + 10, 3*page + 10, 4 * page, 4*page + 10} {
		f, content := mappedFile(t, int(4*page+500))
		testutil.Must(t, os.Truncate(f.Path, size))
		testutil.WantError(t, f.Fill(t.Context(), make([]byte, 20), max(size-5, 0)), f.Name, "has shrunk")
		left, err := io.ReadAll(io.LimitReader(f.Reader(t.Context(), 0), size))
		testutil.Must(t, err)
		testutil.Equal(t, bytes.Equal(left, content[:size]), true)
		testutil.Must(t, f.group.Close())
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
		testutil.Must(t, err)
		files = append(files, f)
	}

	testutil.Must(t, Each(8, func(reader int) error {
		r, got := rand.New(rand.NewPCG(1, uint64(reader))), make([]byte, 100)
		for range 30 {
			f := files[r.IntN(len(files))]
			for range 2 * mapAfter {
				offset := r.IntN(len(content) - len(got))
				f.Prefetch(int64(offset), int64(len(got)))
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
