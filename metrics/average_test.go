package metrics_test

import (
	"math"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

type golden struct {
	Beta    float64
	Updates []struct {
		Metrics, Want map[string]float64
		Weight        float64
	}
}

// throughACheckpoint returns what a resumed program would have.
func throughACheckpoint(t *testing.T, saved metrics.Averager) (loaded metrics.Averager) {
	t.Helper()
	store, err := checkpoint.Open(t.Context(), storage.FromAfero(simdisk.New(), "/c"), checkpoint.Options{})
	testutil.Must(t, err)
	defer store.Close()
	testutil.Must(t, store.Save(t.Context(), 1, checkpoint.State{"m": checkpoint.JSON(&saved)}))
	_, err = store.Load(t.Context(), checkpoint.State{"m": checkpoint.JSON(&loaded)})
	testutil.Must(t, err)
	return loaded
}

func TestAveragesEqualTheReferencesBitForBitAcrossResumes(t *testing.T) {
	for _, c := range testutil.JSONLines[golden](t, "metrics/averager.jsonl") {
		a := metrics.Averager{Beta: c.Beta}
		for _, u := range c.Updates {
			for name, value := range u.Metrics {
				a.Add(name, value, u.Weight)
			}
			a = throughACheckpoint(t, a)
			testutil.Equal(t, a.Values(), u.Want)
		}
	}
}

func TestWhatWouldSpoilAnAverageIsCounted(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	a := metrics.Average{Beta: 0.5}
	a.Add(nan, 0)
	testutil.Equal(t, math.IsNaN(a.Value()), true)
	a.Add(2, 1)
	bad := [][2]float64{{nan, 1}, {inf, 1}, {-inf, 1}, {1, nan}, {1, inf}, {1, -0.25}, {math.MaxFloat64, 2}}
	for _, pair := range bad {
		a.Add(pair[0], pair[1])
	}
	a.Add(5, 1)
	testutil.Equal(t, a, metrics.Average{Beta: 0.5, Total: 6, Weight: 1.5, LeftOut: int64(len(bad))})

	for _, beta := range []float64{-1, 99, nan} {
		a := metrics.Average{Beta: beta}
		a.Add(1, 1)
		testutil.Equal(t, math.IsNaN(a.Value()), true)
	}
}

func TestMergedPartsEqualTheWhole(t *testing.T) {
	var whole, merged metrics.Averager
	parts := make([]metrics.Averager, 3)
	for i, value := range []float64{1, 2, math.NaN(), 4, 5, 6, 7} {
		name := []string{"even", "odd"}[i%2]
		whole.Add(name, value, float64(i))
		parts[i%3].Add(name, value, float64(i))
	}
	for _, part := range parts {
		merged.Merge(part)
	}
	testutil.Equal(t, merged, whole)
}
