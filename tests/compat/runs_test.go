package compat_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/storedruns"
	"github.com/cairn/cairn/storage"
)

func TestStoredRunsGoOn(t *testing.T) {
	testutil.Slow(t)
	cairn := buildCommandLine(t)
	// resumed inspects a run, and then has the launches go on with it.
	resumed := func(launches ...launch) func(*testing.T, string) string {
		return func(t *testing.T, dir string) string {
			story := cairn.inspect(t, dir, "run") + cairn.journal(t, dir)
			for _, l := range launches {
				story += l.finish(t, dir)
			}
			cairn.run(t, dir, "verify", "run")
			return story + outputOf(t, dir)
		}
	}

	storedruns.Stored(t, map[string]storedruns.Case{
		// Several kinds of item, a pin, scores, and a history both in segments and in a checkpoint.
		"plain": {
			Store: func(t *testing.T, dir string) {
				launch{"plain", 1, 4, 5, nil}.finish(t, dir)
				launch{"plain", 1, 4, 30, []int64{20}}.kill(t, dir)
			},
			Continue: func(t *testing.T, dir string) string {
				return resumed(launch{"plain", 1, 4, 30, nil})(t, dir) + cairn.list(t, dir, "run")
			},
		},
		"compressed": {
			Store:    launch{"compressed", 1, 4, 9, []int64{7}}.kill,
			Continue: resumed(launch{"compressed", 1, 4, 9, nil}),
		},
		"sharded": {
			Store:    launch{"sharded", 3, 6, 12, []int64{8, 7, 8}}.kill,
			Continue: resumed(launch{"sharded", 2, 4, 12, nil}),
		},
		// At step 20 each lane is in its second window, and in the middle of a document.
		"stream": {
			Store:    launch{"stream", 1, 6, 32, []int64{23}}.kill,
			Continue: resumed(launch{"stream", 2, 8, 32, nil}),
		},
		// The last checkpoint is that of step 3, and the ranks stand at different steps after
		// it. The second launch has moved the first one's records from pebble's log to a table.
		"cursor": {
			Store: func(t *testing.T, dir string) {
				launch{"cursor", 2, 6, 3, nil}.finish(t, dir)
				launch{"cursor", 2, 6, 0, []int64{7, 10}}.kill(t, dir)
			},
			Continue: resumed(launch{"cursor", 2, 6, 0, nil}),
		},
		"orders": {
			Store: func(t *testing.T, dir string) {
				launch{"logging", 1, 4, 10, nil}.finish(t, dir)
				cairn.run(t, dir, "rollback", "run", "--step", "5")
				cairn.run(t, dir, "skip", "run", "--steps", "7-8")
			},
			Continue: resumed(launch{"logging", 1, 4, 12, nil}),
		},
		"accepted": {
			Store: func(t *testing.T, dir string) {
				launch{"logging", 1, 4, 5, nil}.finish(t, dir)
				cairn.run(t, dir, "accept", "run", "--from-start")
				launch{"other data", 1, 4, 9, []int64{7}}.kill(t, dir)
			},
			Continue: resumed(launch{"other data", 1, 4, 9, nil}),
		},
		"stopped": {
			Store:    func(t *testing.T, dir string) { launch{"stopping", 1, 4, 9, nil}.finish(t, dir) },
			Continue: resumed(launch{"stopping", 1, 4, 9, nil}, launch{"stopping", 1, 4, 10, nil}),
		},
		"elsewhere": {
			Store: launch{"elsewhere", 1, 4, 9, []int64{7}}.kill,
			Continue: func(t *testing.T, dir string) string {
				return cairn.inspect(t, dir, "store") + launch{"elsewhere", 1, 4, 9, nil}.finish(t, dir)
			},
		},
		// The recorded command dies in step 8, so another takes the run past that.
		"supervised": {
			Store: func(t *testing.T, dir string) {
				_, err := cairn.try(t, dir, "run", "--dir", "run", "--restarts", "1", "--hang-timeout", "7m", "--",
					"trainer", launch{"supervised", 1, 4, 12, []int64{8}}.String())
				testutil.WantError(t, err, "giving up")
				makeCommandRelative(t, dir)
			},
			Continue: func(t *testing.T, dir string) string {
				story := cairn.inspect(t, dir, "run")
				testutil.WantText(t, cairn.run(t, dir, "resume", "run", "--dry-run"), "--hang-timeout 7m", "--restarts 1")
				story += launch{"supervised", 1, 4, 9, nil}.finish(t, dir)
				return story + cairn.run(t, dir, "resume", "run", "--force")
			},
		},
		"store": {Store: saveAlone, Continue: func(t *testing.T, dir string) string {
			cairn.run(t, dir, "verify", "store")
			return loadAlone(t, dir)
		}},
		"stages":  statesOf(stages),
		"formats": statesOf(formats),
	})
}

func outputOf(t *testing.T, dir string) (story string) {
	files := testutil.Tree(t, filepath.Join(dir, "run"))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if filepath.Dir(name) == "output" {
			story += name + ":\n" + files[name]
		}
	}
	return story
}

// makeCommandRelative lets a recorded command run in any copy of dir.
func makeCommandRelative(t *testing.T, dir string) {
	run, err := storage.Dir(filepath.Join(dir, "run"))
	testutil.Must(t, err)
	command, err := rundir.Read[rundir.Command](t.Context(), run, rundir.CommandName)
	testutil.Must(t, err)
	command.Dir, command.Run = ".", "run"
	testutil.Must(t, rundir.Write(t.Context(), run, rundir.CommandName, *command))
}

func openAlone(t *testing.T, dir string, w []float64) (*checkpoint.Store, checkpoint.State) {
	folder, err := storage.Dir(filepath.Join(dir, "store"))
	testutil.Must(t, err)
	store, err := checkpoint.Open(t.Context(), folder, checkpoint.Options{})
	testutil.Must(t, err)
	return store, checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf(w)}}
}

func saveAlone(t *testing.T, dir string) {
	w := []float64{0.1, -2}
	store, state := openAlone(t, dir, w)
	testutil.Must(t, store.Save(t.Context(), 100, state))
	w[0] = 1e-300
	testutil.Must(t, store.Save(t.Context(), 200, state))
	testutil.Must(t, store.Close())
}

func loadAlone(t *testing.T, dir string) (story string) {
	w := make([]float64, 2)
	store, state := openAlone(t, dir, w)
	for _, opts := range [][]checkpoint.LoadOption{{checkpoint.AtStep(100)}, nil} {
		info, err := store.Load(t.Context(), state, opts...)
		testutil.Must(t, err)
		story += fmt.Sprintln("step", info.Step, "has", w)
	}
	testutil.Must(t, store.Save(t.Context(), 300, state))
	testutil.Must(t, store.Close())
	return story
}
