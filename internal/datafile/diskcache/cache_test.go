package diskcache

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, map[string]func([]string) error{"hold": func(args []string) error {
		claim := New(args[0], 0, testutil.Quiet).Entry(Blocks, "a", 0).Claim(context.Background(), time.Hour)
		defer claim.Release()
		fmt.Println(claim.Stores())
		time.Sleep(time.Hour)
		return nil
	}})
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func store(t *testing.T, e *Entry, content []byte) {
	claim := e.Claim(t.Context(), time.Hour)
	defer claim.Release()
	claim.Store(t.Context(), content)
}

func usage(t *testing.T, c *Cache) (total int64) {
	for _, kind := range []Kind{Blocks, Indexes} {
		_, cost, err := c.list(kind, "")
		testutil.Must(t, err)
		total += cost
	}
	return total
}

func TestAnEntryGivesBackAnyPartOfItsVersion(t *testing.T) {
	c := New(t.TempDir(), 0, testutil.Quiet)
	for _, size := range []int{3*chunkPages*pageSize + 5, chunkPages * pageSize, pageSize + 1, pageSize, pageSize - 1, 1, 0} {
		e, content := c.Entry(Blocks, "a", 1), noise(size)
		store(t, e, content)
		testutil.Equal(t, e.Load() != nil && bytes.Equal(e.Load(), content), true)
		for range 100 {
			from := rand.IntN(size + 1)
			p := make([]byte, rand.IntN(size-from+1))
			if !e.ReadAt(p, int64(from), int64(size)) || !bytes.Equal(p, content[from:from+len(p)]) {
				t.Fatalf("%d bytes at %d of %d", len(p), from, size)
			}
		}
		testutil.Equal(t, c.Entry(Blocks, "a", 2).Load() == nil, true)
	}
}

func TestDamageIsAMiss(t *testing.T) {
	c := New(t.TempDir(), 0, testutil.Quiet)
	e, other, content := c.Entry(Blocks, "a", 0), c.Entry(Blocks, "b", 0), noise(2*pageSize+9)
	store(t, e, content)
	store(t, other, content)
	good, err := os.ReadFile(e.path)
	testutil.Must(t, err)
	misplaced, err := os.ReadFile(other.path)
	testutil.Must(t, err)
	damaged := [][]byte{misplaced, make([]byte, len(good)), bytes.Join([][]byte{good[stride : 2*stride], good[:stride], good[2*stride:]}, nil)}
	for _, i := range []int{0, 1, sumSize, pageSize - 1, pageSize, stride - 1, stride, stride + sumSize, 2 * stride, len(good) - sumSize, len(good) - 1} {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1
		damaged = append(damaged, flipped, good[:i])
	}
	for i, data := range damaged {
		testutil.Must(t, os.WriteFile(e.path, data, 0o600))
		if e.Load() != nil || e.ReadAt(make([]byte, len(content)), 0, int64(len(content))) {
			t.Errorf("damage %d is served", i)
		}
	}
}

func TestWritersKeepUnderTheCapAndSpareIndexes(t *testing.T) {
	const limit = 1 << 20
	dir := t.TempDir()
	c := New(dir, limit, testutil.Quiet)
	index := c.Entry(Indexes, "index", 0)
	store(t, index, noise(limit/4))
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			own := New(dir, limit, testutil.Quiet)
			for i := range 50 {
				store(t, own.Entry(Blocks, fmt.Sprint(w, " ", i), 0), noise(50<<10))
			}
		})
	}
	writers.Wait()
	if used := usage(t, c); used > limit || used < limit/2 {
		t.Errorf("%d bytes are in use", used)
	}
	testutil.Equal(t, index.Load() != nil, true)

	// Neither a lost ledger nor indexes alone lift the cap.
	testutil.Must(t, os.WriteFile(filepath.Join(c.dir, ledgerName), make([]byte, 16), 0o600))
	for i := range 10 {
		store(t, c.Entry(Indexes, fmt.Sprint(i), 0), noise(limit/4))
		testutil.Equal(t, usage(t, c) <= limit, true)
	}
	before := usage(t, c)
	store(t, c.Entry(Indexes, "huge", 0), noise(limit))
	testutil.Equal(t, usage(t, c), before)
}

func TestWhatWasReadLastStays(t *testing.T) {
	c := New(t.TempDir(), 10*minCost, testutil.Quiet)
	entry := func(i int) *Entry { return c.Entry(Blocks, fmt.Sprint(i), 0) }
	for i := range 10 {
		store(t, entry(i), noise(1))
		testutil.Must(t, os.Chtimes(entry(i).path, time.Time{}, time.Unix(int64(i), 0)))
	}
	entry(0).Load()
	store(t, entry(10), noise(1))
	testutil.Equal(t, []bool{entry(0).Load() != nil, entry(1).Load() != nil, entry(9).Load() != nil}, []bool{true, false, true})
}

func TestAHolderThatDiesOrHangsBlocksNobody(t *testing.T) {
	for _, killed := range []bool{true, false} {
		dir := t.TempDir()
		holder := testutil.Child(t, "hold", dir)
		out, err := holder.StdoutPipe()
		testutil.Must(t, err)
		testutil.Must(t, holder.Start())
		line, _ := bufio.NewReader(out).ReadString('\n')
		testutil.Equal(t, line, "true\n")

		e, patience := New(dir, 0, testutil.Quiet).Entry(Blocks, "a", 0), time.Millisecond
		_, free := e.TryClaim(t.Context())
		testutil.Equal(t, free, false)
		if killed {
			patience = time.Hour
			testutil.Must(t, holder.Process.Kill())
		}
		claim := e.Claim(t.Context(), patience)
		claim.Store(t.Context(), []byte("x"))
		claim.Release()
		testutil.Equal(t, e.Load(), []byte("x"))
		_, _ = holder.Process.Kill(), holder.Wait()
	}
}

func TestTheFolderIsPrivateAndMayBeDeleted(t *testing.T) {
	dir, log := filepath.Join(t.TempDir(), "cache"), new(testutil.Buffer)
	c := New(dir, 0, log.Warnings())
	for _, disturb := range []func() error{
		func() error { return nil },
		func() error { return os.Chmod(c.dir, 0o770) },
		func() error { return os.RemoveAll(dir) },
	} {
		testutil.Must(t, disturb())
		store(t, c.Entry(Blocks, "a", 0), []byte("secret"))
		testutil.Equal(t, c.Entry(Blocks, "a", 0).Load(), []byte("secret"))
		testutil.Must(t, filepath.Walk(c.dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && isOpen(info) {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			return err
		}))
	}
	testutil.Equal(t, log.String(), "")

	// Whoever can write to a shared folder could plant a link there.
	elsewhere := filepath.Join(dir, "elsewhere")
	testutil.Must(t, os.Rename(c.dir, elsewhere))
	testutil.Must(t, os.Symlink(elsewhere, c.dir))
	c = New(dir, 0, log.Warnings())
	store(t, c.Entry(Blocks, "b", 0), []byte("secret"))
	testutil.Equal(t, c.Entry(Blocks, "a", 0).Load() == nil, true)
	testutil.Equal(t, len(testutil.Tree(t, elsewhere+"/blocks")), 1)
	testutil.WantText(t, log.String(), "is not a folder of this user")
}
