package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"path/filepath"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/cli/export"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
	"github.com/cairn/cairn/storage"
)

func TestAPartialLoadTakesWhatItAsksFor(t *testing.T) {
	f := open(t, saved(t, 10, 20), 0)
	testutil.Edit(t, f.disk, file(10, "rng.r0.bin"), testutil.FlipBit) // It is not read.
	w := make([]int64, 4)
	state := checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w, 2, 2)}}
	info, err := f.Load(t.Context(), state, checkpoint.Partial(), checkpoint.AtStep(10))
	testutil.Must(t, err)
	testutil.Equal(t, append(w, info.Step), append(modelAt(10).W, 10))
	_, err = f.Load(t.Context(), state, checkpoint.Partial(), checkpoint.AtStep(15))
	testutil.WantError(t, err, "no checkpoint of step 15")

	f.mustSave(30)
	testutil.Must(t, f.disk.RemoveAll(file(10, "")))
	f.wantFolders("20.a1", "30.a2")
}

func TestOptionalStateIsNeverHalfLoaded(t *testing.T) {
	w, head, extra := []int8{1}, []int8{1, 1}, 1
	state := checkpoint.State{
		"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w), "head": checkpoint.TensorOf(head).Optional()},
		"extra": checkpoint.Optional(checkpoint.JSON(&extra)),
		"z":     checkpoint.Tensors{"z": checkpoint.TensorOf([]int8{0})},
	}
	f := open(t, simdisk.New(), 0)
	testutil.Must(t, f.Save(t.Context(), 1, checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}, "z": state["z"]}))
	w[0], head[0], extra = 2, 2, 2
	testutil.Must(t, f.Save(t.Context(), 2, state))

	for _, want := range [][]int{{2, 2, 2}, {1, 9, 9}} {
		w[0], head[0], extra = 9, 9, 9
		_, err := f.Load(t.Context(), state)
		testutil.Must(t, err)
		testutil.Equal(t, []int{int(w[0]), int(head[0]), extra}, want)
		testutil.Edit(t, f.disk, file(2, "z.r0-0.safetensors"), testutil.FlipBit)
	}
}

func TestAnExportCanBeImported(t *testing.T) {
	disk := simdisk.New()
	savePieces(t, onDisk(disk), 4, 10)
	c, err := catalog.Open(t.Context(), onDisk(disk), catalog.ID{Step: 10, Attempt: 1})
	testutil.Must(t, err)
	for limit, want := range map[int64]string{math.MaxInt64: "model.safetensors", 100: "model.safetensors.index.json"} {
		mem := afero.NewMemMapFs()
		names, err := export.Write(t.Context(), c, storage.FromAfero(mem, "/hub/model"), export.Options{MaxFileSize: limit})
		testutil.Must(t, err)
		testutil.Equal(t, names[len(names)-1], want)
		for rank := range 3 {
			p := pieceAt(-1, rank, 3)
			p.rate = 10
			tensors, _ := p.state["model"].(checkpoint.Tensors)
			tensors["new"] = checkpoint.TensorOf([]int8{0}).Optional()
			testutil.Must(t, checkpoint.Import(t.Context(), storage.FromAfero(mem, "/hub"), "model/"+want, tensors))
			testutil.Equal(t, p.String(), pieceAt(10, rank, 3).String())
		}
	}
}

func TestImportFollowsTheIndex(t *testing.T) {
	f := open(t, simdisk.New(), 0)
	one := func(v int8) checkpoint.Tensor { return checkpoint.TensorOf([]int8{v}) }
	testutil.Must(t, f.Save(t.Context(), 1, checkpoint.State{"a": checkpoint.Tensors{"x": one(1)}, "b": checkpoint.Tensors{"x": one(99), "y": one(2)}}))
	index := `{"weight_map": {"x": "a.r0-0.safetensors", "y": "b.r0-0.safetensors"}}`
	testutil.Must(t, afero.WriteFile(f.disk, file(1, "index.json"), []byte(index), 0o666))
	got := make([]int8, 2)
	into := checkpoint.Tensors{"x": checkpoint.TensorOf(got[:1]), "y": checkpoint.TensorOf(got[1:])}
	testutil.Must(t, checkpoint.Import(t.Context(), storage.FromAfero(f.disk, file(1, "")), "index.json", into))
	testutil.Equal(t, got, []int8{1, 2})
}

func TestImportRefusals(t *testing.T) {
	one := checkpoint.Tensors{"w": checkpoint.TensorOf(make([]int64, 4))}
	for want, index := range map[string]string{
		"leaves the folder":           `{"weight_map": {"w": "../secret"}}`,
		"no weight_map":               `{}`,
		"unexpected EOF":              `{"weight_map"`,
		`checkpoint lacks: ["w"]`:     `{"weight_map": {"v": "a"}}`,
		"no such file":                `{"weight_map": {"w": "a"}}`,
		"not a safetensors file":      `{"weight_map": {"w": "manifest.json"}}`,
		"I64 [2 2] in the checkpoint": `{"weight_map": {"w": "` + weights + `"}}`,
	} {
		disk := saved(t, 10)
		testutil.Must(t, afero.WriteFile(disk, file(10, "index.json"), []byte(index), 0o666))
		testutil.WantError(t, checkpoint.Import(t.Context(), storage.FromAfero(disk, file(10, "")), "index.json", one), want)
	}
}

func TestImportOfAPublicModel(t *testing.T) {
	path := testutil.Sample(t, "safetensors/silero_vad_16k.safetensors")
	dir, err := storage.Dir(filepath.Dir(path))
	testutil.Must(t, err)
	bias := make([]float32, 128)
	testutil.Must(t, checkpoint.Import(t.Context(), dir, filepath.Base(path), checkpoint.Tensors{"conv1.bias": checkpoint.TensorOf(bias)}))
	testutil.Equal(t, bias[:2], []float32{0.85739326, 0.6927589})
}

// FuzzManifest seals whatever it is given, as a faulty writer would, and loads it.
func FuzzManifest(f *testing.F) {
	disk := simdisk.New()
	s, err := checkpoint.Open(f.Context(), onDisk(disk), checkpoint.Options{Compress: true})
	testutil.Must(f, err)
	testutil.Must(f, s.Save(f.Context(), 1, modelAt(1).state()))
	name := file(1, catalog.ManifestName)
	intact, err := afero.ReadFile(disk, name)
	testutil.Must(f, err)
	f.Add(intact)
	for _, change := range [][2]string{
		{`"size":`, `"size":9999999999999`},
		{`[1,0,`, `[1,0,-`},
		{`"block_size":4194304`, `"block_size":1`},
		{`"name":"model.r0`, `"name":"../model.r0`},
		{`I64 [`, `I64 [4611686018427387904,`},
		{`]"`, `,-1]"`},
		{`"compressed_ends":[`, `"compressed_ends":[99999999999,`},
		{`"kind":"json"`, `"kind":"tensors"`},
	} {
		testutil.WantText(f, string(intact), change[0])
		f.Add(bytes.ReplaceAll(intact, []byte(change[0]), []byte(change[1])))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var m catalog.Manifest
		if json.Unmarshal(data, &m) != nil {
			return
		}
		resealed, err := checkedjson.Marshal(m)
		if err != nil {
			return
		}
		store := open(t, disk.Clone(), 0)
		testutil.Must(t, afero.WriteFile(store.disk, name, resealed, 0o666))
		_, err = store.Load(t.Context(), modelAt(-1).state())
		testutil.Equal(t, errors.Is(err, checkpoint.ErrNotFound) || err != nil && bytes.Equal(data, intact), false)
	})
}
