package metriclog

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

// A flaky store counts its writes, and fails them while it is down.
type flaky struct {
	storage.Backend
	down atomic.Bool
	puts atomic.Int64
}

func (f *flaky) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	if f.puts.Add(1); f.down.Load() {
		return errors.New("down")
	}
	return f.Backend.Put(ctx, name, write)
}

func TestEntriesAreEitherStoredOrHandedToCheckpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, log := &flaky{Backend: storage.FromAfero(afero.NewMemMapFs(), "/run")}, new(testutil.Buffer)
		w := Start(store, 1, nil, nil, log.Warnings())
		var want []metrics.Point
		advance := func(steps int, wait time.Duration, wantUnstored, wantPuts int) {
			t.Helper()
			for range steps {
				p := metrics.Point{Step: int64(len(want) + 1), Value: float64(len(want)) / 3}
				want = append(want, p)
				w.Add(Entries{{"a", p}, {"b", p}})
			}
			time.Sleep(wait)
			synctest.Wait()
			testutil.Equal(t, []int{len(w.Unstored()), int(store.puts.Load())}, []int{wantUnstored, wantPuts})
			got, err := Read(t.Context(), store, Query{Attempt: 1, Unstored: w.Unstored(), Wanted: func(name string) bool { return name == "b" }})
			testutil.Must(t, err)
			testutil.Equal(t, got, map[string][]metrics.Point{"b": want})
		}
		advance(5, 0, 10, 0)
		advance(5, 3*interval, 0, 1)
		advance(segmentSize/2-10, 0, 0, 2)
		store.down.Store(true)
		advance(segmentSize, 2*interval, 2*segmentSize, 5)
		testutil.Equal(t, strings.Count(log.String(), "cannot store"), 1)
		store.down.Store(false)
		advance(1, interval, 0, 6)
		advance(1, 0, 2, 6)
		w.Close(t.Context())
		advance(0, 0, 0, 7)
		segments, err := List(t.Context(), store)
		testutil.Must(t, err)
		testutil.Equal(t, segments, []Segment{{Step: 1, Attempt: 1}, {Step: segmentSize/2 + 1, Attempt: 1}, {Step: 3*segmentSize/2 + 2, Attempt: 1}})
	})
}

func TestFrequentCheckpointsHoldFewEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &flaky{Backend: storage.FromAfero(afero.NewMemMapFs(), "/run")}
		w, most := Start(store, 1, nil, nil, testutil.Quiet), 0
		defer w.Close(t.Context())
		for step := range int64(3*maxCarried + 10) {
			w.Add(Entries{{"loss", metrics.Point{Step: step + 1}}})
			most = max(most, len(w.Unstored()))
			synctest.Wait()
		}
		testutil.Equal(t, []int{most, int(store.puts.Load())}, []int{maxCarried + 1, 3})
	})
}

func TestEveryDamagedByteIsNoticed(t *testing.T) {
	data, err := Entries{{"loss", metrics.Point{Step: 7, Value: 0.5}}, {"loss", metrics.Point{Step: 8, Value: -1}}}.MarshalBinary()
	testutil.Must(t, err)
	for i := range data {
		testutil.WantIs(t, new(Entries).UnmarshalBinary(data[:i]), checkedjson.ErrDamaged)
		data[i] ^= 4
		testutil.WantIs(t, new(Entries).UnmarshalBinary(data), checkedjson.ErrDamaged)
		data[i] ^= 4
	}
}
