package dataset_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// An edition is a store whose only file is in memory, and has a version.
type edition struct {
	storage.Backend
	content []byte
	version string
	onRead  func(offset int64, size int)
}

type editionFile struct {
	*bytes.Reader
	edition
}

func newEdition(size int) edition {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return edition{content: content, version: "1", onRead: func(int64, int) {}}
}

func (edition) String() string { return "mem://bucket" }

func (e edition) Open(context.Context, string) (storage.File, error) {
	return editionFile{bytes.NewReader(e.content), e}, nil
}

func (f editionFile) ReadAt(p []byte, offset int64) (int, error) {
	f.onRead(offset, len(p))
	return f.Reader.ReadAt(p, offset)
}

func (f editionFile) Version() string { return f.version }

func (editionFile) Close() error { return nil }

// readShuffled reads all of the file in a random order, and checks each byte.
func (e edition) readShuffled(opts dataset.Options) error {
	const seqLen = 4096
	opts.Storage = e
	s, err := dataset.Tokens("a.txt", dataset.TokenOptions{SeqLen: seqLen, NoTarget: true, Type: dataset.Bytes, Options: opts})
	if err != nil {
		return err
	}
	defer s.Close()
	for _, id := range rand.Perm(len(e.content) / seqLen) {
		tokens, err := s.Get(context.Background(), int64(id))
		if err != nil {
			return err
		}
		for i, token := range tokens {
			if byte(token) != e.content[id*seqLen+i] {
				return fmt.Errorf("sample %d is wrong", id)
			}
		}
	}
	return nil
}

const rankFileSize = 20 << 20

// readAsRank prints each read that reaches the store. It can write no file above a size, if one is given.
func readAsRank(args []string) error {
	if len(args) > 1 {
		signal.Ignore(syscall.SIGXFSZ)
		size, err := strconv.ParseUint(args[1], 10, 64)
		if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: size})); err != nil {
			return err
		}
	}
	e := newEdition(rankFileSize)
	e.onRead = func(offset int64, size int) {
		if offset+int64(size) > 64<<10 { // Stores get the start as they open a file.
			fmt.Printf("%d+%d\n", offset, size)
		}
	}
	return e.readShuffled(dataset.Options{CacheDir: args[0], CacheBytes: 1 << 30})
}

func TestRanksAndRestartsFetchEachBlockOnce(t *testing.T) {
	testutil.Slow(t)
	dir, out := t.TempDir(), new(testutil.Buffer)
	launch := func(ranks int) {
		var all []*exec.Cmd
		for range ranks {
			rank := testutil.Child(t, "rank", dir)
			rank.Stdout, rank.Stderr = out, os.Stderr
			testutil.Must(t, rank.Start())
			all = append(all, rank)
		}
		for _, rank := range all {
			testutil.Must(t, rank.Wait())
		}
	}
	launch(4)
	first := out.String()
	reads := make(map[string]int)
	for read := range strings.FieldsSeq(first) {
		reads[read]++
		testutil.Equal(t, reads[read], 1)
	}
	testutil.Equal(t, strings.Count(first, "+4194304\n"), rankFileSize>>22)
	launch(2)
	testutil.Equal(t, out.String(), first)

	blocks, err := filepath.Glob(dir + "/*/blocks/*")
	testutil.Must(t, err)
	testutil.Edit(t, afero.NewOsFs(), blocks[0], testutil.FlipBit)
	testutil.Must(t, os.Truncate(blocks[1], 1<<20))
	launch(2)
	testutil.Equal(t, strings.Count(strings.TrimPrefix(out.String(), first), "\n"), 2)
}

func TestAFullCacheCostsOnlySpeed(t *testing.T) {
	testutil.Slow(t)
	out, err := testutil.Child(t, "rank", t.TempDir(), "100000").CombinedOutput()
	testutil.Must(t, err)
	testutil.Equal(t, strings.Count(string(out), "cannot cache"), 1)
	testutil.Equal(t, strings.Count(string(out), "+4194304\n"), 1)
}

func TestAChangedRemoteFileIsNotServedFromTheCache(t *testing.T) {
	opts, e := dataset.Options{CacheDir: t.TempDir()}, newEdition(1<<20)
	testutil.Must(t, e.readShuffled(opts))
	e.content[500_000]++
	e.version = "2"
	testutil.Must(t, e.readShuffled(opts))
	e.content[0]++ // Another store has the same name and versions.
	testutil.Must(t, e.readShuffled(opts))
	e.version = ""
	testutil.Must(t, e.readShuffled(opts))
	e.content[500_000]++
	testutil.Must(t, e.readShuffled(opts))
}

func TestTheCapComesFromTheEnvironmentAndHoldsForAllSets(t *testing.T) {
	t.Setenv("CAIRN_CACHE_SIZE", "1MiB")
	opts := dataset.Options{CacheDir: t.TempDir(), Logger: testutil.Quiet}
	var sets sync.WaitGroup
	for i := range 3 {
		sets.Go(func() {
			e := newEdition(600 << 10)
			e.version = fmt.Sprint(i)
			if err := e.readShuffled(opts); err != nil {
				t.Error(err)
			}
		})
	}
	sets.Wait()
	size := 0
	for _, content := range testutil.Tree(t, opts.CacheDir) {
		size += len(content)
	}
	if size > 1<<20 || size < 1<<19 {
		t.Errorf("the cache holds %d bytes", size)
	}
	t.Setenv("CAIRN_CACHE_SIZE", "plenty")
	testutil.WantError(t, newEdition(1).readShuffled(opts), "CAIRN_CACHE_SIZE", "100GiB")
}
