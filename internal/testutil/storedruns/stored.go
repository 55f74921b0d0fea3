// Package storedruns holds what the tests of compatibility between releases share:
// sets of stored runs, and baselines of what programs may rely on.
package storedruns

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

var newSet = flag.String("store", "", "write the stored runs of this `release`, which must have none yet")

// wantName is the file in a case's folder that holds the result of its Continue.
const wantName = "want.txt"

// A Case is something that one release stores and every later one must go on with.
// Once a release has stored it, Continue stands for a user's program: it may not change.
type Case struct {
	// Store fills an empty folder.
	Store func(t *testing.T, dir string)
	// Continue goes on in a copy of that folder, and tells all that it got.
	Continue func(t *testing.T, dir string) string
}

// Stored continues the cases in the set of each release, in testdata/stored/release-*.
// With the flag -store it first writes a new set. No flag rewrites one.
func Stored(t *testing.T, cases map[string]Case) {
	root := testutil.Testdata(t, "stored")
	if *newSet != "" {
		writeSet(t, filepath.Join(root, "release-"+*newSet), cases)
	}
	sets, err := filepath.Glob(filepath.Join(root, "release-*"))
	testutil.Must(t, err)
	unstored := maps.Clone(cases)
	for _, set := range sets {
		entries, err := os.ReadDir(set)
		testutil.Must(t, err)
		dir := checkedCopy(t, set)
		for _, e := range entries {
			if name := e.Name(); e.IsDir() {
				delete(unstored, name)
				t.Run(filepath.Base(set)+"/"+name, func(t *testing.T) { check(t, cases[name], filepath.Join(dir, name)) })
			}
		}
	}
	if len(unstored) > 0 {
		t.Errorf("no release has stored %v: write a set with make stored-runs", slices.Sorted(maps.Keys(unstored)))
	}
}

func check(t *testing.T, c Case, dir string) {
	if c.Continue == nil {
		t.Fatal("a release has stored this case, but the test no longer has it")
	}
	want, err := os.ReadFile(filepath.Join(dir, wantName))
	testutil.Must(t, err)
	testutil.Equal(t, c.Continue(t, dir), string(want))
}

func writeSet(t *testing.T, set string, cases map[string]Case) {
	if _, err := os.Stat(set); err == nil {
		t.Fatalf("%s exists, and the runs of a release are never rewritten", set)
	}
	draft := t.TempDir()
	for name, c := range cases {
		dir, trial := filepath.Join(draft, name), t.TempDir()
		testutil.Must(t, os.Mkdir(dir, 0o777))
		c.Store(t, dir)
		anonymize(t, dir)
		testutil.Must(t, os.CopyFS(trial, os.DirFS(dir)))
		testutil.Must(t, os.WriteFile(filepath.Join(dir, wantName), []byte(c.Continue(t, trial)), 0o666))
	}
	checkAnonymous(t, draft)
	testutil.Must(t, os.WriteFile(filepath.Join(draft, inventoryName), []byte(inventory(t, draft)), 0o666))
	testutil.Must(t, os.CopyFS(set, os.DirFS(draft)))
}
