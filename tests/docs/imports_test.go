package docs

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// layers gives each package its row in the table of docs/internals/architecture.md, from the top.
type layers map[string]int

func readLayers(t *testing.T) layers {
	page, err := os.ReadFile(filepath.Join(root, "docs", "internals", "architecture.md"))
	testutil.Must(t, err)
	_, table, _ := strings.Cut(string(page), "| package |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows, quoted := make(layers), regexp.MustCompile("`([^`]+)`")
	for i, row := range strings.Split(table, "\n")[1:] {
		for _, name := range quoted.FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			rows[name[1]] = i
		}
	}
	return rows
}

func (l layers) allow(from, to string) bool { return l[to] > l[from] || to == path.Dir(from) }

// eachSystem checks the packages of both modules as each supported system builds them.
func eachSystem(t *testing.T, check func(t *testing.T, p listed, via func(dep string) string)) {
	for _, system := range []string{"linux", "darwin"} {
		for _, dir := range []string{".", "gomlx"} {
			t.Run(system+"/"+dir, func(t *testing.T) {
				all := make(map[string]listed)
				for _, p := range goList(t, dir, []string{"GOOS=" + system, "CGO_ENABLED=0"}, "-deps", "./...") {
					all[p.ImportPath] = p
				}
				for _, p := range all {
					if isPublic(p.ImportPath) && !p.DepOnly {
						check(t, p, func(dep string) string { return chain(all, p, dep) })
					}
				}
			})
		}
	}
}

// chain tells by which imports p comes to depend on dep.
func chain(all map[string]listed, p listed, dep string) string {
	if !slices.Contains(p.Imports, dep) {
		for _, next := range p.Imports {
			if slices.Contains(all[next].Deps, dep) {
				return short(p.ImportPath) + " → " + chain(all, all[next], dep)
			}
		}
	}
	return short(p.ImportPath) + " → " + short(dep)
}

// Deps are transitive, so an internal package cannot carry an import upward either.
func TestImportsPointDownTheTable(t *testing.T) {
	rows := readLayers(t)
	eachSystem(t, func(t *testing.T, p listed, via func(string) string) {
		name := short(p.ImportPath)
		if _, ok := rows[name]; !ok {
			t.Errorf("%s is missing from the table in docs/internals/architecture.md", name)
			return
		}
		for _, dep := range p.Deps {
			if isPublic(dep) && !rows.allow(name, short(dep)) {
				t.Errorf("an import does not point down the table: %s", via(dep))
			}
		}
	})
}

// linkers names the only public packages that may link each heavy dependency.
var linkers = map[string][]string{
	"github.com/ebitengine/purego":   {"device/cuda", "cmd/cairn-gpu-check"},
	"github.com/parquet-go/":         {"dataset/parquet", "cmd/cairn"},
	"github.com/apache/arrow-go/":    {"dataset/arrow", "cmd/cairn"},
	"github.com/aws/":                {"storage/s3", "cmd/cairn"},
	"github.com/cockroachdb/pebble/": {"iterstate/journal", "cairn", "gomlx", "cmd/cairn", "cmd/cairn-gpu-check"},
	"github.com/gomlx/":              {"gomlx"},
	"github.com/spf13/cobra":         {"cmd/cairn"},
	module + "/internal/testutil":    nil,
}

func TestHeavyDependenciesStayInTheirLeaf(t *testing.T) {
	eachSystem(t, func(t *testing.T, p listed, via func(string) string) {
		for prefix, allowed := range linkers {
			i := slices.IndexFunc(p.Deps, func(dep string) bool { return strings.HasPrefix(dep+"/", prefix) })
			if i >= 0 && !slices.Contains(allowed, short(p.ImportPath)) {
				t.Errorf("only %v may link %s: %s", allowed, prefix, via(p.Deps[i]))
			}
		}
	})
}
