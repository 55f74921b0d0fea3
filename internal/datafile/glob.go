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

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/text/unicode/norm"
)

// A lister matches patterns, and lists each folder once.
type lister struct {
	group  *Group
	listed map[string][]Match
}

// match returns what a pattern stands for, and the folder that the pattern's wildcards are below.
func (l *lister) match(ctx context.Context, pattern string) (root string, matches []Match, err error) {
	if pattern == "" {
		return "", nil, errors.New("the path is empty")
	}
	// A path that exists is taken literally, even if it has wildcards in it.
	name := clean(pattern)
	root, _ = path.Split(name)
	isDir, err := l.group.isDir(ctx, name)
	if !errors.Is(err, fs.ErrNotExist) {
		if isDir {
			root = name
		}
		return root, []Match{{name, isDir}}, err
	}
	unlisted := errors.Is(err, errors.ErrUnsupported)
	choices, err := expandBraces(pattern)
	if err != nil {
		return "", nil, fmt.Errorf("%q: %w", l.group.Name(pattern), err)
	}
	root, _ = doublestar.SplitPattern(name)
	if unlisted {
		matches = make([]Match, len(choices))
		err = Each(len(choices), func(i int) (err error) {
			matches[i], err = l.group.named(ctx, clean(choices[i]))
			return err
		})
		if err == nil && matches[0] == (Match{name, true}) {
			root = name
		}
		return root, matches, err
	}
	for _, choice := range choices {
		found, err := l.glob(ctx, ".", strings.Split(clean(choice), "/"))
		if err == nil && len(found) == 0 {
			err = fmt.Errorf("nothing matches %q: %w", l.group.Name(choice), fs.ErrNotExist)
		}
		if err != nil {
			return "", nil, err
		}
		matches = append(matches, sorted(found)...)
	}
	return root, matches, nil
}

// named finds what is at a path in a store that cannot list folders. The only folder that it can
// recognize is that of an MDS data set, which has an index.
func (g *Group) named(ctx context.Context, name string) (Match, error) {
	if strings.ContainsAny(name, "*?[") {
		return Match{}, fmt.Errorf("%s is a glob, but its store cannot list folders: name the files, as in shard-{000..127}.tar: %w", g.Name(name), errors.ErrUnsupported)
	}
	_, err := g.stat(ctx, name)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrInvalid) {
		return Match{name, false}, err
	}
	if _, err := g.stat(ctx, join(name, "index.json")); err == nil {
		return Match{name, true}, nil
	}
	if errors.Is(err, fs.ErrInvalid) {
		err = fmt.Errorf("%s: %w", g.Name(name), fs.ErrNotExist)
	}
	return Match{}, fmt.Errorf("%w (a folder cannot be listed there, so name its files, as in shard-{000..127}.tar)", err)
}

// glob returns what the elements of a pattern match below dir. It goes one folder at a
// time because doublestar's own walk compares accents by their bytes, takes a name such
// as "run[1]" for a pattern, and lets [^_]* match hidden files.
func (l *lister) glob(ctx context.Context, dir string, elements []string) (matches []Match, err error) {
	var found []Match
	switch element, last := elements[0], len(elements) == 1; {
	case element == "**" && last:
		found = []Match{{dir, true}}
	case element == "**":
		found, err = l.group.walk(ctx, dir, 0)
		found = append(slices.DeleteFunc(found, Match.isHidden), Match{dir, true})
	case !last && !strings.ContainsAny(element, `*?[\`):
		found = []Match{{join(dir, cmp.Or(element, "/")), true}} // dir may not allow a listing
	default:
		found, err = l.matching(ctx, dir, element)
	}
	if len(elements) == 1 {
		return found, err
	}
	for _, m := range found {
		if m.IsDir && err == nil {
			var below []Match
			below, err = l.glob(ctx, m.Path, elements[1:])
			matches = append(matches, below...)
		}
	}
	return matches, err
}

// escapeGlob makes doublestar read an element as path.Match does, which is how stored runs chose their
// files. Braces have been expanded already, because the order of their choices matters.
var escapeGlob = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, `\{`, `\{`, `\}`, `\}`, `\*`, `\*`, `[!`, `[\!`, `{`, `\{`, `}`, `\}`, `**`, `*`)

// matching returns the entries of a folder that one element of a pattern matches. As in a shell, a
// hidden entry matches only an element that starts with a dot.
func (l *lister) matching(ctx context.Context, dir, element string) (_ []Match, err error) {
	if l.listed[dir] == nil {
		l.listed[dir], err = l.group.entries(ctx, dir)
	}
	all, glob := l.listed[dir], escapeGlob.Replace(norm.NFC.String(element))
	if i, ok := slices.BinarySearchFunc(all, join(dir, element), func(m Match, p string) int { return strings.Compare(m.Path, p) }); ok {
		return all[i : i+1], nil
	}
	if !doublestar.ValidatePattern(glob) {
		return nil, fmt.Errorf("%q: %w", element, doublestar.ErrBadPattern)
	}
	return slices.DeleteFunc(slices.Clone(all), func(m Match) bool {
		return m.isHidden() && element[0] != '.' || !doublestar.MatchUnvalidated(glob, norm.NFC.String(path.Base(m.Path)))
	}), err
}

// clean is path.Clean, except for paths with "..": after a symbolic link, ".." does not lead back.
func clean(p string) string {
	if slices.Contains(strings.Split(p, "/"), "..") {
		return strings.TrimSuffix(p, "/")
	}
	return path.Clean(p)
}
