package dataset_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

func TestJSONArraysAsPeopleSaveThem(t *testing.T) {
	type row struct{ Text string }
	array := "[\n  {\n    \"text\": \"],\\\\\"\n  },\n  {\"text\": \"" + awkward + "\"} ,{\"text\": \"\\\"}\", \"more\": [{}]}\n]\n"
	for field, text := range map[string]string{"": array, "data": "{\n\"meta\": {\"data\": [1]},\n\"data\": " + array + ", \"n\": 3}\n"} {
		inEveryWay(t, text, []row{{`],\`}, {awkward}, {`"}`}}, func(opts dataset.Options) (*dataset.Set[row], error) {
			return dataset.JSONLines[row](t.Context(), "d/*", dataset.JSONOptions{Field: field, Options: opts})
		})
	}
}

func TestJSONIsReadAsMeantOrRefused(t *testing.T) {
	const chat = `{"messages": [{"role": "user", "content": "hi"}], "tools": [{"name": "f"}]}`
	long := `{"text": "` + strings.Repeat("x", 100_000) + `", "rows": [{}]}`
	for _, c := range []struct {
		files files
		field string
		want  string // the samples, or a part of the error
	}{
		{files{"a.json": `[1, "two",[3], {"n": 4}]`}, "", `[1 "two" [3] {"n": 4}]`},
		{files{"a.json": `[]`, "b.json": "[\n]", "c.json": "", "d.json": "[1\n,2]"}, "", `[1 2]`},
		{files{"a.jsonl": "[{\n\"n\":1}]"}, "", "[{\n\"n\":1}]"},
		{files{"a.json": "[[1],\n[2]]"}, "", "[[1] [2]]"},
		{files{"a.json": "[1]\n[2]"}, "", "[[1] [2]]"},
		{files{"a.jsonl": "[1, 2]"}, "", "[[1, 2]]"},
		{files{"a.jsonl": `[{}, {}]`}, "", `a.jsonl: it is one JSON array: set Field to "[]"`},
		{files{"a.jsonl": `[{}, {}]`}, "[]", `[{} {}]`},
		{files{"a.jsonl": `[{}, {}]`}, ".", `[[{}, {}]]`},
		{files{"a.json": "[1]\n[2]", "b.json": "[3, 4]"}, "", `b.json: it is one JSON array`},

		{files{"a.json": `{"v": 1, "train": ["x"], "test": []}`}, "", `a.json: it is one JSON object, with arrays in ["train" "test"]: set Field`},
		{files{"a.json": `{"v": 1, "train": ["x"], "test": []}`}, "train", `["x"]`},
		{files{"a.json": `{"v": 1, "train": ["x"]}`}, "data", `it has no Field "data", but ["v" "train"]`},
		{files{"a.json": `{"v": 1}`}, "v", `at offset 6: invalid JSON: it has '1' in place of ["["]`},
		{files{"a.json": "{\"data\": [\n{},\n{}\n]}"}, "", `with arrays in ["data"]`},
		{files{"a.jsonl": `{"data": [1]}` + "\n\n", "b.jsonl": `{"data": [2]}`}, "", `a.jsonl: it is one JSON object`},
		{files{"a.json": `{"text":{"0":"x","1":"y"},"n":{"0":1,"1":2}}`}, "", `save it with orient="records"`},
		{files{"a.jsonl": `{"data": [1]}`}, ".", `[{"data": [1]}]`},
		{files{"a.jsonl": long + "\n \n"}, "", `with arrays in ["rows"]`},
		{files{"a.jsonl": long + "\n \n1"}, "", "[" + long + " 1]"},
		{files{"a.jsonl": `{"tokens": [1]}`}, "", `[{"tokens": [1]}]`},
		{files{"a.json": chat}, "", "[" + chat + "]"},
		{files{"a.json": "{\"v\":[1]}\n{\"v\":[2]}", "b.json": `{"v":[3]}`}, "", `[{"v":[1]} {"v":[2]} {"v":[3]}]`},
		{files{"a.json": "{\n\"v\":1}\n{\n\"v\":2}"}, "", `with the keys ["v"]: set Field to "."`},
		{files{"a.json": "{\n\"v\":1}\n{\n\"v\":2}"}, ".", "[{\n\"v\":1} {\n\"v\":2}]"},

		{files{"a.json": "[1, 2"}, "", "a.json: at offset 5: the JSON is cut off"},
		{files{"a.json": `{"data": [1], "v": "`}, "data", "the JSON is cut off"},
		{files{"a.json": "[1, 2,]"}, "", "at offset 6: invalid JSON: it has ']' in place of a value"},
		{files{"a.json": "[1 2]"}, "", "at offset 3: invalid JSON: it has '2' in place of"},
		{files{"a.json": "[1, tru]"}, "", "at offset 4: invalid JSON"},
		{files{"a.json": "[\n1]\n[2]"}, "", "at offset 5: more follows its first value"},
		{files{"a.json": `{"data": [1], "data": [2]}`}, "data", `it has the key "data" twice`},
	} {
		opts := dataset.JSONOptions{Field: c.field, Options: c.files.inMemory(t)}
		for _, opts.Stream = range []bool{false, true} {
			samples, err := readAll(dataset.JSONLines[json.RawMessage](t.Context(), "*", opts))
			if got := fmt.Sprintf("%s", samples); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%.80q: got %.80s, %v; want %.80s", c.files, got, err, c.want)
			}
		}
	}
}

