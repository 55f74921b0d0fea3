package docs

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// standard holds the packages of Go that a fragment may use without importing them.
var standard = []string{"context", "encoding/json", "errors", "fmt", "io", "iter", "log", "log/slog", "math/rand/v2", "os", "slices", "strings", "testing", "time"}

// Each block is a whole program or a fragment. A fragment is checked as the body of a
// function that returns an error. It sees the public packages, the standard ones
// above, and whatever testdata/PAGE.go declares and imports, for docs/PAGE.md.
func TestTheCodeInTheDocsCompiles(t *testing.T) {
	known := slices.Concat(standard, libraries(t, "."))
	importer := compiled(t, ".", known)
	for _, name := range markdownPages(t) {
		t.Run(name, func(t *testing.T) {
			blocks, err := goBlocks(readText(t, name))
			testutil.Must(t, err)
			p := newPage(t, name, known, importer)
			for _, b := range blocks {
				if err := p.check(b); err != nil {
					t.Errorf("%v\n(what a fragment takes for granted is declared in tests/docs/%s)", err, p.surroundingsPath())
				}
			}
		})
	}
}

func TestWrongCodeIsFound(t *testing.T) {
	known := []string{module + "/loader", "errors"}
	p := newPage(t, "page.md", known, compiled(t, ".", known))
	testutil.Must(t, p.check(block{1, "l, err := loader.NewCollated(loader.FromSlice([]int{1}), loader.Options{}, func(int, []int) (int, error) { ... })"}))
	for code, says := range map[string]string{
		"_ = 0\nloader.Nothing()":         "page.md:8:",
		`loader.Options{Batch: "8"}`:      "cannot use",
		"if err := errors.New(``) {":      "page.md:7:",
		"package main\nimport \"errors\"": "not used",
	} {
		testutil.WantError(t, p.check(block{7, code}), says)
	}
}

// A page checks the Go blocks of one Markdown file.
type page struct {
	name         string
	fset         *token.FileSet
	importer     types.Importer
	imports      []string
	surroundings []*ast.File
	// compile returns the faults of a file, which may have the surroundings beside it.
	compile func(code string, others []*ast.File, excused func(message string) bool) error
}

func (p *page) surroundingsPath() string {
	return filepath.Join("testdata", strings.TrimSuffix(strings.TrimPrefix(p.name, "docs/"), ".md")+".go")
}

func newPage(t *testing.T, name string, known []string, importer types.Importer) *page {
	p := &page{name: name, fset: token.NewFileSet(), importer: importer}
	p.compile = p.typeCheck
	file, err := parser.ParseFile(p.fset, p.surroundingsPath(), nil, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		testutil.Must(t, err)
		p.surroundings = []*ast.File{file}
		var own []string
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			if own = append(own, path); spec.Name != nil || slices.Contains(known, path) {
				continue
			}
			p.imports = append(p.imports, path)
		}
		// The nested module is another build, in which the page sees only what it imports.
		if slices.Contains(own, module+"/gomlx") {
			known = slices.DeleteFunc(slices.Clone(known), func(path string) bool { return isOurs(path) && !slices.Contains(own, path) })
			p.compile = p.compilerIn(t, "gomlx")
		} else if len(p.imports) > 0 {
			p.importer = compiled(t, ".", slices.Concat(known, own))
		}
	}
	p.imports = append(p.imports, known...)
	return p
}

var (
	isProgram = regexp.MustCompile(`(?m)^package \w+$`)
	elision   = regexp.MustCompile(`\{ (\.\.\.|…) \}`)
	// A fragment need not use what it declares, and may be a bare value.
	unused = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used|^\S+\{.*\} \(value of .*\) is not used`)
)

func (p *page) check(b block) error {
	code := fmt.Sprintf("//line %s:%d:1\n%s\n", p.name, b.line, b.code)
	if isProgram.MatchString(b.code) {
		return p.compile(code, nil, func(string) bool { return false })
	}
	head := "package docs\n"
	for _, path := range p.imports {
		head += fmt.Sprintf("import %q\n", path)
	}
	code = elision.ReplaceAllString(code, "{ panic(0) }")
	if !strings.HasPrefix(b.code, "func ") && !strings.Contains(b.code, "\nfunc ") {
		code = "func _() error {\n" + code + "return nil\n}\n"
	}
	return p.compile(head+code, p.surroundings, unused.MatchString)
}

func (p *page) typeCheck(code string, others []*ast.File, excused func(message string) bool) (faults error) {
	file, err := parser.ParseFile(p.fset, "", code, 0)
	if err != nil {
		return err
	}
	config := types.Config{Importer: p.importer, Error: func(err error) {
		if fault, ok := errors.AsType[types.Error](err); !ok || !excused(fault.Msg) {
			faults = errors.Join(faults, err)
		}
	}}
	_, _ = config.Check("docs", p.fset, append([]*ast.File{file}, others...), nil) // Error has collected the faults.
	return faults
}

// compilerIn leaves the checking to a nested module's own Go, which may be too new for this one to import from.
func (p *page) compilerIn(t *testing.T, module string) func(string, []*ast.File, func(string) bool) error {
	dir, scratch := moduleDir(t, module), t.TempDir()
	return func(code string, others []*ast.File, excused func(string) bool) (faults error) {
		args := []string{"build", "-gcflags=-e", "-o", os.DevNull}
		sources := []string{code}
		if len(others) > 0 {
			sources = append(sources, readText(t, filepath.Join("tests/docs", p.surroundingsPath())))
		}
		for i, source := range sources {
			name := filepath.Join(scratch, strconv.Itoa(i)+".go")
			testutil.Must(t, os.WriteFile(name, []byte(source), 0o666))
			args = append(args, name)
		}
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOTOOLCHAIN=auto")
		out, err := cmd.CombinedOutput()
		_, messages, compiled := strings.Cut(string(out), "# command-line-arguments\n")
		if err != nil && !compiled {
			return fmt.Errorf("%v: %w\n%s", cmd, err, out)
		}
		for line := range strings.Lines(messages) {
			if _, message, _ := strings.Cut(line, ": "); !excused(message) {
				faults = errors.Join(faults, errors.New(strings.TrimSpace(line)))
			}
		}
		return faults
	}
}
