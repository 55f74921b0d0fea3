package e2e_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/hubtest"
	"github.com/cairn/cairn/loader"
	_ "github.com/cairn/cairn/storage/hf"
)

func TestRanksThatFindABranchAtDifferentCommitsAreRefused(t *testing.T) {
	hub, dir := hubtest.Start(t, "datasets/owner/name"), t.TempDir()
	errs, commits := make([]error, 2), make([]string, 2)
	var ranks sync.WaitGroup
	for rank, line := range []string{"old\n", "new\n"} {
		commits[rank] = hub.Push("main", map[string]string{"a.txt": strings.Repeat(line, 8)})
		lines, err := dataset.Lines(t.Context(), "hf://datasets/owner/name", dataset.LineOptions{Options: dataset.Options{CacheDir: t.TempDir(), Logger: testutil.Quiet}})
		testutil.Must(t, err)
		defer lines.Close()
		data, err := loader.New(loader.From(lines), loader.Options{Batch: 2})
		testutil.Must(t, err)
		defer data.Close()
		run, err := cairn.Open(t.Context(), dir, cairn.Options{Rank: rank, World: 2, MaxSteps: 2, Logger: testutil.Quiet})
		testutil.Must(t, err)
		run.Track("n", checkpoint.JSON(new(int)))
		ranks.Go(func() {
			for _, err := range cairn.Batches(t.Context(), run, data) {
				errs[rank] = err
			}
			errs[rank] = errors.Join(errs[rank], run.Close())
		})
	}
	ranks.Wait()
	for _, err := range errs {
		testutil.WantError(t, err, commits...)
	}
}