func TestAnObjectIsASampleIfTheStructHasAPlaceForItsArray(t *testing.T) {
	type row struct{ Data []int }
	testutil.Equal(t, printed(dataset.JSONLines[row](t.Context(), "a", dataset.JSONOptions{Options: files{"a": `{"data": [1, 2]}`}.inMemory(t)})), "[{[1 2]}]")
}

// oneLine returns what a line is decoded to, or its error.
func oneLine[T any](t *testing.T, line string) string {
	return printed(dataset.JSONLines[T](t.Context(), "a", dataset.JSONOptions{Field: dataset.WholeValues, Options: files{"a": line}.inMemory(t)}))
}

type rawText struct{ json.RawMessage }

func (r rawText) String() string { return string(r.RawMessage) }

type pointed struct{ P *float32 }

func (p pointed) String() string { return fmt.Sprint(*p.P) }

func TestPythonsNaNAndInfinity(t *testing.T) {
	type inner struct{ F float32 }
	type row struct {
		inner
		Text string
		When time.Time
		N    int
		List []float64
		Map  map[string]inner
		Any  any
	}
	const zero = "0001-01-01 00:00:00 +0000 UTC"
	for got, want := range map[string]string{
		oneLine[row](t, `{"text": NaN, "when": NaN, "f": NaN, "n": 1}`):                    "[{{NaN}  " + zero + " 1 [] map[] <nil>}]",
		oneLine[row](t, `{"text": "NaN \" NaN", "list": [1,NaN,-Infinity,Infinity,0]}`):    `NaN " NaN ` + zero + " 0 [1 NaN -Inf +Inf 0]",
		oneLine[row](t, `{"map": {"a": {"f": Infinity}}, "any": [{"b": NaN}, -Infinity]}`): "map[a:{+Inf}] [map[b:NaN] -Inf]",
		oneLine[row](t, `{"other": NaN, "n": 0}`):                                          "[{{0}  " + zero,
		oneLine[row](t, `{"n": NaN}`):                                                      "line 1: its NaN needs a float: it cannot be stored in a field of the type int",
		oneLine[row](t, `{"text": Infinity}`):                                              "line 1: its Infinity needs a float",
		oneLine[row](t, `{"f": NaNa}`):                                                     "line 1: invalid JSON",
		oneLine[row](t, `{"f": NaN, "n": "1"}`):                                            "line 1: json: cannot unmarshal string",
		oneLine[[]*uint8](t, `[1, NaN]`):                                                   "type uint8",
		oneLine[[]*string](t, `[NaN]`):                                                     "[[<nil>]]",
		oneLine[pointed](t, `{"p": -Infinity}`):                                            "[-Inf]",
		oneLine[any](t, `NaN`):                                                             "[NaN]",
		oneLine[rawText](t, `{"a": NaN, "b": [-Infinity, "NaN"]}`):                         `[{"a": null, "b": [null, "NaN"]}]`,
	} {
		testutil.WantText(t, got, want)
	}
}

// The files are those that testdata/write.py has pandas write.
func TestAFrameInEachWayThatPandasWritesIt(t *testing.T) {
	type row struct {
		Text  string
		Score any
	}
	const first = "say \"hi\",\nthen\tgo"
	for name, c := range map[string]struct{ field, missing string }{
		"records.json": {"", "<nil>"}, "indented.json.gz": {"", "<nil>"}, "table.json": {"data", "<nil>"}, "dumps.jsonl": {"", "NaN"},
	} {
		got := printed(dataset.JSONLines[row](t.Context(), "testdata/frame_"+name, dataset.JSONOptions{Field: c.field}))
		testutil.Equal(t, got, "[{"+first+" 0.5} { 2} {é😀 "+c.missing+"}]")
	}
	for _, name := range []string{"frame.csv", "frame_utf16.tsv"} {
		got := printed(dataset.CSV(t.Context(), "testdata/"+name, dataset.CSVOptions{}))
		testutil.Equal(t, got, "[map[score:0.5 text:"+first+"] map[score:2.0 text:] map[score: text:é😀]]")
	}
}
