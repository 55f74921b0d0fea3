package checkpoint_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

// transfer saves one item and loads the checkpoint into another.
func transfer(t *testing.T, from, to checkpoint.Item) (*simdisk.Disk, error) {
	f := open(t, simdisk.New(), 0)
	testutil.Must(t, f.Save(t.Context(), 1, checkpoint.State{"model": from}))
	_, err := f.Load(t.Context(), checkpoint.State{"model": to})
	return f.disk, err
}

func TestEveryTypeIsPlainSafetensors(t *testing.T) {
	from, to := checkpoint.Tensors{}, checkpoint.Tensors{}
	want, got := map[string][]byte{}, map[string][]byte{}
	rng := rand.NewChaCha8([32]byte{})
	for bits, dtypes := range map[int][]checkpoint.DType{
		4: {checkpoint.F4},
		6: {checkpoint.F6E2M3, checkpoint.F6E3M2},
		8: {
			checkpoint.Bool, checkpoint.U8, checkpoint.I8, checkpoint.F8E8M0,
			checkpoint.F8E4M3, checkpoint.F8E4M3FNUZ, checkpoint.F8E5M2, checkpoint.F8E5M2FNUZ,
		},
		16: {checkpoint.U16, checkpoint.I16, checkpoint.F16, checkpoint.BF16},
		32: {checkpoint.U32, checkpoint.I32, checkpoint.F32},
		64: {checkpoint.U64, checkpoint.I64, checkpoint.F64, checkpoint.C64},
	} {
		for _, dtype := range dtypes {
			name := string(dtype)
			want[name], got[name] = make([]byte, 12*bits/8), make([]byte, 12*bits/8)
			_, _ = rng.Read(want[name])
			from[name], to[name] = checkpoint.TensorAs(dtype, want[name], 3, 4), checkpoint.TensorAs(dtype, got[name], 3, 4)
		}
	}
	disk, err := transfer(t, from, to)
	testutil.Must(t, err)
	testutil.Equal(t, got, want)

	data, err := afero.ReadFile(disk, file(1, weights))
	testutil.Must(t, err)
	stored, err := safetensors.Read(bytes.NewReader(data), int64(len(data)))
	testutil.Must(t, err)
	testutil.Equal(t, len(stored), 22)
	for _, s := range stored {
		testutil.Equal(t, data[s.Start:s.Start+s.Size], want[s.DType])
		testutil.Equal(t, s.Start%max(1, safetensors.Bits(s.DType)/8), 0)
	}
}

func TestGoTypesAndDefaultShapes(t *testing.T) {
	type logit float32
	for want, tensor := range map[string]checkpoint.Tensor{
		"F32 [2]":  checkpoint.TensorOf([]logit{1, 2}),
		"C64 []":   checkpoint.TensorOf([]complex64{1i}),
		"BOOL [1]": checkpoint.TensorOf([]bool{true}, 1),
		"I16 [0]":  checkpoint.TensorOf[int16](nil),
		"BF16 [3]": checkpoint.TensorAs(checkpoint.BF16, make([]uint16, 3)),
		"F4 [2]":   checkpoint.TensorAs(checkpoint.F4, []byte{7}),
	} {
		_, err := transfer(t, checkpoint.Tensors{"t": tensor}, checkpoint.Tensors{"t": tensor})
		testutil.Must(t, err)
		_, err = transfer(t, checkpoint.Tensors{"t": tensor}, checkpoint.Tensors{"t": checkpoint.TensorOf([]uint8{0, 0})})
		testutil.WantError(t, err, want+" in the checkpoint", "U8 [2] in the program")
	}
}

func TestLargeTensorsAreNotCopied(t *testing.T) {
	dir, err := storage.Dir(t.TempDir())
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
	testutil.Must(t, err)
	const n = 12<<20 + 3 // several blocks, ending inside one
	w := make([]uint32, n)
	for i := range w {
		w[i] = uint32(i)
	}
	want := slices.Clone(w)
	state := checkpoint.State{"model": checkpoint.Tensors{"a": checkpoint.TensorOf(w[:n/3]), "b": checkpoint.TensorOf(w[n/3:])}}

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	testutil.Must(t, store.Save(t.Context(), 1, state))
	clear(w)
	_, err = store.Load(t.Context(), state)
	testutil.Must(t, err)
	runtime.ReadMemStats(&after)

	testutil.Equal(t, slices.Equal(w, want), true)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 10<<20 {
		t.Errorf("saving and loading 48 MiB allocated %d bytes", allocated)
	}
}

func TestFuncsStreamAcrossBlocks(t *testing.T) {
	for _, size := range []int{0, 4 << 20, 4<<20 + 1} {
		want := strings.Repeat("abcdefg", size/7+1)[:size]
		var got strings.Builder
		item := checkpoint.Funcs(
			func(w io.Writer) error { _, err := io.WriteString(w, want); return err },
			func(r io.Reader) error { _, err := io.Copy(&got, r); return err })
		_, err := transfer(t, item, item)
		testutil.Must(t, err)
		testutil.Equal(t, got.String() == want, true)
	}
}

func TestJSONReplacesTheWholeValue(t *testing.T) {
	type best struct {
		Loss   float64
		Scores map[string]int
	}
	got := best{1, map[string]int{"kept": 0, "lost": 2}}
	want := best{math.Inf(1), map[string]int{"kept": 1}}
	_, err := transfer(t, checkpoint.JSON(&want), checkpoint.JSON(&got))
	testutil.Must(t, err)
	testutil.Equal(t, got, want)
}

