package datasets

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/cairn/cairn/dataset"
)

func openFiles(ctx context.Context, pattern string, o Options) (samples, error) {
	s, err := dataset.Files(ctx, pattern, dataset.FileOptions{Extensions: o.Extensions, Options: o.Options})
	if err != nil {
		return nil, err
	}
	return asJSON(s.Set, o.dialect().file), nil
}

func (d dialect) file(f dataset.File) (json.RawMessage, error) {
	data, err := d.blob(f.Data)
	if err != nil {
		return nil, err
	}
	shown := struct {
		Path  string          `json:"path"`
		Class string          `json:"class,omitempty"`
		Label *int            `json:"label,omitempty"`
		Data  json.RawMessage `json:"data"`
	}{Path: f.Path, Class: f.Class, Data: data}
	if f.Class != "" {
		shown.Label = &f.Label
	}
	return marshal(shown)
}

// isMedia reports whether a file is an image or a recording, by its name.
func isMedia(name string) bool {
	return slices.Contains([]string{
		".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm",
		".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a",
	}, strings.ToLower(path.Ext(name)))
}

// withoutDescriptions drops the files that Hugging Face keeps beside Arrow files or media,
// which would otherwise pass for data of another format.
func withoutDescriptions(paths []string) []string {
	var names []string
	if slices.ContainsFunc(paths, func(p string) bool { return formatOf(p) == "arrow" }) {
		names = append(names, "state.json")
	}
	if slices.ContainsFunc(paths, isMedia) {
		names = append(names, "metadata.csv", "metadata.jsonl", "metadata.parquet")
	}
	return slices.DeleteFunc(paths, func(p string) bool { return slices.Contains(names, path.Base(p)) })
}
