package docs

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// A message is quoted in the first cell of a table's row, with … for what varies.
func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	quotes := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(readText(t, "docs/troubleshooting.md"), -1)
	if len(quotes) == 0 {
		t.Fatal("the page quotes no message")
	}
	messages := stringLiterals(t)
	for _, quote := range quotes {
		pattern := regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(quote[1]), "…", ".+"))
		if !slices.ContainsFunc(messages, pattern.MatchString) {
			t.Errorf("docs/troubleshooting.md quotes %q, which is in no string of the source", quote[1])
		}
	}
}

func TestTheTutorialShowsTheQuickstart(t *testing.T) {
	_, program, _ := strings.Cut(readText(t, "examples/quickstart/main.go"), "package main\n")
	if !strings.Contains(readText(t, "docs/tutorial.md"), program) {
		t.Error("the program in docs/tutorial.md differs from examples/quickstart/main.go")
	}
}

// stringLiterals returns the strings in the source of the library and the commands.
func stringLiterals(t *testing.T) (literals []string) {
	testutil.Must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "bin", "examples", "testdata", "tests", "testutil"}, entry.Name()) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		source := []byte(readText(t, name))
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(name, -1, len(source)), source, nil, 0)
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			if kind == token.STRING {
				literal, _ := strconv.Unquote(text) // The compiler checks the syntax.
				literals = append(literals, literal)
			}
		}
		return nil
	}))
	return literals
}
