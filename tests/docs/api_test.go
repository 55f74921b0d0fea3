package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/storedruns"
)

func TestBaselineOfTheAPI(t *testing.T) {
	for name, dir := range map[string]string{"cairn": ".", "gomlx": "gomlx"} {
		t.Run(name, func(t *testing.T) {
			paths := libraries(t, dir)
			importer := compiled(t, dir, paths)
			var facts []string
			for _, path := range paths {
				pkg, err := importer.Import(path)
				testutil.Must(t, err)
				facts = append(facts, describe(pkg)...)
			}
			storedruns.Baseline(t, name+".txt", facts)
		})
	}
}

func TestOnlyABreakTakesALineFromTheDescription(t *testing.T) {
	facts := func(code string) []string {
		fset := token.NewFileSet()
		file, err := parser.ParseFile(fset, "", "package p;"+code, 0)
		testutil.Must(t, err)
		pkg, err := new(types.Config).Check(module, fset, []*ast.File{file}, nil)
		testutil.Must(t, err)
		return describe(pkg)
	}
	for _, c := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F[T any](a T, b byte) {}", "func F[U any](x U, y uint8) {}; func G() {}", false},
		{"type S struct{ A int }", "type S struct{ B, A int; c bool }; func (S) M() {}", false},
		{"type S struct{}; func (*S) M() {}", "type S struct{}; func (S) M() {}", false},
		{"type I interface{ M(); m() }", "type I interface{ M(); N(); m() }", false},
		{"type I interface{ M(); N() }", "type J interface{ N() }; type I interface{ J; M() }", false},

		{"func F() {}", "", true},
		{"func F([]int) {}", "func F(...int) {}", true},
		{"func F[T any]() {}", "func F[T comparable]() {}", true},
		{"type N interface{ ~int | ~uint }", "type N interface{ int | ~uint }", true},
		{"const ( A = iota; B )", "const ( A = iota; C; B )", true},
		{"var V chan int", "var V <-chan int", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"type I interface{ M() }", "type I interface{ M(); m() }", true},
		{"type j interface{ M() }; type I interface{ j }", "type j interface{ M(); N() }; type I interface{ j }", true},
		{"type S struct{ A int }", "type S struct{ A int64 }", true},
		{"type S struct{ A int }", "type S struct{ A int; b []int }", true},
		{"type S struct{ A int `json:\"a\"` }", "type S struct{ A int `json:\"b\"` }", true},
		{"type E struct{}; type S struct{ E }", "type E struct{}; type S struct{ E E }", true},
		{"type e struct{ A, B int }; type S struct{ e }", "type e struct{ A int }; type S struct{ e }", true},
		{"type S struct{}; func (S) M() {}", "type S struct{}; func (*S) M() {}", true},
		{"type s struct{ A int }; type S = s", "type s struct{}; type S = s", true},
	} {
		after := facts(c.after)
		if lost := slices.ContainsFunc(facts(c.before), func(fact string) bool { return !slices.Contains(after, fact) }); lost != c.breaks {
			t.Errorf("from %q to %q: a line is lost: %v, want %v", c.before, c.after, lost, c.breaks)
		}
	}
}
