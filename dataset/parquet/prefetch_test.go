package parquet_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/cairn/cairn/dataset/parquet"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

func TestRowsArePrefetchedUnlessReadThroughAnFS(t *testing.T) {
	file, path := encode(t, documents(0, 9)), filepath.Join(t.TempDir(), "a.parquet")
	testutil.Must(t, os.WriteFile(path, file, 0o666))
	fetched := func(pattern string, opts parquet.Options) (n int64) {
		synctest.Test(t, func(t *testing.T) {
			l, err := loader.New(loader.From(open[document](t, pattern, opts)), loader.Options{})
			testutil.Must(t, err)
			defer l.Close()
			_, err = l.Next(t.Context())
			testutil.Must(t, err)
			synctest.Wait()
			n = l.Stats().Fetched
		})
		return n
	}
	testutil.Equal(t, []int64{fetched(path, parquet.Options{}), fetched("data", holding(t, file))}, []int64{9, 1})
}

func TestTheRowsOfAClosedSetAreNotLeftOutAsBad(t *testing.T) {
	s := open[document](t, "data", holding(t, encode(t, documents(0, 9))))
	l, err := loader.New(loader.From(s), loader.Options{MaxBad: 9})
	testutil.Must(t, err)
	defer l.Close()
	testutil.Must(t, s.Close())
	_, err = l.Next(t.Context())
	testutil.WantError(t, err, "the data set is closed")
}
