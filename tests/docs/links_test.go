package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// markdownPages lists the pages at the top of the repository, and in and below docs.
func markdownPages(t *testing.T) []string {
	repository := os.DirFS(root)
	pages, err := fs.Glob(repository, "*.md")
	testutil.Must(t, err)
	testutil.Must(t, fs.WalkDir(repository, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	}))
	return pages
}

func readText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, name))
	testutil.Must(t, err)
	return string(text)
}

var (
	fencedCode = regexp.MustCompile("(?ms)^```.*?^```$")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
)

// relativeLinks returns the targets of a page's links and images within the repository.
func relativeLinks(text string) (targets []string) {
	prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(text, ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		if !strings.Contains(match[1], "://") {
			targets = append(targets, match[1])
		}
	}
	return targets
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(text, ""), -1) {
		names = append(names, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkResolves(t *testing.T) {
	for _, name := range markdownPages(t) {
		for _, target := range relativeLinks(readText(t, name)) {
			file, anchor, _ := strings.Cut(target, "#")
			linked := name
			if file != "" {
				linked = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(os.DirFS(root), linked); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target)
			} else if anchor != "" && !slices.Contains(anchors(readText(t, linked)), anchor) {
				t.Errorf("%s links to %s, which is no heading", name, target)
			}
		}
	}
}

func TestLinksAndAnchorsAreFound(t *testing.T) {
	const text = "# Using a `train.Dataset`\n[`a`](a.md#b) ![c](c.png) [d](https://d) `f[T](x)`\n```sh\n# no heading [e](e)\n```\n## Out-of-step ranks, too\n"
	testutil.Equal(t, fmt.Sprint(relativeLinks(text)), "[a.md#b c.png]")
	testutil.Equal(t, fmt.Sprint(anchors(text)), "[using-a-traindataset out-of-step-ranks-too]")
}
