package arrow_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	library "github.com/apache/arrow-go/v18/arrow"

	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
)

func lines(rows []json.RawMessage) string {
	var all strings.Builder
	for _, row := range rows {
		all.WriteString(string(row) + "\n")
	}
	return all.String()
}

// The tests of package parquet compare this table with what pyarrow reads.
const sameInParquet = "../parquet/testdata/v2.parquet"

func TestEveryTypeIsReadAsFromParquet(t *testing.T) {
	type typed struct {
		Widest   *uint64 `arrow:"u64" parquet:"u64"`
		I8       *int8
		LongText *string
		Label    *string
		Fixed    *[3]byte
		UUID     *string
		Vast     *string
		Day, At  *time.Time
		Clock    *time.Duration
		Nothing  []int
		Tokens   []int32
		Large    []*int64
		Chat     []*struct{ Calls []*int16 }
		Meta     json.RawMessage
		Tags     map[string][]*int32
		ByNumber []struct {
			Key   int
			Value *string
		}
	}
	raw, err := rowsOf[json.RawMessage](parquet.Open[json.RawMessage](t.Context(), sameInParquet, parquet.Options{}))
	testutil.Must(t, err)
	want, err := rowsOf[typed](parquet.Open[typed](t.Context(), sameInParquet, parquet.Options{}))
	testutil.Must(t, err)
	for _, path := range []string{"testdata/plain.arrows", "testdata/zstd.arrow"} {
		testutil.Equal(t, lines(mustRead[json.RawMessage](t, path, arrow.Options{})), lines(raw))
		testutil.Equal(t, mustRead[typed](t, path, arrow.Options{}), want)
	}
}

func TestTypesThatParquetLacks(t *testing.T) {
	const path = "testdata/views.arrows"
	_, err := read[json.RawMessage](t, path, arrow.Options{})
	testutil.WantError(t, err, `column "runs": run_end_encoded cannot be read: leave the column out`)
	got := mustRead[json.RawMessage](t, path, arrow.Options{Columns: []string{"view", "lists", "bytes", "day", "at", "took", "price", "level"}})
	testutil.Equal(t, lines(got),
		`{"view":"a","lists":[1,-2],"bytes":[200,255],"day":"1969-12-31","at":"1969-12-31T23:59:59Z","took":1500,"price":"-0.05","level":7}
{"view":"more than the twelve bytes of a view","lists":null,"bytes":[],"day":null,"at":"1970-01-01T00:00:00Z","took":null,"price":null,"level":null}
`)
	type lists struct{ Lists, Bytes []int32 }
	testutil.Equal(t, mustRead[lists](t, path, arrow.Options{}), []lists{{[]int32{1, -2}, []int32{200, 255}}, {nil, []int32{}}})
}

func TestEachBatchHasTheDictionaryOfItsTime(t *testing.T) {
	testutil.Equal(t, mustRead[string](t, "testdata/deltas.arrows", arrow.Options{Columns: []string{"word"}}), []string{"a", "b", "c", "d"})
}

func TestFeatherFromPandas(t *testing.T) {
	testutil.Equal(t, lines(mustRead[json.RawMessage](t, "testdata/pandas.feather", arrow.Options{})), string(fixture(t, "pandas.jsonl")))
}

func TestNothingIsRoundedOrLeftAtZero(t *testing.T) {
	for values, want := range map[string]string{
		"[[2147483648]]": `d/0.arrow: row 1: column "x[]": 2147483648 does not fit int32`,
		"[[1, null]]":    `d/0.arrow: row 1: column "x[]": int32 cannot hold a null`,
	} {
		_, err := read[struct{ X []int32 }](t, "d", inFolder(t, stream(t, library.ListOf(int64s), []string{"[[1]]", values})))
		testutil.WantError(t, err, want)
	}
	floats := stream(t, library.PrimitiveTypes.Float64, []string{"[2, 0.1]"})
	_, err := read[struct{ X float32 }](t, "d", inFolder(t, floats))
	testutil.WantError(t, err, "0.1 would be rounded")
	_, err = read[struct{ X int }](t, "d", inFolder(t, floats))
	testutil.WantError(t, err, "d/0.arrow: field X", "float64 cannot be read into int")

	got, err := read[struct{ X int }](t, "d", inFolder(t, stream(t, int64s, []string{"[1]"}), floats))
	testutil.Equal(t, got, []struct{ X int }{{1}, {2}})
	testutil.WantError(t, err, "d/1.arrow: row 1", "0.1 does not fit int")
	_, err = read[json.RawMessage](t, "d", inFolder(t, floats, stream(t, library.BinaryTypes.String, nil)))
	testutil.WantError(t, err, "the schemas differ")
}
