// Package diff compares two checkpoints, in bounded memory.
package diff

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/storage"
)

// A Side is a checkpoint, and the store of its run.
type Side struct {
	*catalog.Checkpoint
	Store storage.Backend
}

// A Result is what `cairn diff` shows. The command's help explains the JSON keys.
type Result struct {
	Equal    bool     `json:"equal"`
	Steps    [2]int64 `json:"steps"`
	Compared int      `json:"tensors_compared"`
	Tensors  []Tensor `json:"tensors"`
	Values   []Value  `json:"values"`
	// Metrics and Config leave Equal alone: timings and paths differ between any two runs.
	Metrics []Value `json:"metrics"`
	Config  []Value `json:"config"`
}

// A Value is one that differs. A side that lacks it is nil.
type Value struct {
	Name string  `json:"name"`
	A    *string `json:"a"`
	B    *string `json:"b"`
}

// Options say what to compare.
type Options struct {
	// Items, if set, names the only items to compare.
	Items []string
	// Progress, if set, is told how many elements of the tensors are compared.
	Progress func(done, total int64)
}

// Compare returns how b differs from a.
func Compare(ctx context.Context, a, b Side, opts Options) (*Result, error) {
	r := &Result{Steps: [2]int64{a.Step, b.Step}, Tensors: []Tensor{}, Values: []Value{}, Metrics: []Value{}, Config: []Value{}}
	pairs, err := pairItems(a, b, opts.Items)
	if err != nil {
		return nil, err
	}
	tensors := &tensorComparer{progress: opts.Progress}
	for _, p := range pairs {
		if p.a.Kind == catalog.Tensors && p.b.Kind == catalog.Tensors {
			tensors.add(p.label, a.TensorsOf(p.a), b.TensorsOf(p.b))
			continue
		}
		values, err := compareValues(ctx, p, a, b)
		if err != nil {
			return nil, err
		}
		if p.label == rundir.MetricsItem {
			r.Metrics = append(r.Metrics, values...)
		} else {
			r.Values = append(r.Values, values...)
		}
	}
	if err := tensors.run(ctx, r); err != nil {
		return nil, err
	}
	r.Equal = len(r.Tensors)+len(r.Values) == 0
	if len(opts.Items) > 0 {
		return r, nil
	}
	return r, r.compareConfigs(ctx, a, b)
}

// A pair is an item as both checkpoints have it. One that is absent has no kind.
type pair struct {
	label string
	a, b  catalog.Item
}

// bookkeeping holds the items that depend on when a run has saved, and on how many ranks.
var bookkeeping = []string{rundir.HistoryItem, rundir.DigestItem, rundir.UnchangedItem, rundir.OutputItem, rundir.RuntimeItem}

func pairItems(a, b Side, only []string) (pairs []pair, _ error) {
	byLabel := make(map[string]pair)
	names := make(map[string]bool)
	for side, items := range [][]catalog.Item{a.Items, b.Items} {
		for _, item := range items {
			names[item.Name] = true
			if slices.Contains(bookkeeping, item.Name) || len(only) > 0 && !slices.Contains(only, item.Name) {
				continue
			}
			p := byLabel[item.Label()]
			p.label = item.Label()
			if side == 0 {
				p.a = item
			} else {
				p.b = item
			}
			byLabel[p.label] = p
		}
	}
	for _, name := range only {
		if !names[name] {
			return nil, fmt.Errorf("neither checkpoint has an item %q, only %q", name, slices.Sorted(maps.Keys(names)))
		}
	}
	return slices.SortedFunc(maps.Values(byLabel), func(x, y pair) int { return strings.Compare(x.label, y.label) }), nil
}

func (r *Result) compareConfigs(ctx context.Context, a, b Side) error {
	x, errA := rundir.Read[rundir.Config](ctx, a.Store, rundir.ConfigName(a.Attempt))
	y, errB := rundir.Read[rundir.Config](ctx, b.Store, rundir.ConfigName(b.Attempt))
	if x != nil && y != nil {
		r.Config = append(r.Config, valuesOf(x.ChangesTo(*y))...)
	}
	return cmp.Or(errA, errB)
}

func valuesOf(changes []settings.Change) (values []Value) {
	for _, c := range changes {
		values = append(values, Value{c.Name, c.Was, c.Now})
	}
	return values
}