// A tally's UnmarshalBinary appends, as careless ones do.
type tally struct{ marks []byte }

func (t *tally) MarshalBinary() ([]byte, error) { return t.marks, nil }

func (t *tally) UnmarshalBinary(data []byte) error {
	t.marks = append(t.marks, data...)
	return nil
}

func TestBinaryDecodesIntoAZeroValue(t *testing.T) {
	got := tally{[]byte("stale")}
	_, err := transfer(t, checkpoint.Binary(&tally{[]byte("saved")}), checkpoint.Binary(&got))
	testutil.Must(t, err)
	testutil.Equal(t, string(got.marks), "saved")
}

// A writeOnly value rejects its own encoding.
type writeOnly struct{}

func (*writeOnly) MarshalBinary() ([]byte, error) { return nil, nil }
func (*writeOnly) UnmarshalBinary([]byte) error   { return errors.New("empty") }

func TestAValueThatCouldNotBeLoadedIsNotSaved(t *testing.T) {
	f := open(t, simdisk.New(), 0)
	testutil.WantError(t, f.Save(t.Context(), 1, checkpoint.State{"a": checkpoint.Binary(new(writeOnly))}), "could not be loaded again: empty")
	f.wantFolders()
}

func TestStatesThatCannotBeSaved(t *testing.T) {
	w := make([]float32, 6)
	ok := checkpoint.JSON(new(int))
	tied := checkpoint.State{"a": checkpoint.Tensors{"w": checkpoint.TensorOf(w[:4])}, "b": checkpoint.Tensors{"m": checkpoint.TensorOf(w[3:])}}
	for want, state := range map[string]checkpoint.State{
		"no items":                 {},
		`"../x" cannot name`:       {"../x": ok},
		"differ only in case":      {"a": ok, "A": ok},
		`"a" is nil`:               {"a": nil},
		"pointer is nil":           {"a": checkpoint.Binary[rand.PCG](nil)},
		"embeds a pointer":         {"a": checkpoint.Binary(&struct{ *rand.PCG }{rand.NewPCG(1, 2)})},
		"function is nil":          {"a": checkpoint.Funcs(nil, nil)},
		"field step of struct":     {"a": checkpoint.JSON(new(struct{ step int }))},
		"[2 4] takes 32 bytes":     {"a": checkpoint.Tensors{"w": checkpoint.TensorOf(w, 2, 4)}},
		"impossible shape":         {"a": checkpoint.Tensors{"w": checkpoint.TensorOf(w, -2, -3)}},
		"unknown element type":     {"a": checkpoint.Tensors{"w": {}}},
		"cannot name a tensor":     {"a": checkpoint.Tensors{"__metadata__": checkpoint.TensorOf(w)}},
		"a/w and b/m share memory": tied,
	} {
		f := open(t, simdisk.New(), 0)
		testutil.WantError(t, f.Save(t.Context(), 1, state), want)
		testutil.Equal(t, len(f.disk.Files()), 0)
	}
}

func TestAMismatchIsAnErrorAndChangesNothing(t *testing.T) {
	for want, change := range map[string]func(*model, checkpoint.State){
		`tensor "w" is I64 [2 2] in the checkpoint, but I64 [4 1] in the program`: func(m *model, s checkpoint.State) {
			s["model"] = checkpoint.Tensors{"w": checkpoint.TensorOf(m.W, 4, 1)}
		},
		`the program lacks: ["m"]; the program has tensors that the checkpoint lacks: ["v"]`: func(m *model, s checkpoint.State) {
			s["moment"] = checkpoint.Tensors{"v": checkpoint.TensorOf(m.M)}
		},
		`items that the program lacks: ["rng"]`:    func(_ *model, s checkpoint.State) { delete(s, "rng") },
		`items that the checkpoint lacks: ["new"]`: func(_ *model, s checkpoint.State) { s["new"] = checkpoint.JSON(new(int)) },
		"binary in the checkpoint, but json":       func(_ *model, s checkpoint.State) { s["rng"] = checkpoint.JSON(new(int)) },
		`item "counts"`:                            func(_ *model, s checkpoint.State) { s["counts"] = checkpoint.JSON(new([]int)) },
	} {
		f := open(t, saved(t, 10, 20), 0)
		m := modelAt(-1)
		state := m.state()
		change(m, state)
		_, err := f.Load(t.Context(), state)
		testutil.WantError(t, err, "step 20", want)
		testutil.Equal(t, m.String(), modelAt(-1).String())
	}
}

func TestAFailingCallbackLeavesNothingBehind(t *testing.T) {
	f := open(t, saved(t, 10), 0)
	broken := errors.New("broken")
	state := modelAt(20).state()
	nothing := func(io.Reader) error { return nil }

	state["z"] = checkpoint.Funcs(func(io.Writer) error { return broken }, nothing)
	testutil.WantIs(t, f.Save(t.Context(), 20, state), broken)
	f.wantFolders("10.a1")

	state["z"] = checkpoint.Funcs(func(io.Writer) error { panic(broken) }, nothing)
	func() {
		defer func() { testutil.Equal(t, recover() != nil, true) }()
		_ = f.Save(t.Context(), 20, state)
	}()
	f.wantFolders("10.a1")
	f.mustSave(20)
}
