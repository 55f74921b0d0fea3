//go:build integration

package main

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/emulator"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

func TestIntegrationCommandsReadEachStore(t *testing.T) { emulator.Each(t, commandsRead) }

func commandsRead(t *testing.T, store emulator.Store) {
	bucket, dir := store.URL, filepath.Join(t.TempDir(), "run")
	url := bucket + "/runs/lm"
	remote, err := storage.Open(t.Context(), url)
	testutil.Must(t, err)
	run, err := cairn.Open(t.Context(), dir, cairn.Options{Storage: remote, SaveEvery: 1, Keep: 4, Logger: testutil.Quiet})
	testutil.Must(t, err)
	defer run.Close()
	// The frozen tensor takes several parts, and is cloned from the fourth save on.
	w, frozen := make([]int32, 1), make([]byte, 20<<20)
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorOf(w), "frozen": checkpoint.TensorOf(frozen)})
	data, err := loader.New(loader.FromSlice([]int32{1, 2, 3, 4, 5}), loader.Options{})
	testutil.Must(t, err)
	defer data.Close()
	for b, err := range cairn.Batches(t.Context(), run, data) {
		testutil.Must(t, err)
		w[0] += b.Data[0]
		run.Log("sum", float64(w[0]))
	}

	wantOutput(t, "20 MiB", "cairn", "ls", url)
	wantOutput(t, "finished: attempt 1", "cairn", "status", url)
	wantOutput(t, url+"  finished  5", "cairn", "status", bucket+"/runs")
	wantOutput(t, "4,sum,10\n5,sum,15\n", "cairn", "metrics", url)
	wantOutput(t, "checkpoint of step 5, attempt 1", "cairn", "report", url)
	wantOutput(t, "mean 15", "cairn", "dump", url, "--stats")
	wantOutput(t, "the journal is unavailable", "cairn", "verify", url)
	wantOutput(t, "the journal is unavailable", "cairn", "dump", url)
	wantOutput(t, "checkpoint of step 3", "cairn", "dump", url+"/checkpoints/step-000000003.a1")
	wantOutput(t, "cursor: step 5", "cairn", "dump", dir)
	wantOutput(t, "wrote step 5", "cairn", "export", url, "--out", t.TempDir())
	wantOutput(t, "wrote step 5", "cairn", "export", url, "--out", bucket+"/model")
	wantOutput(t, "frozen", "cairn", "dump", bucket+"/model/model.safetensors")
	wantOutput(t, "removed step-000000004.a1", "cairn", "prune", url, "--keep", "1")
	wantOutput(t, "journal/rank-0", "cairn", "verify", dir)
	for want, args := range map[string][]string{
		"the journal is unavailable": {"dump", url, "--batches"},
		"not a cairn run":            {"ls", bucket + "/nothing"},
	} {
		out, err := combined(t, "cairn", args...)
		testutil.WantError(t, err, "exit status 1")
		testutil.WantText(t, out, want)
	}
}

// checkInPython has the reference implementation check all the headers, and the
// values of the types that NumPy has.
const checkInPython = `
import json, sys, numpy as np, safetensors
from safetensors.numpy import save_file
stored, exported, foreign = sys.argv[1:]
index = json.load(open(exported + "/model.safetensors.index.json"))["weight_map"]
for path_of in (lambda name: stored, lambda name: exported + "/" + index[name]):
    def get(name):
        with safetensors.safe_open(path_of(name), "np") as f:
            assert f.metadata() == {"format": "pt"}
            return f.get_tensor(name)
    for name, want in {
        "f32": np.float32([[1.5, -2, 3], [4, 5, np.inf]]), "i64": np.int64(-7), "u8": np.uint8([1, 2, 255]),
        "bool": np.array([True, False]), "f16": np.float16([1, -2]), "empty": np.zeros((0, 4), np.float64),
    }.items():
        got = get(name)
        assert got.dtype == want.dtype and got.shape == want.shape and (got == want).all(), (name, got)
raw = dict(safetensors.deserialize(open(stored, "rb").read()))
assert (raw["bf16"]["dtype"], bytes(raw["bf16"]["data"])) == ("BF16", b"\x80\x3f")
assert (raw["f4"]["dtype"], raw["f4"]["shape"]) == ("F4", [2])
save_file({"w": np.arange(6, dtype=np.int16).reshape(2, 3), "other": np.ones(1)}, foreign)
print("equal")
`

func TestIntegrationPythonOpensOurFiles(t *testing.T) {
	dir := t.TempDir()
	b, err := storage.Dir(dir)
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), b, checkpoint.Options{})
	testutil.Must(t, err)
	testutil.Must(t, store.Save(t.Context(), 1, checkpoint.State{"model": checkpoint.Tensors{
		"f32":   checkpoint.TensorOf([]float32{1.5, -2, 3, 4, 5, float32(math.Inf(1))}, 2, 3),
		"i64":   checkpoint.TensorOf([]int64{-7}),
		"u8":    checkpoint.TensorOf([]uint8{1, 2, 255}),
		"bool":  checkpoint.TensorOf([]bool{true, false}),
		"f16":   checkpoint.TensorAs(checkpoint.F16, []uint16{0x3c00, 0xc000}),
		"bf16":  checkpoint.TensorAs(checkpoint.BF16, []uint16{0x3f80}),
		"f4":    checkpoint.TensorAs(checkpoint.F4, []byte{0x21}),
		"empty": checkpoint.TensorOf([]float64{}, 0, 4),
	}}))
	exported := t.TempDir()
	wantOutput(t, "index.json", "cairn", "export", dir, "--out", exported, "--max-shard-size", "16")
	wantOutput(t, "equal", "python3", "-c", checkInPython,
		filepath.Join(dir, "checkpoints", "step-000000001.a1", "model.r0-0.safetensors"), exported, filepath.Join(dir, "foreign.safetensors"))

	column := make([]int16, 2)
	testutil.Must(t, checkpoint.Import(t.Context(), b, "foreign.safetensors",
		checkpoint.Tensors{"w": checkpoint.TensorOf(column, 2, 1).ShardOf([]int{2, 3}, []int{0, 1})}))
	testutil.Equal(t, column, []int16{1, 4})
}
