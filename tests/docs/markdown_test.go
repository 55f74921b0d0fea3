package docs

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// A block is fenced Go code, with the line of its page at which it begins.
type block struct {
	line int
	code string
}

var (
	fence = regexp.MustCompile("^[\\s>]*(?:[-*] |\\d+\\. )?(```+|~~~+)\\s*([^`\\s]*)[^`]*$")
	// likeGo finds a declaration, or a call of an exported function or method.
	likeGo = regexp.MustCompile(` := |^\s*func |\w\.[A-Z]\w*[({\[]`)
	// otherLanguages are the tags of blocks that are not compiled.
	otherLanguages = []string{"", "text", "console", "mermaid", "sh", "json", "yaml", "python"}
)

// goBlocks returns the Go blocks of a page. It fails on Go that is shown in any other way.
func goBlocks(page string) (blocks []block, err error) {
	var open, language string
	for i, line := range strings.Split(page, "\n") {
		m := fence.FindStringSubmatch(line)
		switch {
		case open == "" && m != nil:
			if open, language = m[1], m[2]; language == "go" {
				blocks = append(blocks, block{line: i + 2})
			} else if !slices.Contains(otherLanguages, language) {
				return nil, fmt.Errorf("line %d: the language %q is not known", i+1, language)
			}
		case m != nil && m[2] == "" && strings.HasPrefix(m[1], open):
			open = ""
		case open != "" && language == "go":
			blocks[len(blocks)-1].code += line + "\n"
		case open != "" && (language == "" || language == "text"), open == "" && (strings.HasPrefix(line, "    ") || strings.HasPrefix(line, "\t")):
			if likeGo.MatchString(line) {
				return nil, fmt.Errorf("line %d looks like Go, but is not in a block that is tagged go", i+1)
			}
		}
	}
	if open != "" {
		return nil, fmt.Errorf("the last %s is not closed", open)
	}
	return blocks, nil
}

func TestNoGoEscapesItsCheck(t *testing.T) {
	blocks, err := goBlocks("- a list\n\n  ~~~go\n  a()\n  ~~~\n```sh\nb\n```\n```go title\nc()\n```\n")
	testutil.Must(t, err)
	testutil.Equal(t, fmt.Sprint(blocks), "[{4   a()\n} {10 c()\n}]")
	for page, says := range map[string]string{
		"```golang\n```":         "is not known",
		"```\nx := 1\n```":       "looks like Go",
		"text\n\n    run.Stop()": "looks like Go",
		"```go\nrun.Stop()":      "is not closed",
	} {
		_, err := goBlocks(page)
		testutil.WantError(t, err, says)
	}
}
