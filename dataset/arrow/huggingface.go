package arrow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
)

// findFiles returns the files that a pattern stands for. Those of a folder that
// save_to_disk has written are the ones that it lists, in that order.
func findFiles(ctx context.Context, g *datafile.Group, pattern string) (paths []string, err error) {
	found, err := g.FindDetailed(ctx, pattern, ".arrow", ".arrows", ".feather", ".ipc")
	if err != nil {
		return nil, err
	}
	saved := make(map[string][]string) // by folder; nil for one without a state.json
	for _, f := range found {
		if f.Folder == "" {
			paths = append(paths, f.Path)
			continue
		}
		dir, _ := path.Split(f.Path)
		listed, ok := saved[dir]
		if !ok {
			if listed, err = readState(ctx, g, dir); err != nil {
				return nil, err
			}
			saved[dir], paths = listed, append(paths, listed...)
		}
		if listed == nil {
			paths = append(paths, f.Path)
		} else if !slices.Contains(listed, f.Path) {
			g.Logger.WarnContext(ctx, "leaving out a file that the state.json beside it does not list", "file", g.Name(f.Path))
		}
	}
	return paths, g.CheckDistinct(paths)
}

// maxStateSize is enough for a state.json with a million files.
const maxStateSize = 64 << 20

// readState returns the files that the state.json in a folder lists, or nil if there is
// none. dir is empty or ends in a slash.
func readState(ctx context.Context, g *datafile.Group, dir string) (paths []string, err error) {
	f, err := g.Stat(ctx, dir+"state.json")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data, err := f.Peek(ctx, 0, maxStateSize)
	if err != nil {
		return nil, err
	}
	var state struct {
		Files   []struct{ Filename string } `json:"_data_files"`
		Indices []json.RawMessage           `json:"_indices_data_files"`
	}
	if err := json.Unmarshal(data, &state); err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	if len(state.Indices) > 0 {
		return nil, fmt.Errorf("%s selects rows by a file of indices: load it with datasets, and save it again", f.Name)
	}
	for _, file := range state.Files {
		if !fs.ValidPath(file.Filename) {
			return nil, fmt.Errorf("%s: the file %q leaves the folder", f.Name, file.Filename)
		}
		paths = append(paths, dir+file.Filename)
	}
	return paths, nil
}
