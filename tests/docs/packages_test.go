package docs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

const (
	module = "github.com/cairn/cairn"
	root   = "../.."
)

// A listed is a package as go list describes it.
type listed struct {
	ImportPath, Name string
	// Export is the file with its compiled declarations.
	Export        string
	Imports, Deps []string
	DepOnly       bool
}

// short returns an import path as the documentation writes it.
func short(path string) string {
	if path == module {
		return "cairn"
	}
	return strings.TrimPrefix(path, module+"/")
}

func isOurs(path string) bool { return path == module || strings.HasPrefix(path, module+"/") }

// isPublic reports whether the path is ours, and one that users may import.
func isPublic(path string) bool {
	return isOurs(path) && !slices.ContainsFunc(strings.Split(short(path), "/"), func(part string) bool {
		return part == "internal" || part == "examples" || part == "tests"
	})
}

// moduleDir returns the path of a module's folder, on whose files the test then depends.
func moduleDir(t *testing.T, dir string) string {
	t.Helper()
	dir = filepath.Join(root, dir)
	if _, err := os.Stat(filepath.Join(dir, "go.mod")); err != nil {
		t.Skipf("a downloaded module comes without its nested ones: %v", err)
	}
	// The cache of test results does not see what a child process reads.
	testutil.Must(t, filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{".git", "bin", "runs", "testdata"}, d.Name()) && d.IsDir() {
			return fs.SkipDir
		}
		return err
	}))
	return dir
}

// goList runs go list in the folder of a module, with some more variables.
func goList(t *testing.T, dir string, env []string, args ...string) (all []listed) {
	t.Helper()
	dir = moduleDir(t, dir)
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json=ImportPath,Name,Export,Imports,Deps,DepOnly"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		testutil.Must(t, decoder.Decode(&p))
		all = append(all, p)
	}
	return all
}

// libraries returns the public packages of a module that are not commands.
func libraries(t *testing.T, dir string) (paths []string) {
	for _, p := range goList(t, dir, nil, "./...") {
		if isPublic(p.ImportPath) && p.Name != "main" {
			paths = append(paths, p.ImportPath)
		}
	}
	return paths
}

// compiled returns an importer of some packages, as the module in dir builds them.
func compiled(t *testing.T, dir string, paths []string) types.Importer {
	files := make(map[string]string)
	for _, p := range goList(t, dir, nil, append([]string{"-export", "-deps"}, paths...)...) {
		files[p.ImportPath] = p.Export
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		if files[path] == "" {
			return nil, fmt.Errorf("%s is not among the packages that were built", path)
		}
		return os.Open(files[path])
	})
}
