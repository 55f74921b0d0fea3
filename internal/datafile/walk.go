package datafile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// maxDepth ends a walk that a link has led in a circle.
const maxDepth = 32

// A Match is a file or a folder that a pattern stands for.
type Match struct {
	Path  string
	IsDir bool
}

func (m Match) isHidden() bool { return path.Base(m.Path)[0] == '.' }

// entries lists a folder, sorted by name. A folder that does not exist is empty.
func (g *Group) entries(ctx context.Context, dir string) ([]Match, error) {
	listed, err := g.store.List(ctx, dir)
	if err = cmp.Or(ctx.Err(), err); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	matches := make([]Match, len(listed))
	for i, e := range listed {
		matches[i] = Match{join(dir, e.Name), e.IsDir}
	}
	return matches, nil
}

// walk returns everything in and below a folder, but enters no hidden folder.
func (g *Group) walk(ctx context.Context, dir string, depth int) ([]Match, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("%s is more than %d folders deep: does a link lead in a circle?", g.Name(dir), maxDepth)
	}
	all, err := g.entries(ctx, dir)
	for _, m := range all {
		if m.IsDir && !m.isHidden() && err == nil {
			var below []Match
			below, err = g.walk(ctx, m.Path, depth+1)
			all = append(all, below...)
		}
	}
	return all, err
}

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

// relative undoes join.
func relative(dir, p string) string {
	if dir == "" {
		return p
	}
	return strings.TrimPrefix(p, strings.TrimSuffix(dir, "/")+"/")
}

// sorted orders paths by their bytes in Unicode NFC, since some file systems store accents apart from
// their letters.
func sorted(matches []Match) []Match {
	type keyed struct {
		key string
		Match
	}
	all := make([]keyed, len(matches))
	for i, m := range matches {
		all[i] = keyed{norm.NFC.String(m.Path), m}
	}
	slices.SortFunc(all, func(a, b keyed) int { return cmp.Or(strings.Compare(a.key, b.key), strings.Compare(a.Path, b.Path)) })
	for i, k := range all {
		matches[i] = k.Match
	}
	return slices.Compact(matches)
}
