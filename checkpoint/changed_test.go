package checkpoint_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func newStore(t *testing.T, opts checkpoint.Options) (*checkpoint.Store, storage.Backend) {
	b, err := storage.Dir(t.TempDir())
	testutil.Must(t, err)
	opts.Logger = testutil.Quiet
	s, err := checkpoint.Open(t.Context(), b, opts)
	testutil.Must(t, err)
	t.Cleanup(func() { s.Close() })
	return s, b
}

// storeWith returns a store whose one checkpoint has tensors under "m".
func storeWith(t *testing.T, ts checkpoint.Tensors) (load func(checkpoint.Item, ...checkpoint.LoadOption) error) {
	s, _ := newStore(t, checkpoint.Options{})
	testutil.Must(t, s.Save(t.Context(), 1, checkpoint.State{"m": ts}))
	return func(item checkpoint.Item, opts ...checkpoint.LoadOption) error {
		_, err := s.Load(t.Context(), checkpoint.State{"m": item}, opts...)
		return err
	}
}

func floats(values ...float32) checkpoint.Tensor { return checkpoint.TensorOf(values) }

func TestALoadConvertsAndRenamesOnRequest(t *testing.T) {
	large := make([]uint16, 20<<20) // more than a window
	for i := range large {
		large[i] = uint16(i % 0x7f00)
	}
	load := storeWith(t, checkpoint.Tensors{"old.w": checkpoint.TensorAs(checkpoint.BF16, large), "old.big": floats(1e6, 1), "steps": checkpoint.TensorOf([]int32{3})})
	w, head := make([]float32, len(large)), []float32{9}
	into := checkpoint.Tensors{"w": checkpoint.TensorOf(w), "head": checkpoint.TensorOf(head).Optional()}
	rename := checkpoint.Rename(func(name string) string { return strings.TrimPrefix(name, "old.") })

	var report checkpoint.Report
	testutil.WantError(t, load(into, checkpoint.Partial(), checkpoint.ReportTo(&report)), `lacks: ["w"]`, `Rename if it is among the unused ["old.big" "old.w" "steps"]`)
	testutil.Equal(t, report.Missing, []string{"m/head", "m/w"})
	testutil.WantError(t, load(into, checkpoint.Partial(), rename), "BF16", "checkpoint.Convert()")
	testutil.Must(t, load(into, checkpoint.Partial(), rename, checkpoint.Convert(), checkpoint.ReportTo(&report)))
	testutil.Equal(t, report, checkpoint.Report{Missing: []string{"m/head"}, Unused: []string{"m/old.big", "m/steps"}, Converted: []string{"m/w"}})
	testutil.Equal(t, slices.EqualFunc(w, large, func(f float32, bits uint16) bool { return math.Float32bits(f) == uint32(bits)<<16 }), true)
	testutil.Equal(t, head, []float32{9})

	for want, c := range map[string]struct {
		name string
		into checkpoint.Tensor
	}{
		`"old.big": it holds 1e+06, which is too large for F16`: {"big", checkpoint.TensorAs(checkpoint.F16, make([]uint16, 2))},
		"only F64, F32, F16 and BF16":                           {"steps", floats(0)},
	} {
		clear(large)
		both := checkpoint.Tensors{c.name: c.into, "w": checkpoint.TensorAs(checkpoint.BF16, large)}
		testutil.WantError(t, load(both, checkpoint.Partial(), rename, checkpoint.Convert()), want)
		testutil.Equal(t, slices.Max(large), 0)
	}
	testutil.WantError(t, load(into, checkpoint.Rename(func(string) string { return "w" })), `are renamed to "w"`)
}

func TestAResumeDropsAndResizesWhatIsMarked(t *testing.T) {
	load := storeWith(t, checkpoint.Tensors{"embed": checkpoint.TensorOf([]int32{1, 2, 3, 4, 5, 6}, 2, 3), "head.w": floats(1), "head.b": floats(2)})
	got := slices.Repeat([]int32{-1}, 6)
	embed := checkpoint.TensorOf(got, 3, 2)
	testutil.WantError(t, load(checkpoint.Tensors{"embed": embed}), `the program lacks: ["head.b" "head.w"]`, "checkpoint.Drop")
	testutil.WantError(t, load(checkpoint.Drop(checkpoint.Tensors{"embed": embed}, "head.w")), `the program lacks: ["head.b"]`)
	testutil.WantError(t, load(checkpoint.Drop(checkpoint.Tensors{"embed": embed}, "head.")), "I32 [2 3] in the checkpoint, but I32 [3 2]", "Resizable")
	testutil.Must(t, load(checkpoint.Drop(checkpoint.Tensors{"embed": embed.Resizable()}, "head.")))
	testutil.Equal(t, got, []int32{1, 2, 4, 5, -1, -1})
	testutil.Must(t, load(checkpoint.Drop(checkpoint.Tensors{}, "")))

	s, _ := newStore(t, checkpoint.Options{})
	testutil.Must(t, s.Save(t.Context(), 1, checkpoint.State{"n": checkpoint.JSON(new(int))}))
	_, err := s.Load(t.Context(), checkpoint.State{"n": checkpoint.Drop(checkpoint.Tensors{}, "")})
	testutil.Must(t, err)
}

