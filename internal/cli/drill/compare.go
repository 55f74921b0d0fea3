package drill

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"

	"github.com/cairn/cairn/internal/format/drillplan"
)

// A trace holds the lines of one attempt, by rank. Each rank has at least one.
type trace [][]drillplan.Line

func (t trace) firstStep() int64 { return t[0][0].Step }

func (t trace) lastStep() (step int64) {
	for _, lines := range t {
		step = max(step, lines[len(lines)-1].Step)
	}
	return step
}

// A Kind is one of the things that are compared.
type Kind string

// The kinds, in the order in which one leads to the next.
const (
	Batch   Kind = "batch"
	Tracked Kind = "tracked"
	Logged  Kind = "logged"
	Output  Kind = "output"
	// End is the difference of a run that is over while the other goes on.
	End Kind = "end"
)

var kinds = []Kind{End, Batch, Tracked, Logged, Output}

// An Item is a tracked item or tensor, a metric, or else the batch, the output or the end.
type Item struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

func (a Item) compare(b Item) int {
	return cmp.Or(cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)), cmp.Compare(a.Name, b.Name))
}

// A Difference is all that differs on one rank after one step.
type Difference struct {
	Step  int64  `json:"step"`
	Rank  int    `json:"rank"`
	Items []Item `json:"items"`
	// AtStart is set if the attempt had made no step yet.
	AtStart bool `json:"at_start"`
}

// values returns what a line says of each item that is compared. The first line of a
// attempt comes before any step, and so has neither a batch nor logged values.
func (d *drill) values(line drillplan.Line, first bool) map[Item]string {
	values := make(map[Item]string)
	for name, sum := range line.State {
		values[Item{Tracked, name}] = strconv.FormatUint(sum, 16)
	}
	if line.Output != 0 {
		values[Item{Output, string(Output)}] = strconv.FormatUint(line.Output, 16)
	}
	if !first {
		values[Item{Batch, string(Batch)}] = strconv.FormatUint(line.Batch, 16)
		for name, value := range line.Logged {
			values[Item{Logged, name}] = value
		}
	}
	maps.DeleteFunc(values, func(item Item, _ string) bool {
		return slices.ContainsFunc(d.Ignore, func(pattern string) bool {
			matched, _ := path.Match(pattern, item.Name)
			return matched || pattern == item.Name
		})
	})
	return values
}

func (d *drill) items(t trace) []Item {
	all := make(map[Item]string)
	for _, lines := range t {
		for i, line := range lines {
			maps.Copy(all, d.values(line, i == 0))
		}
	}
	return slices.SortedFunc(maps.Keys(all), Item.compare)
}

// compare returns where an attempt, which was to end at the step until, first differs from an
// unbroken run. It returns nil if they agree.
func (d *drill) compare(want, got trace, until int64) (first *Difference) {
	for rank := range min(len(want), len(got)) {
		if diff := d.compareRank(want[rank], got[rank], until); diff != nil && (first == nil || diff.Step < first.Step) {
			first, diff.Rank = diff, rank
		}
	}
	return first
}

func (d *drill) compareRank(want, got []drillplan.Line, until int64) *Difference {
	last := min(want[len(want)-1].Step, until)
	for i, line := range got {
		if line.Step > last {
			continue
		}
		// An unbroken run has a line for each step from 0 on.
		wanted := want[line.Step]
		if wanted.Collated != 0 && line.Collated != 0 {
			wanted.Batch, line.Batch = wanted.Batch^wanted.Collated, line.Batch^line.Collated
		}
		a, b := d.values(wanted, i == 0), d.values(line, i == 0)
		var differing []Item
		for item := range a {
			// A framework may bring restored variables back only once a step uses them.
			if value, ok := b[item]; value != a[item] && (ok || i > 0) {
				differing = append(differing, item)
			}
		}
		for item := range b {
			if _, ok := a[item]; !ok {
				differing = append(differing, item)
			}
		}
		if len(differing) > 0 {
			slices.SortFunc(differing, Item.compare)
			return &Difference{Step: line.Step, Items: differing, AtStart: i == 0}
		}
	}
	// A rank whose data has ended resumes at the step of the others' checkpoint.
	if end := got[len(got)-1].Step; end < last || end > last && len(got) > 1 {
		return &Difference{Step: min(end, last) + 1, Items: []Item{{End, string(End)}}}
	}
	return nil
}
