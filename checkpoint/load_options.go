package checkpoint

import (
	"slices"
	"strings"
)

// A LoadOption adjusts one [Store.Load] or [Import]. A load with options only reads: later saves
// do not take its checkpoint for their base, and it leaves the local tier aside. The zero value counts as no option.
type LoadOption struct{ apply func(*query) }

type query struct {
	adjusted         bool // by any option
	partial, convert bool
	step             *int64
	rename           func(string) string
	report           *Report
}

func queryOf(opts []LoadOption) (q query) {
	for _, opt := range opts {
		if opt.apply != nil {
			q.adjusted = true
			opt.apply(&q)
		}
	}
	return q
}

// Partial lets the checkpoint hold items and tensors that the state does not
// ask for. They are not read.
func Partial() LoadOption { return LoadOption{func(q *query) { q.partial = true }} }

// AtStep loads the checkpoint of that step, and falls back to no other.
func AtStep(step int64) LoadOption { return LoadOption{func(q *query) { q.step = &step }} }

// Convert lets tensors of [F64], [F32], [F16] and [BF16] fill those of another of these types. Each
// value is rounded to the nearest, and one that would become infinite is an error.
func Convert() LoadOption { return LoadOption{func(q *query) { q.convert = true }} }

// Rename has each stored tensor fill the program's tensor whose name is rename(stored). An empty
// name passes the stored tensor over.
func Rename(rename func(stored string) string) LoadOption {
	return LoadOption{func(q *query) { q.rename = rename }}
}

// ReportTo sets *r to how the tensors were matched, also if they do not fit.
func ReportTo(r *Report) LoadOption { return LoadOption{func(q *query) { q.report = r }} }

// A Report lists the tensors that were not loaded one for one, sorted by name. For [Store.Load], each
// name follows that of its item and a slash.
type Report struct {
	// Missing holds the program's tensors that are not stored. Unless they are [Tensor.Optional], the load fails.
	Missing []string
	// Unused holds the stored tensors of the state's items that were not read, under their stored names.
	Unused []string
	// Tied holds the program's tensors that got the data stored for another.
	Tied []string
	// Converted and Resized hold those that are stored with another type, and with other sizes.
	Converted, Resized []string
}

// sendReport answers [ReportTo].
func (r *restore) sendReport() {
	if m := r.matched; r.report != nil {
		slices.Sort(m.Missing)
		*r.report = m
	}
}

// within puts an item's name before those of its tensors. An import has no item.
func within(item string, tensors []string) (names []string) {
	for _, name := range tensors {
		names = append(names, strings.TrimPrefix(item+"/", "/")+name)
	}
	return names
}
