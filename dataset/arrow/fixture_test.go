package arrow_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	library "github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/spf13/afero"
	"go.uber.org/goleak"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture returns a file that "write.py small" has made.
func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	testutil.Must(t, err)
	return data
}

// stream returns a file with one column, x, and a batch for each JSON array.
func stream(t testing.TB, of library.DataType, batches []string, opts ...ipc.Option) []byte {
	t.Helper()
	var file bytes.Buffer
	schema := library.NewSchema([]library.Field{{Name: "x", Type: of}}, nil)
	w := ipc.NewWriter(&file, append(opts, ipc.WithSchema(schema))...)
	for _, values := range batches {
		x, _, err := array.FromJSON(memory.DefaultAllocator, of, strings.NewReader(values))
		testutil.Must(t, err)
		testutil.Must(t, w.Write(array.NewRecordBatch(schema, []library.Array{x}, int64(x.Len()))))
	}
	testutil.Must(t, w.Close())
	return file.Bytes()
}

var int64s = library.PrimitiveTypes.Int64

// repeated returns a JSON array of n equal values.
func repeated(value string, n int) string { return "[" + strings.Repeat(value+",", n-1) + value + "]" }

// inFolder returns options for a folder d with the files 0.arrow, 1.arrow and so on.
func inFolder(t testing.TB, files ...[]byte) arrow.Options {
	t.Helper()
	opts := dataset.Options{FS: afero.NewMemMapFs(), Logger: testutil.Quiet}
	for i, data := range files {
		testutil.Must(t, afero.WriteFile(opts.FS, "d/"+strconv.Itoa(i)+".arrow", data, 0o666))
	}
	return arrow.Options{Options: opts}
}

type set[T any] interface {
	loader.Dataset[T]
	io.Closer
}

// rowsOf takes the results of opening a set, and returns its rows before the first error.
func rowsOf[T any](s set[T], err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	defer s.Close()
	var rows []T
	for id := int64(0); id < s.Len() && err == nil; id++ {
		var row T
		if row, err = s.Get(context.Background(), id); err == nil {
			rows = append(rows, row)
		}
	}
	return rows, err
}

func read[T any](t testing.TB, pattern string, opts arrow.Options) ([]T, error) {
	return rowsOf[T](arrow.Open[T](t.Context(), pattern, opts))
}

func mustRead[T any](t testing.TB, pattern string, opts arrow.Options) []T {
	t.Helper()
	rows, err := read[T](t, pattern, opts)
	testutil.Must(t, err)
	return rows
}
