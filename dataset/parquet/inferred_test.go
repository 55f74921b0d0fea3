package parquet_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
)

func TestShardsWhoseTypesPandasInferred(t *testing.T) {
	const shards, lines = "testdata/inferred/*.parquet", "testdata/inferred/rows.jsonl"
	wantRows(t, shards, lines)
	type row[N any] struct {
		N     *N
		Score *float64
		Note  *string
		Tags  []*string
		Meta  *struct{ K *N }
		Chat  []struct{ Role string }
	}
	want := marshal(t, decodeLines[row[float64]](t, lines))
	testutil.Equal(t, marshal(t, all[row[int32]](t, shards, parquet.Options{})), want)
	testutil.Equal(t, marshal(t, all[row[float32]](t, "testdata/inferred/{0,1,2}.parquet", parquet.Options{})), want)

	_, err := tryAll[struct{ Score *int }](t.Context(), shards, parquet.Options{})
	testutil.WantError(t, err, `1.parquet: row 0: column "score": 0.5 does not fit int`)
	_, err = tryAll[struct{ Note string }](t.Context(), shards, parquet.Options{})
	testutil.WantError(t, err, "0.parquet: row 0", "cannot hold a null")
}

func TestNumbersOfAnotherKindAreExactOrAnError(t *testing.T) {
	opts := holding(t, column(t, 1.0), column(t, int64(-1<<63)), column(t, int64(1<<53+1)))
	got, err := tryAll[struct{ X float64 }](t.Context(), "data", opts)
	testutil.Equal(t, got, []struct{ X float64 }{{1}, {-1 << 63}})
	testutil.WantError(t, err, "9007199254740993 does not fit float64")
	_, err = tryAll[struct{ X float32 }](t.Context(), "data", holding(t, column(t, 1.0), column(t, int64(1<<24+1))))
	testutil.WantError(t, err, "16777217 does not fit float32")

	for _, x := range []float64{1 << 53, math.NaN(), math.Inf(1), -1} {
		_, err = tryAll[struct{ X uint64 }](t.Context(), "data", holding(t, column(t, x), column(t, int64(1))))
		testutil.WantError(t, err, "does not fit uint64")
	}
	testutil.WantError(t, opening[struct{ X int }](holding(t, column(t, 1.0), column(t, 2.0))), "field X", "float64 cannot be read into int")
}

func TestValuesOfOtherKindsAreRefused(t *testing.T) {
	for want, other := range map[string][]byte{
		`column "x" is string in data/a.parquet, but int64 in data/b.parquet`:    column(t, int64(1)),
		`column "x" is string in data/a.parquet, but binary in data/b.parquet`:   column(t, []byte("b")),
		`column "x[]" is missing in data/a.parquet, but int64 in data/b.parquet`: column(t, []int64{1}),
	} {
		testutil.WantError(t, opening[json.RawMessage](holding(t, column(t, "a"), other)), want)
	}
}
