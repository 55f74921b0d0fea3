package parquet_test

import (
	"context"
	"encoding/json"
	"math"
	"testing"
	"time"

	writer "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
)

func TestPublicFiles(t *testing.T) {
	for _, c := range []struct {
		name             string
		rows, first, sum int
	}{
		{"alltypes_plain.snappy.parquet", 2, 6, 13},
		{"alltypes_tiny_pages.parquet", 7300, 122, 26_641_350},
	} {
		path, sum := testutil.Sample(t, "parquet/"+c.name), 0
		rows := all[struct{ ID int }](t, path, parquet.Options{})
		for _, row := range rows {
			sum += row.ID
		}
		testutil.Equal(t, []int{len(rows), rows[0].ID, sum}, []int{c.rows, c.first, c.sum})
		testutil.Equal(t, len(all[json.RawMessage](t, path, parquet.Options{})), c.rows)
	}
	int96 := all[time.Time](t, testutil.Sample(t, "parquet/alltypes_plain.snappy.parquet"), parquet.Options{Columns: []string{"timestamp_col"}})
	testutil.Equal(t, int96[1], time.Date(2009, 4, 1, 0, 1, 0, 0, time.UTC))
}

func TestPyarrowAsJSON(t *testing.T) {
	for _, path := range pyarrowFiles {
		t.Run(path, func(t *testing.T) { wantRows(t, path, "testdata/rows.jsonl") })
	}
}

// A typedRow has the columns of write.py that encoding/json can read from their JSON too.
type typedRow struct {
	numbered
	Flag     *bool
	I8       *int8
	I32      *int64
	U32      *uint32
	U64      *uint64
	Text     *string
	LongText *string `json:"long_text"`
	Label    *string
	Blob     []byte
	Fixed    []byte
	UUID     *string
	Price    *string
	Vast     *string
	At       *time.Time
	Nothing  *int
	Tokens   []int32
	Large    []*int64
	Nested   [][]*string
	Chat     []*struct {
		Calls []*int16
		Role  string
	}
	Meta *struct{ Inner *struct{ N *int } }
	Tags map[string][]*int32
	Pair []struct {
		Key   int
		Value *string
	} `json:"by_number"`
	Ignored string `json:"-"`
}

type numbered struct{ ID int64 }

func wantTypedRows(t *testing.T, path, jsonLines string) {
	t.Helper()
	got := all[typedRow](t, path, parquet.Options{})
	for i, want := range decodeLines[typedRow](t, jsonLines) {
		// As JSON, nil and empty differ.
		testutil.Equal(t, marshal(t, got[i]), marshal(t, want))
	}
}

func TestPyarrowAsStructs(t *testing.T) {
	for _, path := range pyarrowFiles {
		t.Run(path, func(t *testing.T) { wantTypedRows(t, path, "testdata/rows.jsonl") })
	}
}

// column returns a file with one column, x.
func column[V any](t *testing.T, values ...V) []byte {
	type row struct {
		X V `parquet:"x"`
	}
	rows := make([]row, len(values))
	for i, v := range values {
		rows[i].X = v
	}
	return encode(t, rows)
}

// annotated returns the file with a legacy annotation on its last leaf.
func annotated(t *testing.T, file []byte, as deprecated.ConvertedType) []byte {
	return editFooter(t, file, func(m *format.FileMetaData) {
		e := &m.Schema[len(m.Schema)-1]
		e.LogicalType, e.ConvertedType = format.LogicalType{}, thrift.Null[deprecated.ConvertedType]{V: as, Valid: true}
	})
}

func readX[T any](t *testing.T, file []byte) ([]T, error) {
	opts := holding(t, file)
	opts.Columns = []string{"x"}
	return tryAll[T](t.Context(), "data", opts)
}

func wantX[T any](t *testing.T, file []byte, want ...T) {
	t.Helper()
	got, err := readX[T](t, file)
	testutil.Must(t, err)
	testutil.Equal(t, got, want)
}

func refusedX[T any](t *testing.T, file []byte, phrases ...string) {
	t.Helper()
	_, err := readX[T](t, file)
	testutil.WantError(t, err, append(phrases, "data/a.parquet", `column "x`)...)
}

