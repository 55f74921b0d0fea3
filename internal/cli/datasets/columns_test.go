package datasets_test

import (
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/cli/datasets"
	"github.com/cairn/cairn/internal/testutil"
)

func TestArrowIsToldByItsFilesAndFolders(t *testing.T) {
	for _, c := range []struct{ path, split, column, want string }{
		{"saved", "holdout", "id", `{"id":9}`},
		{"saved/train", "", "grid", `{"grid":[[5,1],[2,3]]}`},
		{"pandas.feather", "", "kind", `{"kind":"x"}`},
	} {
		opts := datasets.Options{Options: dataset.Options{Split: c.split}, Columns: []string{c.column}}
		set, err := datasets.Open(t.Context(), []string{"../../../dataset/arrow/testdata/" + c.path}, opts)
		testutil.Must(t, err)
		first, err := set.Get(t.Context(), 0)
		testutil.Must(t, err)
		testutil.Equal(t, []string{set.Format, string(first)}, []string{"arrow", c.want})
		testutil.Must(t, set.Close())
	}
}
