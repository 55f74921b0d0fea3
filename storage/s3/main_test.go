package s3_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

func put(t *testing.T, b storage.Backend, name string, data []byte) {
	t.Helper()
	testutil.Must(t, b.Put(t.Context(), name, testutil.Writing(data)))
}

func readAll(f storage.File) ([]byte, error) {
	data := make([]byte, f.Size())
	_, err := f.ReadAt(data, 0)
	return data, err
}

func wantFile(t *testing.T, b storage.Backend, name string, want []byte) {
	t.Helper()
	f, err := b.Open(t.Context(), name)
	testutil.Must(t, err)
	defer f.Close()
	got, err := readAll(f)
	testutil.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s holds %d bytes that are not the %d written", name, len(got), len(want))
	}
}

func wantList(t *testing.T, b storage.Backend, dir string, want ...storage.Entry) {
	t.Helper()
	got, err := b.List(t.Context(), dir)
	testutil.Must(t, err)
	testutil.Equal(t, got, want)
}
