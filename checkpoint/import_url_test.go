package checkpoint_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/hubtest"
	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/hf"
	_ "github.com/cairn/cairn/storage/httpfs"
)

func oneTensor(name string, value byte) string {
	header := fmt.Sprintf(`{%q: {"dtype": "I8", "shape": [], "data_offsets": [0, 1]}}`, name)
	return string(append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), value))
}

func TestImportTakesAPathOrURL(t *testing.T) {
	model := map[string]string{
		"model.safetensors.index.json": `{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}`,
		"1.safetensors":                oneTensor("a", 1), "2.safetensors": oneTensor("b", 2), "single/model.safetensors": oneTensor("b", 2),
	}
	hub, dir := hubtest.Start(t, "owner/model"), t.TempDir()
	hub.Push("main", model)
	testutil.Must(t, os.Mkdir(dir+"/single", 0o777))
	for name, content := range model {
		testutil.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666))
	}
	for _, top := range []string{dir, "hf://owner/model", hub.Front.URL + "/owner/model/resolve/main"} {
		for within, want := range map[string][]int8{"": {1, 2}, "/model.safetensors.index.json": {1, 2}, "/2.safetensors": {0, 2}, "/single/": {0, 2}} {
			got := make([]int8, 2)
			into := checkpoint.Tensors{"b": checkpoint.TensorOf(got[1:])}
			if want[0] != 0 {
				into["a"] = checkpoint.TensorOf(got[:1])
			}
			testutil.Must(t, checkpoint.Import(t.Context(), nil, top+within, into))
			testutil.Equal(t, got, want)
		}
		testutil.WantError(t, checkpoint.Import(t.Context(), nil, top+"/missing", nil), top+"/missing")
	}
}

// A shiftingStore has a new version of each file whenever that is opened.
type shiftingStore struct {
	storage.Backend
	opens int
}

type shiftingFile struct {
	storage.File
	version int
}

func (f shiftingFile) Version() string { return fmt.Sprint(f.version) }

func (s *shiftingStore) Open(ctx context.Context, name string) (storage.File, error) {
	s.opens++
	f, err := s.Backend.Open(ctx, name)
	return shiftingFile{f, s.opens}, err
}

func TestImportNeverReadsAFileByTheHeaderOfAnother(t *testing.T) {
	into := checkpoint.Tensors{"norm": checkpoint.TensorOf(make([]int8, 2))}
	testutil.WantError(t, checkpoint.Import(t.Context(), &shiftingStore{Backend: tiedModel(t, "")}, "a", into), "was replaced")
}
