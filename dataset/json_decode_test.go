package dataset

import (
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"
)

type fuzzed struct {
	ID     int64
	Text   string   `json:"text"`
	Tokens []uint16 `json:"tokens"`
	Score  *float32 `json:"score"`
	Meta   map[string]int8
	Turns  []struct{ Role string }
	Raw    json.RawMessage
	OK     bool
	Pair   [2]int32
}

func agreesWithTheStandardLibrary[T any](t *testing.T, line []byte) {
	var want T
	wantErr := json.Unmarshal(line, &want)
	var got T
	err := unmarshalJSON(line, &got)
	if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%q as %T: got %+v, %v; want %+v, %v", line, got, got, err, want, wantErr)
	}
}

func FuzzJSON(f *testing.F) {
	for _, line := range []string{
		`{"id":1,"text":"a\u00e9\ud83d\ude00\n","tokens":[1,65535],"score":1e3,"meta":{"a":-128},"turns":[{"role":"x"}],"raw":[1, 2],"ok":true,"pair":[1]}`,
		`{"tokens":[65536]}`, `{"tokens":[-1]}`, `{"id":9223372036854775808}`, `{"id":18446744073709551617}`, `{"id":1.0}`, `{"id":01}`,
		`{"meta":{"a":128}}`, `{"score":1e39}`, `{"pair":[2147483648]}`, `{"text":"\ud83d"}`, "{\"text\":\"a\tb\"}", `{"other":[1,}`, `{"other":tru}`,
		`{"id":1}{"id":2}`, `{"id":1,}`, `{"id":1`, `{"text":"a`, "{\"id\":1}\x00x", `null`, `{"id":-}`, `{"other":"\x"}`, `{"score":1.}`,
	} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		if utf8.Valid(line) && findNonFinite(line) == nil {
			agreesWithTheStandardLibrary[fuzzed](t, line)
			agreesWithTheStandardLibrary[json.RawMessage](t, line)
			agreesWithTheStandardLibrary[map[string]any](t, line)
		}
	})
}
