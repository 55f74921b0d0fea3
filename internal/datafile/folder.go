package datafile

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A filter tells a folder's data files from auxiliary ones, such as a README.
type filter struct {
	extensions  []string // nil for any
	extensionOf func(path string) string
	isAuxiliary func(within string) bool
}

// dataFilesIn returns the files that a folder stands for, and warns of the others.
func (g *Group) dataFilesIn(ctx context.Context, dir string, f filter) (paths []string, err error) {
	all, err := g.filesIn(ctx, dir)
	if err != nil {
		return nil, err
	}
	var others []string
	for _, p := range all {
		switch fits, auxiliary := f.extensions == nil || slices.Contains(f.extensions, f.extensionOf(p)), f.isAuxiliary(relative(dir, p)); {
		case isToolFile(p):
		case fits && auxiliary:
			g.Logger.WarnContext(ctx, "leaving out a file of a folder for its name: if it is data, name it in Options.More", "file", g.Name(p))
		case fits:
			paths = append(paths, p)
		case !auxiliary && path.Base(p) != "state.json":
			others = append(others, p)
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("the folder %s has no %s file: name its files with a pattern: %w", g.Name(dir), cmp.Or(strings.Join(f.extensions, " or "), "data"), fs.ErrNotExist)
	}
	g.warnOfFiles(ctx, "leaving out the files of other kinds in a folder", others)
	return paths, nil
}

func (g *Group) warnOfFiles(ctx context.Context, message string, paths []string) {
	if len(paths) > 0 {
		g.Logger.WarnContext(ctx, message, "files", len(paths), "first", g.Name(paths[0]))
	}
}

// checkUnmixed refuses the files of a folder if some are likely not meant as data.
func (g *Group) checkUnmixed(paths []string) error {
	if plain, packed := compressedCopy(paths); plain != "" {
		return fmt.Errorf("%s looks like a copy of %s, so its samples would come twice", g.Name(packed), g.Name(plain))
	}
	isJSON := func(p string) bool { return strings.EqualFold(path.Ext(p), ".json") }
	if i, j := slices.IndexFunc(paths, isJSON), slices.IndexFunc(paths, func(p string) bool { return !isJSON(p) }); i >= 0 && j >= 0 {
		return fmt.Errorf("%s may only describe files such as %s", g.Name(paths[i]), g.Name(paths[j]))
	}
	return nil
}

// compressedCopy finds a file that is among the paths both plain and compressed. It returns "" if there
// is none.
func compressedCopy(paths []string) (plain, packed string) {
	all := make(map[string]bool, len(paths))
	for _, p := range paths {
		all[p] = true
	}
	for _, p := range paths {
		if plain := TrimCompression(p); plain != p && all[plain] {
			return plain, p
		}
	}
	return "", ""
}

// Walk returns, in order, the files in and below a folder that may hold data.
func (g *Group) Walk(ctx context.Context, dir string) ([]string, error) {
	paths, err := g.filesIn(ctx, dir)
	return slices.DeleteFunc(paths, func(p string) bool { return isToolFile(p) || isMetadata(relative(dir, p)) }), err
}

// filesIn returns, in order, the files in and below a folder.
func (g *Group) filesIn(ctx context.Context, dir string) (paths []string, err error) {
	all, err := g.walk(ctx, dir, 0)
	for _, m := range sorted(all) {
		if m.IsDir && path.Base(m.Path) == "_delta_log" {
			return nil, fmt.Errorf("%s is a Delta Lake table, which keeps the files of rows that were changed or deleted: export it, or name the files to read with a pattern",
				g.Name(path.Dir(m.Path)))
		}
		if !m.IsDir {
			paths = append(paths, m.Path)
		}
	}
	return paths, err
}

// derivedArrow matches what Hugging Face's map and filter leave beside a saved data set.
var derivedArrow = regexp.MustCompile(`^(cache-.*|indices)\.arrow$`)

// isToolFile reports whether a file is some tool's bookkeeping, which is left out without a warning.
func isToolFile(p string) bool {
	name := strings.ToLower(path.Base(p))
	return strings.HasPrefix(name, "._") || derivedArrow.MatchString(name) || slices.Contains([]string{
		"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "meta.pkl",
		"thumbs.db", "desktop.ini", ".ds_store", ".gitattributes", ".gitignore", ".gitkeep", "_success",
	}, name)
}

// isMetadata reports whether a path within a folder is unlikely to be data, by its name.
func isMetadata(within string) bool {
	return strings.Contains("/"+within, "/_") || path.Base(within)[0] == '.' || isReadmeOrLicense(path.Base(within))
}

// describesSamples is isMetadata where each file is a sample. Cameras start names with
// an underscore, and a corpus of code has a README in many of its folders.
func describesSamples(within string) bool {
	name := path.Base(within)
	return name[0] == '.' || name == within && isReadmeOrLicense(name) ||
		slices.Contains([]string{"metadata.csv", "metadata.jsonl", "metadata.parquet"}, name)
}

func isReadmeOrLicense(name string) bool {
	name = strings.ToLower(name)
	stem, _, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"readme", "license", "licence"}, stem) &&
		slices.Contains([]string{"", ".md", ".txt", ".rst", ".html", ".pdf"}, path.Ext(name))
}

var shardSuffix = regexp.MustCompile(`-\d+(-of-\d+)?$`)

// Extension returns a file's extension in lower case. It ignores a compression and a shard number, so
// train.tfrecord-00001-of-00032.gz has ".tfrecord".
func Extension(name string) string {
	return shardSuffix.ReplaceAllString(lastExtension(TrimCompression(name)), "")
}

func lastExtension(name string) string { return strings.ToLower(path.Ext(name)) }
