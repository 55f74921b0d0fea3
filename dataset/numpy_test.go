package dataset_test

import (
	"fmt"
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

// The arrays are those that testdata/write.py has numpy write.
const fourRows = "[[0 1 2 3 4 5 6 7] [8 9 10 11 12 13 14 15] [16 17 18 19 20 21 22 23] [24 25 26 27 28 29 30 31]]"

// printed returns all samples of a set, or else its error, as text.
func printed[T any](s *dataset.Set[T], err error) string {
	samples, err := readAll(s, err)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(samples)
}

func TestEachRowOfTokensIsASample(t *testing.T) {
	for _, name := range []string{"testdata/tokens.npy", "testdata/tokens_fortran.npy"} {
		for _, opts := range []dataset.TokenOptions{{}, {NoTarget: true}, {SeqLen: 7}, {SeqLen: 8, NoTarget: true}} {
			testutil.Equal(t, printed(dataset.Tokens(name, opts)), fourRows)
		}
		testutil.WantText(t, printed(dataset.Tokens(name, dataset.TokenOptions{SeqLen: 8})), "rows of 8 tokens", "leave out SeqLen, or make it 7")
		testutil.Equal(t, printed(dataset.Documents(t.Context(), name, dataset.DocumentOptions{})), fourRows)
		testutil.WantText(t, printed(dataset.Documents(t.Context(), name, dataset.DocumentOptions{EndToken: new(7)})), "leave out EndToken")
	}
}

func TestRowsOfAnyNumbers(t *testing.T) {
	for name, want := range map[string]string{
		"tokens": fourRows, "tokens_fortran": fourRows, "tokens_big_endian": fourRows, "tokens_half": fourRows, "tokens_cube": fourRows,
		"floats": "[[0.1 NaN] [-2.5 +Inf]]", "mask": "[[1] [0]]",
	} {
		testutil.Equal(t, printed(dataset.NumPy[float32](t.Context(), "testdata/"+name+".npy", dataset.NumPyOptions{})), want)
	}
}
