package dataset_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// readsAhead reports whether a loader without options prefetches lines as a T.
func readsAhead[T any](t *testing.T, fsys afero.Fs) (ahead bool) {
	dir := t.TempDir()
	files{"a.jsonl": strings.Repeat(`{"id":1}`+"\n", 9)}.writeTo(t, afero.NewOsFs(), dir)
	synctest.Test(t, func(t *testing.T) {
		s, err := dataset.JSONLines[T](t.Context(), dir, dataset.JSONOptions{Options: dataset.Options{FS: fsys, CacheDir: t.TempDir()}})
		testutil.Must(t, err)
		defer s.Close()
		l, err := loader.New(loader.From(s), loader.Options{})
		testutil.Must(t, err)
		defer l.Close()
		_, err = l.Next(t.Context())
		testutil.Must(t, err)
		synctest.Wait()
		ahead = l.Stats().Fetched > 1
	})
	return ahead
}

type selfDecoding struct{}

func (*selfDecoding) UnmarshalJSON([]byte) error { return nil }

type holding[T any] struct {
	ID    int
	Field T
	Next  *holding[T]
}

func TestLinesArePrefetchedUnlessThatRunsAUsersCode(t *testing.T) {
	testutil.Equal(t, []bool{
		readsAhead[json.RawMessage](t, nil), readsAhead[map[string]any](t, nil), readsAhead[holding[time.Time]](t, nil),
	}, []bool{true, true, true})
	testutil.Equal(t, []bool{
		readsAhead[selfDecoding](t, nil), readsAhead[holding[[][2]*selfDecoding]](t, nil), readsAhead[holding[map[netip.Addr]int]](t, nil),
		readsAhead[json.RawMessage](t, afero.NewOsFs()),
	}, []bool{false, false, false, false})
}

// countingTokens has enough samples to be mapped. Sample i starts with the token 4i.
func countingTokens(t *testing.T) *dataset.Set[[]int32] {
	tokens := make([]uint32, 40_001)
	for i := range tokens {
		tokens[i] = uint32(i)
	}
	s, err := open(t, map[string]string{"a": encode(tokens...)}, "a", dataset.TokenOptions{SeqLen: 4, Type: dataset.Uint32})
	testutil.Must(t, err)
	return s
}

func TestTokensOfABatchDoNotDisturbEachOther(t *testing.T) {
	l, err := loader.New(loader.From(countingTokens(t)).Shuffle(1), loader.Options{Batch: 7})
	testutil.Must(t, err)
	defer l.Close()
	var kept []loader.Batch[[][]int32]
	check := func(b loader.Batch[[][]int32]) {
		for i, sample := range b.Data {
			_ = append(sample, -1)
			first := 4 * int32(b.IDs[i])
			testutil.Equal(t, slices.Equal(sample, []int32{first, first + 1, first + 2, first + 3, first + 4}), true)
		}
	}
	for b, err := range l.All(t.Context()) {
		testutil.Must(t, err)
		if check(b); b.Step%3 == 0 {
			kept = append(kept, b)
		} else {
			b.Release()
		}
	}
	for _, b := range kept {
		check(b)
	}
}

// A stream may hold on to one sample in many, which must not keep the rest alive.
func TestTokensShareMemoryOnlyWithinABatch(t *testing.T) {
	src := loader.From(countingTokens(t))
	adjacent := func(src loader.Source[[]int32]) bool {
		l, err := loader.New(src, loader.Options{Batch: 2, Lanes: 1})
		testutil.Must(t, err)
		defer l.Close()
		b, err := l.Next(t.Context())
		testutil.Must(t, err)
		return unsafe.Add(unsafe.Pointer(&b.Data[0][0]), 5*4) == unsafe.Pointer(&b.Data[1][0])
	}
	testutil.Equal(t, []bool{adjacent(src), adjacent(src.Filter(func([]int32) bool { return true }))}, []bool{true, false})
}

func TestFaultsInMappedTokensAreNamed(t *testing.T) {
	s := countingTokens(t)
	all(t, s)
	f, err := os.OpenFile("a", os.O_WRONLY, 0)
	testutil.Must(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte{0xff}, 4*402+3)
	testutil.Must(t, err)
	testutil.WantError(t, s.GetBatch(t.Context(), []int64{1, 100, 2}, make([][]int32, 3)), "at offset 1600", "does not fit an int32")

	testutil.Must(t, f.Truncate(1000))
	testutil.WantError(t, s.GetBatch(t.Context(), []int64{1, 70, 2}, make([][]int32, 3)), "has shrunk")
}

func TestReleasedTokensAreReusedAsOneBlock(t *testing.T) {
	own := loader.From(countingTokens(t))
	for _, src := range []loader.Source[[]int32]{own.Shuffle(1), loader.Concat(own.Take(5001), own.Shuffle(1).Take(4999))} {
		l, err := loader.New(src, loader.Options{Batch: 4})
		testutil.Must(t, err)
		defer l.Close()
		blocks := make(map[*int32]bool)
		for b, err := range l.All(t.Context()) {
			testutil.Must(t, err)
			flat := loader.Flat(b)
			testutil.Equal(t, []int32{flat[0], flat[19], int32(len(flat))}, []int32{4 * int32(b.IDs[0]), 4*int32(b.IDs[3]) + 4, 20})
			testutil.Equal(t, &flat[0] == &b.Data[0][0], true)
			blocks[&flat[0]] = true
			// What the trainer does to its rows is seen by Flat, and by no later batch.
			b.Data[0], b.Data[1] = b.Data[1][:1], b.Data[0]
			testutil.Equal(t, loader.Flat(b)[:2], []int32{flat[5], flat[0]})
			b.Release()
		}
		testutil.Equal(t, len(blocks) < 300, true)
	}
}

func TestLargeSamplesAreNotReadFarAhead(t *testing.T) {
	const size = 1 << 20
	var members []string
	for i := range 60 {
		members = append(members, fmt.Sprint(i, ".bin"), strings.Repeat("x", size))
	}
	b := newBucket(t, files{"a.tar": tarOf(members...)})
	for _, stream := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s, err := dataset.WebDataset(t.Context(), "a.tar", dataset.WebDatasetOptions{Options: dataset.Options{Storage: b, Stream: stream, Logger: testutil.Quiet}})
			testutil.Must(t, err)
			defer s.Close()
			src := loader.From(s)
			if !stream {
				src = src.Filter(func(dataset.WebSample) bool { return true })
			}
			l, err := loader.New(src, loader.Options{Batch: 2, Lanes: 1})
			testutil.Must(t, err)
			defer l.Close()
			b.bytes.Store(0)
			_, err = l.Next(t.Context())
			testutil.Must(t, err)
			synctest.Wait()
			testutil.Equal(t, b.bytes.Load() < 9*size, true)
		})
	}
}