func TestShardsAreResizedRenamedAndConverted(t *testing.T) {
	_, b := newStore(t, checkpoint.Options{})
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(2), func(s *checkpoint.Store, rank int) error {
		row := checkpoint.TensorOf([]float64{float64(2 * rank), float64(2*rank + 1)}, 1, 2).ShardOf([]int{2, 2}, []int{rank, 0})
		return s.Save(t.Context(), 1, checkpoint.State{"m": checkpoint.Tensors{"w": row}})
	})...))
	for name, opts := range map[string][]checkpoint.LoadOption{"w": nil, "W": {checkpoint.Rename(strings.ToUpper)}} {
		columns := [][]float32{{9, 9, 9}, {9, 9, 9}, {9, 9, 9}}
		testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(3), func(s *checkpoint.Store, rank int) error {
			column := checkpoint.TensorOf(columns[rank], 3, 1).ShardOf([]int{3, 3}, []int{0, rank}).Resizable()
			_, err := s.Load(t.Context(), checkpoint.State{"m": checkpoint.Tensors{name: column}}, slices.Concat(opts, []checkpoint.LoadOption{checkpoint.Convert()})...)
			return err
		})...))
		testutil.Equal(t, columns, [][]float32{{0, 2, 9}, {1, 3, 9}, {9, 9, 9}})
	}
}

func TestTiedWeightsAreTrackedUnderBothNames(t *testing.T) {
	w := []float32{1, 2}
	tied := checkpoint.Tensors{"embed": checkpoint.TensorVar(&w), "head": checkpoint.TensorOf(w)}
	load := storeWith(t, tied)
	clear(w)
	testutil.Must(t, load(tied))
	testutil.Equal(t, w, []float32{1, 2})

	head := make([]float32, 2)
	testutil.Must(t, load(checkpoint.Tensors{"embed": floats(0, 0), "head": checkpoint.TensorOf(head)}))
	testutil.Equal(t, head, w)

	testutil.Must(t, storeWith(t, checkpoint.Tensors{"head": floats(3, 4)})(tied))
	testutil.Equal(t, w, []float32{3, 4})
	testutil.WantError(t, storeWith(t, checkpoint.Tensors{"embed": floats(3, 4), "head": floats(3, 5)})(tied), `"head": the program ties it to "embed", but their stored values differ`)
	testutil.WantError(t, checkpoint.State{"m": checkpoint.Tensors{"a": checkpoint.TensorOf(w), "b": checkpoint.TensorOf(w, 2, 1)}}.Check(), "share memory")
}

// putModel stores a safetensors file whose tensors each have three rows of one float32.
func putModel(t *testing.T, b storage.Backend, name string, tensors ...string) {
	var entries []safetensors.Tensor
	var data []float32
	for i, name := range tensors {
		entries = append(entries, safetensors.Tensor{Name: name, DType: "F32", Shape: []int64{3, 1}, Size: 12})
		data = append(data, float32(i+1), 0, 0)
	}
	header, err := safetensors.Header(entries)
	testutil.Must(t, err)
	testutil.Must(t, b.Put(t.Context(), name, func(w io.Writer) error {
		_, err := w.Write(header)
		return errors.Join(err, binary.Write(w, binary.LittleEndian, data))
	}))
}

func TestImportFindsTheHeadThatAConfigTies(t *testing.T) {
	for i, c := range []struct {
		config string
		stored []string
		tied   bool
	}{
		{`{"vocab_size": 3, "limit": [0, Infinity]}`, []string{"wte"}, true},
		{`{"text_config": {"vocab_size": 3, "tie_word_embeddings": true}}`, []string{"wte"}, true},
		{`{"vocab_size": 3, "tie_word_embeddings": false}`, []string{"wte"}, false},
		{`{"vocab_size": 4}`, []string{"wte"}, false},
		{`{"vocab_size": 3}`, []string{"wte", "another"}, false},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			_, b := newStore(t, checkpoint.Options{})
			putModel(t, b, "gpt/model.safetensors", c.stored...)
			testutil.Must(t, b.Put(t.Context(), "gpt/config.json", testutil.Writing([]byte(c.config))))
			head := make([]float64, 3)
			into := checkpoint.Tensors{"wte": checkpoint.TensorOf(make([]float32, 3), 3, 1), "head": checkpoint.TensorOf(head, 3, 1)}
			var report checkpoint.Report
			err := checkpoint.Import(t.Context(), b, "gpt", into, checkpoint.Convert(), checkpoint.ReportTo(&report))
			if !c.tied {
				testutil.WantError(t, err, `lacks: ["head"]`)
				return
			}
			testutil.Must(t, err)
			testutil.Equal(t, head, []float64{1, 0, 0})
			testutil.Equal(t, report, checkpoint.Report{Tied: []string{"head"}, Converted: []string{"head"}})
			into["adam.m.wte"] = checkpoint.TensorOf(make([]float32, 3), 3, 1)
			testutil.WantError(t, checkpoint.Import(t.Context(), b, "gpt", into, checkpoint.Convert()), `lacks: ["adam.m.wte"]`)
		})
	}
}

func TestListMarksTheBest(t *testing.T) {
	s, _ := newStore(t, checkpoint.Options{Keep: checkpoint.KeepAll, KeepBest: 1, HigherIsBetter: true})
	entries, err := s.List(t.Context())
	testutil.Must(t, err)
	testutil.Equal(t, entries, nil)
	for step, score := range []float64{1, 3, 2, 4} {
		testutil.Must(t, s.Save(t.Context(), int64(step), checkpoint.State{"m": checkpoint.Tensors{"w": floats(1)}}, checkpoint.Scored(score)))
	}
	testutil.Must(t, errors.Join(s.Pin(t.Context(), 0), s.Rollback(t.Context(), 2)))
	entries, err = s.List(t.Context())
	testutil.Must(t, err)
	var got []string
	for _, e := range entries {
		got = append(got, fmt.Sprint(e.Step, *e.Score, e.Best, e.Pinned, e.Bytes > 0 && !e.Created.IsZero()))
	}
	testutil.Equal(t, got, []string{"0 1 false true true", "1 3 true false true", "2 2 false false true"})
}
