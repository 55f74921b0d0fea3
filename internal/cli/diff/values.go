package diff

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/iterstate"
)

// maxJSON is the size up to which a JSON item is compared field by field, and not by its hash.
const maxJSON = 4 << 20

func compareValues(ctx context.Context, p pair, a, b Side) ([]Value, error) {
	x, err := fieldsOf(ctx, a, p.a)
	if err != nil {
		return nil, err
	}
	y, err := fieldsOf(ctx, b, p.b)
	if err != nil {
		return nil, err
	}
	return valuesOf(x.ChangesTo(y)), nil
}

// fieldsOf describes an item, which may be absent, in as much detail as its kind allows.
func fieldsOf(ctx context.Context, c Side, item catalog.Item) (settings.Values, error) {
	label := strings.Replace(item.Label(), rundir.AttachedPrefix, "attached ", 1)
	switch {
	case item.Kind == "":
		return nil, nil
	case item.Kind == catalog.Tensors:
		return settings.Values{label: fmt.Sprint(item.Tensors.Len(), " tensors")}, nil
	case item.Name != rundir.DataItem && (item.Kind != catalog.JSON || c.FileSize(item.File) > maxJSON):
		hash := xxh3.New()
		err := c.Stream(ctx, item.File, func(r io.Reader) error { _, err := io.Copy(hash, r); return err })
		return settings.Values{label: fmt.Sprintf("%d bytes, hash %016x", c.FileSize(item.File), hash.Sum64())}, err
	}
	data, err := c.ReadAll(ctx, item.File)
	switch {
	case err != nil:
		return nil, err
	case item.Name == rundir.DataItem:
		return positionOf(data)
	case item.Name == rundir.MetricsItem:
		return latestOf(data)
	}
	fields := make(settings.Values)
	flatten(fields, label, data)
	return fields, nil
}

// positionOf leaves out what the order of the samples does not depend on, such as the world size.
func positionOf(data []byte) (settings.Values, error) {
	var s iterstate.State
	err := s.UnmarshalBinary(data)
	return settings.Values{
		"data position": fmt.Sprint(s.Position), "data pipeline": strings.Join(s.Pipeline, " | "),
		"data skips": fmt.Sprint(s.Skips), "skipped samples": fmt.Sprint(s.SkippedSamples),
	}, err
}

func latestOf(data []byte) (settings.Values, error) {
	var metrics map[string]struct{ Value json.RawMessage }
	err := json.Unmarshal(data, &metrics)
	latest := make(settings.Values)
	for name, m := range metrics {
		latest[name] = strings.Trim(string(m.Value), `"`)
	}
	return latest, err
}

// flatten adds each scalar of a JSON text, and each empty object or array, under its path.
func flatten(into settings.Values, path string, text json.RawMessage) {
	var object map[string]json.RawMessage
	var array []json.RawMessage
	if json.Unmarshal(text, &object) != nil {
		_ = json.Unmarshal(text, &array)
	}
	for key, value := range object {
		if key == "" || strings.ContainsAny(key, `.["`) {
			key = fmt.Sprintf("%q", key) // No two paths may be the same.
		}
		flatten(into, path+"."+key, value)
	}
	for i, value := range array {
		flatten(into, fmt.Sprintf("%s[%d]", path, i), value)
	}
	if len(object)+len(array) == 0 {
		into[path] = strings.TrimSpace(string(text))
	}
}
