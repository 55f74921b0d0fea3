// Package settings turns a trainer's configuration into named texts, and compares those.
package settings

import (
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
)

// Values holds a text for each setting. The name of one within another follows that name and a dot.
type Values map[string]string

// A Change is a setting that differs. It is nil where it is absent.
type Change struct {
	Name string  `json:"name"`
	Was  *string `json:"was"`
	Now  *string `json:"now"`
}

// Text returns one side of a change in words.
func Text(value *string) string {
	switch {
	case value == nil:
		return "(absent)"
	case *value == "":
		return `""`
	}
	return *value
}

func (c Change) String() string {
	return fmt.Sprintf("%s from %s to %s", c.Name, Text(c.Was), Text(c.Now))
}

// ChangesTo returns how other values differ, sorted by name.
func (v Values) ChangesTo(now Values) (changes []Change) {
	all := make(Values)
	maps.Copy(all, v)
	maps.Copy(all, now)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if v[name] == hidden || now[name] == hidden {
			continue // The other side may be from before the mark.
		}
		if c := (Change{name, v.find(name), now.find(name)}); c.Was == nil || c.Now == nil || *c.Was != *c.Now {
			changes = append(changes, c)
		}
	}
	return changes
}

func (v Values) find(name string) *string {
	if text, ok := v[name]; ok {
		return &text
	}
	return nil
}

// has reports whether a name is that of a setting, or of what holds some.
func (v Values) has(outer string) bool {
	for name := range v {
		if isWithin(name, outer) {
			return true
		}
	}
	return false
}

func isWithin(name, outer string) bool { return name == outer || strings.HasPrefix(name, outer+".") }

// Build describes the running program. It leaves out the compiler's and the linker's flags, which may hold secrets.
func Build() Values {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return nil
	}
	build := Values{"go": info.GoVersion, "program": info.Path, "version": info.Main.Version}
	for _, s := range info.Settings {
		if slices.Contains([]string{"GOOS", "GOARCH", "GOAMD64", "-tags", "vcs.revision", "vcs.modified"}, s.Key) {
			build[strings.TrimPrefix(s.Key, "-")] = s.Value
		}
	}
	for _, module := range info.Deps {
		if module.Path == "github.com/cairn/cairn" {
			build["cairn"] = module.Version
		}
	}
	return build
}
