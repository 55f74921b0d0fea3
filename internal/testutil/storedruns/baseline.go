package storedruns

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

var record = flag.Bool("record", false, "add what is new to the baselines under testdata/api")

// Baseline compares facts that programs may rely on, one to a line, with a file in
// testdata/api. A line that is no longer true is a break. A new one must be added,
// which the flag -record does. No flag removes a line.
func Baseline(t *testing.T, name string, facts []string) {
	t.Helper()
	path := testutil.Testdata(t, filepath.Join("api", name))
	data, err := os.ReadFile(path)
	if !*record || !errors.Is(err, fs.ErrNotExist) {
		testutil.Must(t, err)
	}
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	facts = slices.Compact(slices.Sorted(slices.Values(facts)))
	broken, added := without(promised, facts), without(facts, promised)

	switch {
	case len(broken) > 0:
		t.Errorf("this breaks programs written against a release. %s promises:\n%s\nNew are:\n%s",
			path, strings.Join(broken, "\n"), strings.Join(added, "\n"))
	case *record:
		testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		testutil.Must(t, os.WriteFile(path, []byte(strings.Join(facts, "\n")+"\n"), 0o666))
	case len(added) > 0:
		t.Errorf("%s lacks these. If they are to stay for good, run make api:\n%s", path, strings.Join(added, "\n"))
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
