package gomlx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/ml/model"
)

// A layout is what a checkpoint says of the variables beside their values. It
// keeps their order, because a sum over all of them rounds differently in another.
type layout []entry

type entry struct {
	Scope     string `json:"scope"`
	Name      string `json:"name"`
	Trainable bool   `json:"trainable"`
	// Used says that the step's graphs read or wrote the variable.
	Used bool `json:"used"`
}

func (e entry) path() string { return model.JoinPath(e.Scope, e.Name) }

// usage says for each variable whether it is used.
func (l layout) usage() map[string]bool {
	used := make(map[string]bool, len(l))
	for _, e := range l {
		used[e.path()] = e.Used
	}
	return used
}

// usingAlso returns l with the variables marked as used that the other uses.
func (l layout) usingAlso(other layout) layout {
	l, used := slices.Clone(l), other.usage()
	for i, e := range l {
		l[i].Used = e.Used || used[e.path()]
	}
	return l
}

// match explains how a later layout differs, apart from the variables that may vary.
func (l layout) match(later layout, varies func(name string) bool) error {
	before, after := l.usage(), later.usage()
	var added, dropped []string
	for name := range after {
		if _, known := before[name]; !known && !varies(name) {
			added = append(added, name)
		}
	}
	for name, used := range before {
		if stillUsed, exists := after[name]; (!exists || used && !stillUsed) && !varies(name) {
			dropped = append(dropped, name)
		}
	}

	var faults []string
	if len(added) > 0 {
		faults = append(faults, "it has new variables "+some(added))
	}
	if len(dropped) > 0 {
		faults = append(faults, "it no longer uses "+some(dropped))
	}
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s; if that is meant, raise their scope in Options.Versions, or allow them in Options.Varies", ErrModelChanged, strings.Join(faults, ", and "))
}

// some lists the first few names.
func some(names []string) string {
	const limit = 12
	slices.Sort(names)
	if len(names) > limit {
		return fmt.Sprintf("%q and %d more", names[:limit], len(names)-limit)
	}
	return fmt.Sprintf("%q", names)
}
