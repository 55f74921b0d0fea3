package datafile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile/option"
)

// A Found is a file that a pattern stands for.
type Found struct {
	// Path is within the group's store. Within is the part of Path below the folder that the pattern
	// names, or that a glob starts with.
	Path, Within string
	// InSplit is the part of Within below its split's folder, if splits have folders. It is then empty
	// for a file that is in no split.
	InSplit string
	// Folder is the folder in which the file was found. It is empty if the pattern matched the file
	// itself.
	Folder string
	// Chosen is false if the file is not in the split that was asked for.
	Chosen bool
}

func chosen(found []Found) (paths []string) {
	for _, f := range found {
		if f.Chosen {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

// A search says what a folder that a pattern matches stands for.
type search struct {
	contents func(dir string) ([]string, error)
	// foldersOnly is set if only the names of folders, and not those of files, indicate a split.
	foldersOnly bool
}

// Find returns the files that the pattern and Options.More stand for, in that order, and only those in
// Options.Split. A folder stands for the files in and below it that have one of the extensions.
func (g *Group) Find(ctx context.Context, pattern string, extensions ...string) ([]string, error) {
	found, err := g.FindDetailed(ctx, pattern, extensions...)
	return chosen(found), err
}

// FindDetailed is Find that also tells how each file was found.
func (g *Group) FindDetailed(ctx context.Context, pattern string, extensions ...string) ([]Found, error) {
	found, err := g.search(ctx, pattern, search{contents: func(dir string) ([]string, error) {
		return g.dataFilesIn(ctx, dir, filter{extensions, Extension, isMetadata})
	}})
	if err != nil {
		return nil, err
	}
	for rest := found; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Folder == rest[0].Folder {
			n++
		}
		if err := g.checkUnmixed(chosen(rest[:n])); err != nil && rest[0].Folder != "" {
			return nil, fmt.Errorf("%w: name the files to read with a pattern", err)
		}
		rest = rest[n:]
	}
	paths := chosen(found)
	if plain, packed := compressedCopy(paths); plain != "" {
		g.Logger.WarnContext(ctx, "a file looks like a compressed copy of another, so its samples may come twice", "file", g.Name(packed))
	}
	return slices.DeleteFunc(found, func(f Found) bool { return !f.Chosen }), g.CheckDistinct(paths)
}

// FindSamples is Find for formats in which each file is a sample, and so may have any name. Only folders
// indicate a split, and nil extensions allow all. The files of other splits are returned too.
func (g *Group) FindSamples(ctx context.Context, pattern string, extensions []string) ([]Found, error) {
	found, err := g.search(ctx, pattern, search{foldersOnly: true, contents: func(dir string) ([]string, error) {
		return g.dataFilesIn(ctx, dir, filter{extensions, lastExtension, describesSamples})
	}})
	if err != nil {
		return nil, err
	}
	return found, g.CheckDistinct(chosen(found))
}

// Match is Find for formats in which a whole folder is a data set, so it returns folders too. A folder
// with a subfolder for each split stands for the subfolder of Options.Split.
func (g *Group) Match(ctx context.Context, pattern string) (matches []Match, err error) {
	found, err := g.search(ctx, pattern, search{foldersOnly: true, contents: func(dir string) (folders []string, err error) {
		all, err := g.entries(ctx, dir)
		if errors.Is(err, errors.ErrUnsupported) && (g.Split == "" || g.Split == allSplits) {
			err = nil // The folder was found by its index.
		}
		for _, m := range all {
			if m.IsDir && !m.isHidden() && splitIn(path.Base(m.Path)) != "" {
				folders = append(folders, m.Path+"/")
			}
		}
		if g.Split == allSplits || len(folders) == 0 || g.Split == "" && len(folders) == 1 {
			folders = []string{dir + "/"}
		}
		return folders, err
	}})
	for _, f := range found {
		if p, isDir := strings.CutSuffix(f.Path, "/"); f.Chosen {
			matches = append(matches, Match{p, isDir})
		}
	}
	return matches, err
}

// search returns the files of all patterns. Each pattern, and each choice within its
// braces, must match something.
func (g *Group) search(ctx context.Context, pattern string, s search) (all []Found, err error) {
	l := &lister{g, make(map[string][]Match)}
	patterns, err := g.locate(ctx, append([]string{pattern}, g.More...))
	if err != nil {
		return nil, err
	}
	for _, pattern := range patterns {
		root, matches, err := l.match(ctx, pattern)
		if err != nil {
			return nil, err
		}
		from := len(all)
		for _, m := range matches {
			paths, folder := []string{m.Path}, ""
			if m.IsDir {
				if paths, err = g.contents(ctx, m.Path, s); err != nil {
					return nil, err
				}
				folder = m.Path
			}
			all = slices.Grow(all, len(paths))
			for _, p := range paths {
				all = append(all, Found{Path: p, Within: relative(root, p), Folder: folder})
			}
		}
		if err := g.choose(ctx, pattern, root, all[from:], s); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// contents returns what a folder stands for. It fails if the folder has several splits and none is
// chosen.
func (g *Group) contents(ctx context.Context, dir string, s search) ([]string, error) {
	paths, err := s.contents(dir)
	if err != nil || g.Split != "" {
		return paths, err
	}
	within := make([]string, len(paths))
	for i, p := range paths {
		within[i] = relative(dir, p)
	}
	splits, err := g.splits(ctx, dir, within, s)
	if err == nil && (len(splits.names) > 1 || splits.mixesHeldOut()) {
		err = option.Split.Errorf("the folder %s holds %v: choose a split with Options.Split, or %q for every file", g.Name(dir), splits, allSplits)
	}
	return paths, err
}

// choose marks those files of one pattern that are in the split that was asked for.
func (g *Group) choose(ctx context.Context, pattern, root string, found []Found, s search) error {
	within := make([]string, len(found))
	for i, f := range found {
		within[i] = f.Within
	}
	splits, err := g.splits(ctx, root, within, s)
	// Hugging Face calls data without splits train.
	takesAll := g.Split == "" || g.Split == allSplits || g.Split == train && len(splits.names) == 0
	switch {
	case err != nil:
		return err
	case !takesAll && !slices.Contains(splits.names, g.Split):
		return fmt.Errorf("there is no split %q in %s, which holds %v", g.Split, g.Name(pattern), splits)
	case g.Split == "" && splits.mixesHeldOut() && strings.ContainsAny(pattern, "*?["):
		g.Logger.WarnContext(ctx, "a glob mixes a held-out split with other data: narrow it, or set Options.Split", "pattern", g.Name(pattern), "splits", splits.names)
	}
	// Unless a split is chosen, folders count as splits only if every file is in a split: test_tube may
	// be a class.
	inFolders := !takesAll || !slices.Contains(splits.of, "")
	var others []string
	for i, split := range splits.of {
		f := &found[i]
		f.Chosen, f.InSplit = takesAll || split == g.Split, f.Within
		if inFolders {
			_, f.InSplit = cutSplitFolder(f.Within[len(splits.prefix):])
		}
		if !f.Chosen && split == "" {
			others = append(others, f.Path)
		}
	}
	g.warnOfFiles(ctx, "leaving out the files that are in no split", others)
	return nil
}

// splits finds the split of each path within a folder.
func (g *Group) splits(ctx context.Context, dir string, within []string, s search) (splits, error) {
	switch {
	case s.foldersOnly:
		return splitsOf(within, byFolderName), nil
	case !slices.ContainsFunc(within, func(p string) bool { return strings.Contains(p, "/") }):
		return splitsOf(within, byShardName, byFileName), nil
	}
	_, err := g.isDir(ctx, join(clean(dir), "dataset_dict.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return splitsOf(within, byShardName, byFolderName, byFileName), nil
	}
	return splitsOf(within, byShardName, byTopFolder, byFileName), err
}

// CheckDistinct refuses a file that is named twice.
func (g *Group) CheckDistinct(paths []string) error {
	seen := make(map[string]bool, len(paths))
	for _, p := range paths {
		store, _ := g.backendOf(p)
		location := g.location(p) + store.query
		if seen[location] {
			return fmt.Errorf("%s is named twice, so its samples would come twice", g.Name(p))
		}
		seen[location] = true
	}
	return nil
}