func TestValuesThatFit(t *testing.T) {
	type token int32
	wantX(t, column(t, []int64{1, 65535}, nil), []uint16{1, 65535}, nil)
	wantX(t, column(t, []int64{-1, 2}), []token{-1, 2})
	wantX(t, column(t, []int32{1, 255}), []byte{1, 255})
	wantX(t, column(t, []uint32{1, math.MaxUint32}), []int64{1, math.MaxUint32})
	wantX(t, column(t, []float32{1.5, -2}), [2]float32{1.5, -2})
	wantX(t, column(t, 0.25, math.Inf(-1)), float32(0.25), float32(math.Inf(-1)))
	wantX(t, column(t, [3]byte{1, 2, 3}), [3]byte{1, 2, 3})
	wantX(t, column(t, map[string]int32{"a": 1, "b": 2}), map[string]int{"a": 1, "b": 2})
	wantX(t, column(t, []byte("é")), "é")
	wantX(t, annotated(t, column(t, int32(-1)), deprecated.Uint32), int64(math.MaxUint32))
	wantX(t, annotated(t, column(t, int32(-1)), deprecated.Date), time.Date(1969, 12, 31, 0, 0, 0, 0, time.UTC))
	wantX(t, annotated(t, column(t, int64(-1)), deprecated.TimestampMillis), time.UnixMilli(-1))
	wantX(t, annotated(t, column(t, int32(1500)), deprecated.TimeMillis), 1500*time.Millisecond)
}

func TestValuesThatDoNotFit(t *testing.T) {
	one := int64(1)
	refusedX[[]int32](t, column(t, []int64{1}, []int64{2, 1 << 31}), "row 1", "2147483648 does not fit int32")
	refusedX[[]uint16](t, column(t, []int32{-1}), "row 0", "-1 does not fit uint16")
	refusedX[[]int64](t, column(t, []uint64{1 << 63}), "9223372036854775808 does not fit int64")
	refusedX[[]int32](t, column(t, []uint32{1 << 31}), "2147483648 does not fit int32")
	refusedX[uint64](t, column(t, int64(-1)), "-1 does not fit uint64")
	refusedX[int64](t, column(t, &one, &one, nil), "row 2", "int64 cannot hold a null: use *int64")
	refusedX[float32](t, column(t, 0.5, 0.1), "row 1", "0.1 would be rounded")
	refusedX[[3]int32](t, column(t, []int32{1, 2}), "a list of 2 does not fit [3]int32")
	refusedX[[2]byte](t, column(t, "abc"), "3 bytes do not fit")
	refusedX[string](t, column(t, "a\xff"), "not UTF-8")
	refusedX[json.RawMessage](t, column(t, "a\xff"), "not UTF-8")
	refusedX[time.Duration](t, annotated(t, column(t, int32(-1)), deprecated.TimeMillis), "not a time of day")

	_, err := tryAll[struct{ Large []int64 }](t.Context(), pyarrowFiles[0], parquet.Options{})
	testutil.WantError(t, err, `column "large[]": int64 cannot hold a null`)
}

func TestTypesThatDoNotFit(t *testing.T) {
	refusedX[string](t, column(t, int64(1)), "int64 cannot be read into string")
	refusedX[int](t, column(t, 1.0), "float64 cannot be read into int")
	refusedX[float64](t, column(t, int32(1)), "int32 cannot be read into float64")
	refusedX[time.Duration](t, column(t, int64(1)), "int64 cannot be read into time.Duration")
	refusedX[int64](t, column(t, time.Unix(1, 0)), "timestamp")
	refusedX[int32](t, column(t, []int32{1}), "a list cannot be read into int32")
	refusedX[[]int32](t, column(t, "text"), "string cannot be read into []int32")
	refusedX[any](t, column(t, true), "bool cannot be read into interface")
	refusedX[json.RawMessage](t, annotated(t, column(t, 1.0), deprecated.Date), "date stored as DOUBLE cannot be read")
}

