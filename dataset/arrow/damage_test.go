package arrow_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	library "github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/cairn/cairn/dataset/arrow"
	"github.com/cairn/cairn/internal/testutil"
)

var smallFiles = []string{"pandas.feather", "deltas.arrows", "saved/holdout/data-00000-of-00001.arrow"}

// tryDamaged reads a file that may be anything. An error has to name it.
func tryDamaged(t *testing.T, file []byte) error {
	opts := inFolder(t, file)
	opts.MaxRecord = 1 << 16
	_, err := read[json.RawMessage](t, "d/0.arrow", opts)
	if err != nil {
		testutil.WantError(t, err, "d/0.arrow")
	}
	return err
}

// sweepStep is the distance between the bytes that a sweep damages. All of them take seconds.
func sweepStep() int {
	if testing.Short() {
		return 31
	}
	return 1
}

func TestAFileThatIsCutOffIsRefused(t *testing.T) {
	for _, name := range smallFiles {
		file := fixture(t, name)
		for size := 0; size < len(file); size += sweepStep() {
			testutil.WantError(t, tryDamaged(t, file[:size]))
		}
	}
}

// Arrow has no checksums, so a flip need not be noticed.
func TestAFlippedBitDoesNoHarm(t *testing.T) {
	for _, name := range smallFiles {
		file := fixture(t, name)
		for i := 0; i < len(file); i += sweepStep() {
			file[i] ^= 0x40
			if size := testutil.Allocated(func() { _ = tryDamaged(t, file) }); size > 32<<20 {
				t.Fatalf("%s with byte %d changed takes %d bytes", name, i, size)
			}
			file[i] ^= 0x40
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, name := range append(smallFiles, "plain.arrows", "zstd.arrow") {
		f.Add(fixture(f, name))
	}
	f.Fuzz(func(t *testing.T, file []byte) { _ = tryDamaged(t, file) })
}

func TestOtherFilesAreRefused(t *testing.T) {
	one := stream(t, int64s, []string{"[1]"})
	for want, file := range map[string][]byte{
		"it is not an Arrow file": []byte("PAR1 and so on"),
		"version 1 of Feather":    []byte("FEA1 and so on"),
		"joined from several":     slices.Concat(one, one),
	} {
		testutil.WantError(t, tryDamaged(t, file), want)
	}
}

func TestWhatIsAboveMaxRecordIsRefusedUnread(t *testing.T) {
	const limit = 1 << 16
	text, words := library.BinaryTypes.String, &library.DictionaryType{IndexType: int64s, ValueType: library.BinaryTypes.String}
	long := func(n int) string { return `"` + strings.Repeat("a", n) + `"` }
	for _, c := range []struct {
		file []byte
		want string
	}{
		{stream(t, text, []string{repeated(long(1<<20), 16)}), "the batch of 16 rows"},
		{stream(t, text, []string{repeated(long(1<<20), 16)}, ipc.WithZstd()), "the batch of 16 rows"},
		{stream(t, words, []string{repeated(long(1<<20), 1)}, ipc.WithLZ4()), "the batch of 1 rows"},
		{stream(t, library.Null, []string{repeated("null", limit+1)}), "the batch of 65537 rows"},
		{stream(t, library.ListOf(library.Null), []string{"[" + repeated("null", limit) + "]"}), "the row"},
		{stream(t, library.ListOf(words), []string{"[" + repeated(long(limit/2), 500) + "]"}), "the row"},
	} {
		opts := inFolder(t, c.file)
		opts.MaxRecord = limit
		var err error
		size := testutil.Allocated(func() { _, err = read[json.RawMessage](t, "d", opts) })
		testutil.WantError(t, err, "d/0.arrow", c.want, "more than MaxRecord")
		if size > 4<<20 {
			t.Errorf("refusing %s took %d bytes", c.want, size)
		}
	}
}

func TestOpeningReadsNoBody(t *testing.T) {
	file := stream(t, library.BinaryTypes.String, []string{`["stone"]`})
	s, err := arrow.Open[struct{ X string }](t.Context(), "d", inFolder(t, bytes.Replace(file, []byte("stone"), []byte("\xfftone"), 1)))
	testutil.Must(t, err)
	_, err = rowsOf[struct{ X string }](s, nil)
	testutil.WantError(t, err, `d/0.arrow: row 0: column "x"`, "damaged")
}
