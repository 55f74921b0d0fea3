package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// tiedModel returns a store with a model as save_model writes it, and with an index.
func tiedModel(t *testing.T, index string) storage.Backend {
	const header = `{"__metadata__": {"format": "pt", "head": "embed", "norm": "embed", "note": "no tensor"},
		"embed": {"dtype": "I8", "shape": [2], "data_offsets": [0, 2]}, "norm": {"dtype": "I8", "shape": [2], "data_offsets": [2, 4]}}`
	model := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"\x01\x02\x03\x04"...)
	disk := afero.NewMemMapFs()
	testutil.Must(t, afero.WriteFile(disk, "/m/a", model, 0o666))
	testutil.Must(t, afero.WriteFile(disk, "/m/index.json", []byte(index), 0o666))
	return storage.FromAfero(disk, "/m")
}

func TestImportResolvesTiedWeights(t *testing.T) {
	store := tiedModel(t, `{"metadata": {"total_size": 4, "head": "embed", "norm": "embed"}, "weight_map": {"embed": "a", "norm": "a"}}`)
	for _, name := range []string{"a", "index.json"} {
		got := make([]int8, 6)
		into := checkpoint.Tensors{"embed": checkpoint.TensorOf(got[:2]), "head": checkpoint.TensorOf(got[2:4]), "norm": checkpoint.TensorOf(got[4:])}
		testutil.Must(t, checkpoint.Import(t.Context(), store, name, into))
		testutil.Equal(t, got, []int8{1, 2, 1, 2, 3, 4})

		testutil.Must(t, checkpoint.Import(t.Context(), store, name, checkpoint.Tensors{"head": checkpoint.TensorOf(got[4:])}))
		testutil.Equal(t, got[4:], []int8{1, 2})
		testutil.WantError(t, checkpoint.Import(t.Context(), store, name, checkpoint.Tensors{"head": checkpoint.TensorOf(got[:1])}), "head", "[2]")
		testutil.WantError(t, checkpoint.Import(t.Context(), store, name, checkpoint.Tensors{"note": checkpoint.TensorOf(got[:2])}), `lacks: ["note"]`)
	}
}

func TestImportTakesAnyTotalSize(t *testing.T) {
	for _, size := range []string{"55562855904.0", "5.5e10", `"55562855904"`, "null"} {
		store, got := tiedModel(t, `{"metadata": {"total_size": `+size+`}, "weight_map": {"norm": "a"}}`), make([]int8, 2)
		testutil.Must(t, checkpoint.Import(t.Context(), store, "index.json", checkpoint.Tensors{"norm": checkpoint.TensorOf(got)}))
		testutil.Equal(t, got, []int8{3, 4})
	}
}

func TestImportReadsLargeTensorsInParts(t *testing.T) {
	const header = `{"a": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]}, "b": {"dtype": "U8", "shape": [20000000], "data_offsets": [3, 20000003]},
		"c": {"dtype": "U8", "shape": [5], "data_offsets": [20000003, 20000008]}}`
	want, got := make([]byte, 20000008), make([]byte, 20000008)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	disk := afero.NewMemMapFs()
	testutil.Must(t, afero.WriteFile(disk, "/m/a", slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), want), 0o666))
	into := checkpoint.Tensors{"a": checkpoint.TensorOf(got[:3]), "b": checkpoint.TensorOf(got[3:20000003]), "c": checkpoint.TensorOf(got[20000003:])}
	testutil.Must(t, checkpoint.Import(t.Context(), storage.FromAfero(disk, "/m"), "a", into))
	testutil.Equal(t, bytes.Equal(got, want), true)
}