func TestAKeyThatComesTwice(t *testing.T) {
	type pair struct {
		Key   string `parquet:"key"`
		Value int32  `parquet:"value"`
	}
	type pairs struct {
		Pairs []pair `parquet:"key_value"`
	}
	file := editFooter(t, column(t, pairs{[]pair{{"a", 1}, {"a", 2}}}), func(m *format.FileMetaData) {
		m.Schema[1].LogicalType.Value = new(format.MapType)
	})
	refusedX[map[string]int32](t, file, `the key "a" comes twice`)
	wantX(t, file, []pair{{"a", 1}, {"a", 2}})
}

func TestListsOfOlderWriters(t *testing.T) {
	type item struct {
		N int32 `parquet:"n"`
	}
	asList := func(m *format.FileMetaData) { m.Schema[1].LogicalType.Value = new(format.ListType) }
	wantX(t, editFooter(t, column(t, struct{ Element []int32 }{[]int32{1, 2}}), asList), []int32{1, 2})
	wantX(t, editFooter(t, column(t, struct {
		Items []item `parquet:"array"`
	}{[]item{{1}, {2}}}), asList), []item{{1}, {2}})
	wantX(t, editFooter(t, column(t, struct{ Bag []item }{[]item{{1}, {2}}}), asList), []int32{1, 2})
}

func TestChoosingColumns(t *testing.T) {
	type row struct {
		InputIDs []int32 `parquet:"input_ids"`
		Lower    int32   `parquet:"ab"`
		Upper    int32   `parquet:"A_B"`
	}
	file := encode(t, []row{{[]int32{7}, 1, 2}}, writer.Compression(&writer.Snappy))
	with := func(columns ...string) parquet.Options {
		opts := holding(t, file)
		opts.Columns = columns
		return opts
	}
	testutil.Equal(t, all[*struct{ InputIDs []int }](t, "data", with())[0].InputIDs, []int{7})
	testutil.Equal(t, string(all[json.RawMessage](t, "data", with("A_B", "input_ids"))[0]), `{"A_B":2,"input_ids":[7]}`)

	type untagged struct{ Labels []int }
	type tagged struct {
		IDs []int `parquet:"inputids"`
	}
	type hidden struct {
		ab int `parquet:"ab"` //nolint:unused // That is the mistake.
	}
	for phrase, err := range map[string]error{
		`a.parquet: field Labels: there is no column "Labels" among ["input_ids" "ab" "A_B"]`: opening[untagged](with()),

		`no column "inputids"`:           opening[tagged](with()),
		`no column "AB"`:                 opening[int](with("AB")),
		`could mean any of ["ab" "A_B"]`: opening[struct{ AB int }](with()),
		"is not exported":                opening[hidden](with()),
		"embeds a pointer":               opening[struct{ *row }](with()),
		"no column is chosen":            opening[struct{}](with()),
		"leave Columns empty":            opening[row](with("ab")),
		"holds one column":               opening[int](with()),
		"named twice":                    opening[json.RawMessage](with("ab", "ab")),
	} {
		testutil.WantError(t, err, phrase)
	}
}

func opening[T any](opts parquet.Options) error {
	s, err := parquet.Open[T](context.Background(), "data", opts)
	if err != nil {
		return err
	}
	return s.Close()
}

func TestSchemasThatDiffer(t *testing.T) {
	type narrow struct {
		Text *string `parquet:"text"`
		ID   int32   `parquet:"id"`
	}
	text := "b"
	opts := holding(t, encode(t, documents(1, 2)), encode(t, []narrow{{&text, 2}}))
	testutil.Equal(t, all[struct{ Text string }](t, "data", opts), []struct{ Text string }{{"b"}, {"b"}})
	testutil.Equal(t, all[struct{ ID int }](t, "data", opts), []struct{ ID int }{{1}, {2}})
	testutil.WantError(t, opening[struct{ Tokens []int }](opts), "data/b.parquet", `no column "Tokens"`)

	opts = holding(t, column(t, "a"), encode(t, []struct {
		X string `parquet:"x"`
		Y bool   `parquet:"y"`
	}{{}}))
	testutil.WantError(t, opening[json.RawMessage](opts), `column "y" is missing in data/a.parquet, but bool in data/b.parquet`)

	// These differ in the names within their lists, and in how decimals are stored.
	opts = parquet.Options{}
	opts.More = pyarrowFiles[1:]
	testutil.Equal(t, len(all[json.RawMessage](t, pyarrowFiles[0], opts)), 48)
}
