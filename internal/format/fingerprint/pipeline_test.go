package fingerprint

import (
	"reflect"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// The texts are those of stored runs.
var lines = map[string]Line{
	"data(samples=10)":                     {"", &Data{10, ""}},
	"a: 0: data(samples=3, x: (y)\nz)":     {"a: 0: ", &Data{3, ", x: (y)\nz"}},
	"data(shards=4, gzip)":                 {"", &Shards{4, ", gzip"}},
	`iterator("a\", b: map", by lane)`:     {"", &Stream{false, `a", b: map`, "by lane"}},
	`a=b: c: seq("", unshared)`:            {"a=b: c: ", &Stream{true, "", "unshared"}},
	"shuffle(seed=1, samples=2)":           {"", &Shuffle{1, 2}},
	"shuffle_shards(seed=1)":               {"", &ShuffleShards{1}},
	"shuffle_window(size=1, seed=2)":       {"", &ShuffleWindow{1, 2}},
	"split(train, fraction=1e-05, seed=1)": {"", &Split{false, Train, 1e-5, 1}},
	"map: map":                             {"map: ", &Map{}},
	"filter":                               {"", &Filter{}},
	"flat_map":                             {"", &FlatMap{}},
	"pack(length=8, whole=true)":           {"", &Pack{8, true}},
	"pack_best_fit(length=8, seed=1, rows=3, lengths=00000000000000ab)":                    {"", &Grouping{true, 8, 0, 0, 1, 3, 0xab}},
	"bucket(tokens=64, samples=0, multiple=8, seed=1, groups=3, lengths=00000000000000ab)": {"", &Grouping{false, 64, 0, 8, 1, 3, 0xab}},
	"take(3): take(4)":                     {"take(3): ", &Take{4}},
	"zip(en): epochs(2): take(4)":          {"zip(en): epochs(2): ", &Take{4}},
	"data(samples=1): take(4)":             {"data(samples=1): ", &Take{4}},
	"zip(a): mix(seed=1, f(x): g=1)":       {"zip(a): ", &Mix{false, 1, Parts{{"f(x): g", 1, nil}}}},
	"repeat":                               {"", &Repeat{}},
	"epochs(2, forever)":                   {"", &Epochs{"2, forever"}},
	"concat(sources=2)":                    {"", &Concat{2}},
	"zip(Cycle)":                           {"", &Zip{"Cycle"}},
	"mix(seed=1, a=b: c=0.75, d, e=0.25)":  {"", &Mix{false, 1, Parts{{"a=b: c", 0.75, nil}, {"d, e", 0.25, nil}}}},
	"mix(of tokens, a=3 then 0 at 5, b=1)": {"", &Mix{true, 0, Parts{{"a", 3, []Reweight{{5, 0}}}, {"b", 1, nil}}}},
	`options(seed=0, version="v(1)")`:      {"", &Options{0, "v(1)"}},
	"a: stage_to_come(1)":                  {"", &Unknown{"a: stage_to_come(1)"}},
	"take(007)":                            {"", &Unknown{"take(007)"}},

	"split_by(validation, fraction=0.5, seed=18446744073709551615)":    {"", &Split{true, Validation, 0.5, 1<<64 - 1}},
	"shuffle_blocks(seed=1, window=2, blocks=3, cut=00000000000000ff)": {"", &ShuffleBlocks{1, 2, 3, 255}},
	"batched or split by the source itself(world=2)":                   {"", &FixedWorld{2}},
}

func TestEveryStageIsPrintedAndParsed(t *testing.T) {
	seen := make(map[reflect.Type]bool)
	for text, line := range lines {
		testutil.Equal(t, line.String(), text)
		testutil.Equal(t, Parse([]string{text}), Pipeline{line})
		seen[reflect.TypeOf(line.Stage)] = true
	}
	for _, stage := range allStages() {
		if !seen[reflect.TypeOf(stage)] {
			t.Errorf("no line has a %T", stage)
		}
	}
}

func FuzzParseKeepsTheText(f *testing.F) {
	for text := range lines {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p := Parse([]string{text, text})
		testutil.Equal(t, p.Lines(), []string{text, text})
		p.Tree()
	})
}

func TestTree(t *testing.T) {
	lines := []string{"0: data(samples=1)", "0: repeat", "epochs(2)", "1: data(samples=2)", "concat(sources=2)", "map"}
	concat := Parse(lines).Tree().Inputs[0]
	testutil.Equal(t, concat.Names, []string{"0", "1"})
	testutil.Equal(t, concat.Inputs[0].Inputs[0].String(), lines[0])
	testutil.Equal(t, concat.Inputs[1].String(), lines[3])
	for _, broken := range [][]string{nil, lines[1:], lines[:4], append([]string{"map"}, lines...)} {
		testutil.Equal(t, Parse(broken).Tree(), nil)
	}
}
