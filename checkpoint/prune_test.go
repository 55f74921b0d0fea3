package checkpoint_test

import (
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
)

func TestPruneWithNamesWhatItDeletes(t *testing.T) {
	f := open(t, saved(t, 10, 20, 30, 40), 1)
	testutil.Must(t, f.Rollback(t.Context(), 20))
	testutil.Must(t, f.Pin(t.Context(), 40))
	prune := func(opts checkpoint.PruneOptions, want ...iterstate.StepID) {
		t.Helper()
		deleted, err := f.PruneWith(t.Context(), opts)
		testutil.Must(t, err)
		testutil.Equal(t, deleted, want)
	}
	old, abandoned := iterstate.StepID{Step: 10, Attempt: 1}, iterstate.StepID{Step: 30, Attempt: 1}

	prune(checkpoint.PruneOptions{Abandoned: true, DryRun: true}, old, abandoned)
	f.wantFolders("10.a1", "20.a1", "30.a1", "40.a1")
	prune(checkpoint.PruneOptions{}, old)
	prune(checkpoint.PruneOptions{Abandoned: true}, abandoned)
	f.wantFolders("20.a1", "40.a1")
}
