package corpus_test

import (
	"testing"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/corpus"
	"github.com/cairn/cairn/internal/testkit"
)

func TestArrowIsToldByItsFilesAndFolders(t *testing.T) {
	for _, c := range []struct{ path, split, column, want string }{
		{"saved", "holdout", "id", `{"id":9}`},
		{"saved/train", "", "grid", `{"grid":[[5,1],[2,3]]}`},
		{"pandas.feather", "", "kind", `{"kind":"x"}`},
	} {
		opts := corpus.Options{Options: dataset.Options{Split: c.split}, Columns: []string{c.column}}
		set, err := corpus.Open(t.Context(), []string{"../../dataset/arrow/testdata/" + c.path}, opts)
		testkit.Must(t, err)
		first, err := set.Get(t.Context(), 0)
		testkit.Must(t, err)
		testkit.Equal(t, []string{set.Format, string(first)}, []string{"arrow", c.want})
		testkit.Must(t, set.Close())
	}
}
