package datasets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/npy"
	"github.com/cairn/cairn/internal/storeurl"
)

// detect finds the format from the options, the files' names, or else their content.
func detect(ctx context.Context, pattern string, opts Options) (string, error) {
	switch {
	case opts.SeqLen > 0:
		return "tokens", nil
	case opts.EndToken != nil || opts.StartToken != nil:
		return "documents", nil
	case len(opts.Extensions) > 0:
		return "files", nil
	}
	whole := datafile.Options(opts.Options)
	whole.Split = "all" // The format's reader chooses the split, or refuses.
	g, err := datafile.NewGroup(whole)
	if err != nil {
		return "", err
	}
	defer g.Close()
	matches, err := g.Match(ctx, pattern)
	g.More = nil
	if errors.Is(err, fs.ErrNotExist) && exists(ctx, g, storeurl.Extend(pattern, ".idx")) {
		return "documents", nil
	} else if err != nil {
		return "", err
	}

	var name, example string
	hasMedia := false
	for _, m := range matches {
		paths := []string{m.Path}
		if m.IsDir {
			if exists(ctx, g, m.Path+"/index.json") {
				paths[0] += "/index.json"
			} else if paths, err = g.Walk(ctx, m.Path); err != nil {
				return "", err
			}
			paths = withoutDescriptions(paths)
		}
		hasMedia = hasMedia || slices.ContainsFunc(paths, isMedia)
		for _, p := range paths {
			switch own := formatOf(p); {
			case name == "":
				name, example = own, p
			case own != "" && own != name:
				return "", fmt.Errorf("%s looks like %s, but %s like %s: name files of one kind, or pass --format", g.Name(example), name, g.Name(p), own)
			}
		}
	}
	switch {
	case example == "":
		return "", fmt.Errorf("%s holds no file", g.Name(matches[0].Path))
	case name == "tokens" && (exists(ctx, g, withExtension(example, ".idx")) || exists(ctx, g, withExtension(example, ".IDX"))):
		return "documents", nil
	case name == "" && opts.TokenType != "":
		return "tokens", nil
	case name == "" && hasMedia: // Pictures beside files of a known format are likely for a README.
		return "files", nil
	case name == "":
		name, err = formatByContent(ctx, g, example)
	}
	if name == "tokens" && holdsRows(firstArray(ctx, pattern, opts)) {
		return "numpy", nil
	}
	return name, err
}

func withExtension(p, extension string) string { return strings.TrimSuffix(p, path.Ext(p)) + extension }

func exists(ctx context.Context, g *datafile.Group, pattern string) bool {
	_, err := g.Match(ctx, pattern)
	return err == nil
}

func formatOf(name string) string {
	if path.Base(name) == "index.json" {
		return "mds"
	}
	for _, f := range formats {
		if slices.Contains(f.extensions, datafile.Extension(name)) {
			return f.name
		}
	}
	return ""
}

// jsonObject matches the start of an object, or of an array of them.
var jsonObject = regexp.MustCompile(`^\x{FEFF}?\s*(\[\s*)?\{\s*"`)

func formatByContent(ctx context.Context, g *datafile.Group, name string) (string, error) {
	f, err := g.Open(ctx, name, 1)
	if err != nil {
		return "", err
	}
	c, _, err := f.DetectCompression(ctx)
	if err != nil {
		return "", err
	}
	switch head, err := f.Head(ctx, c, 512); {
	case err != nil:
		return "", err
	case bytes.HasPrefix(head, []byte("PAR1")):
		return "parquet", nil
	case bytes.HasPrefix(head, []byte("ARROW1")):
		return "arrow", nil
	case bytes.HasPrefix(head, []byte(npy.Magic)):
		return "tokens", nil
	case len(head) == 512 && bytes.HasPrefix(head[257:], []byte("ustar")):
		return "webdataset", nil
	case jsonObject.Match(head):
		return "jsonl", nil
	}
	return "", fmt.Errorf("neither the name nor the start of %s says what it is: pass --format with one of %s", f.Name, strings.Join(Formats(), ", "))
}
