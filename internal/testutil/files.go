package testutil

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/afero"
)

var update = flag.Bool("update", false, "rewrite the golden files under testdata")

// Testdata returns the path of name in the module's testdata folder.
func Testdata(t testing.TB, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	Must(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, "testdata", name)
		}
	}
	t.Fatal("the test runs outside the module")
	return ""
}

// Golden compares got with a file in the module's testdata folder, which the
// flag -update rewrites.
func Golden(t testing.TB, name, got string) {
	t.Helper()
	path := Testdata(t, name)
	if *update {
		Must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		Must(t, os.WriteFile(path, []byte(got), 0o666))
	}
	want, err := os.ReadFile(path)
	Must(t, err)
	Equal(t, got, string(want))
}

// JSONLines returns the lines of a file in the module's testdata folder.
func JSONLines[V any](t testing.TB, name string) (values []V) {
	t.Helper()
	data, err := os.ReadFile(Testdata(t, name))
	Must(t, err)
	for line := range bytes.Lines(data) {
		var v V
		Must(t, json.Unmarshal(line, &v))
		values = append(values, v)
	}
	Equal(t, len(values) > 0, true)
	return values
}

// Sample returns the path of a public sample file. The samples are other people's, so they
// lie beside the checkout, not in it. Without them the test is skipped, or in CI fails.
func Sample(t testing.TB, name string) string {
	t.Helper()
	path := Testdata(t, filepath.Join("..", "..", "shared", "data", name))
	switch _, err := os.Stat(path); {
	case err != nil && os.Getenv("CI") != "":
		t.Fatalf("CI needs the public samples: %v", err)
	case err != nil:
		t.Skipf("the public sample is not here: %v", err)
	}
	return path
}

// Tree returns the content of every file below dir by its relative path.
func Tree(t testing.TB, dir string) map[string]string {
	t.Helper()
	files := make(map[string]string)
	root := os.DirFS(dir)
	Must(t, fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, name)
		files[name] = string(data)
		return err
	}))
	return files
}

// Edit replaces the content of a file with what change makes of it.
func Edit(t T, fsys afero.Fs, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := afero.ReadFile(fsys, path)
	Must(t, err)
	Must(t, afero.WriteFile(fsys, path, change(data), 0o666))
}

// Writing returns the function that gives a store's Put or Create some content.
func Writing(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

// FlipBit is a change for Edit that flips one bit in the middle.
func FlipBit(data []byte) []byte {
	data[len(data)/2] ^= 0x10
	return data
}
