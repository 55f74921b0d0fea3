package diff

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func saved(t *testing.T, state checkpoint.State) Side {
	b, err := storage.Dir(t.TempDir())
	testutil.Must(t, err)
	s, err := checkpoint.Open(t.Context(), b, checkpoint.Options{Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer s.Close()
	testutil.Must(t, s.Save(t.Context(), 1, state))
	c, err := catalog.Open(t.Context(), b, catalog.ID{Step: 1, Attempt: 1})
	testutil.Must(t, err)
	return Side{c, b}
}

func TestTensorsAreComparedByTheirElements(t *testing.T) {
	nan, of := math.NaN(), func(values ...float64) checkpoint.Tensor { return checkpoint.TensorOf(values).AllowNaN() }
	for want, c := range map[string][2]checkpoint.Tensor{
		`[]`: {of(nan, 1, math.Inf(1)), of(nan, 1, math.Inf(1))},
		`"elements":2,"differing":2,"largest":4,"relative":1}`:                 {of(0, 0), of(3, -4)},
		`"elements":2,"differing":1,"largest":2e+300,"relative":2}`:            {of(1e300, 0), of(-1e300, 0)},
		`"elements":2,"differing":2,"not_finite":1,"largest":1,"relative":0.5`: {of(nan, 1), of(1, 2)},
		`"differing":1,"largest":0,`:                                           {checkpoint.TensorOf([]int64{1 << 60}), checkpoint.TensorOf([]int64{1<<60 + 1})},
		`"a":"F64 [2]","b":"F32 [2]","elements":2,"differing":0,`:              {of(1, 2), checkpoint.TensorOf([]float32{1, 2})},
		`"a":"F64 [2]","b":"F64 [3]"}`:                                         {of(1, 2), of(1, 2, 3)},
		`"differing":1,"not_finite":1`:                                         {checkpoint.TensorOf([]complex64{1, 2}), checkpoint.TensorOf([]complex64{1, 2i})},
	} {
		r, err := Compare(t.Context(), saved(t, checkpoint.State{"m": checkpoint.Tensors{"w": c[0]}}), saved(t, checkpoint.State{"m": checkpoint.Tensors{"w": c[1]}}), Options{})
		testutil.Must(t, err)
		text, err := json.Marshal(r.Tensors)
		testutil.Must(t, err)
		testutil.WantText(t, string(text), want)
		testutil.Equal(t, r.Equal, want == `[]`)
	}
}

func TestALargeTensorIsComparedInBoundedMemory(t *testing.T) {
	testutil.Slow(t)
	w := make([]float32, 32<<20)
	w[0] = 3
	a := saved(t, checkpoint.State{"m": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}, "n": checkpoint.JSON(&map[string][]int{"a.b": {1, 2}})})
	w[len(w)-1] = 4
	b := saved(t, checkpoint.State{"m": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}, "n": checkpoint.JSON(&map[string][]int{"a.b": {1}})})
	var r *Result
	var err error
	allocated := testutil.Allocated(func() { r, err = Compare(t.Context(), a, b, Options{}) })
	testutil.Must(t, err)
	testutil.Equal(t, [3]float64{float64(r.Tensors[0].Differing), r.Tensors[0].Largest, r.Tensors[0].Relative}, [3]float64{1, 4, 0.8})
	testutil.Equal(t, r.Values, []Value{{`n."a.b"[1]`, new("2"), nil}})
	if allocated > 96<<20 {
		t.Errorf("%d MiB were allocated for two tensors of 128", allocated>>20)
	}
}
