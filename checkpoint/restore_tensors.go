package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/guard"
)

// A match says which row of a stored table fills each of an item's tensors.
type match struct {
	rows map[string]int
	// Each name in tied is missing, but has the memory of a tensor that is stored.
	unused, missing, tied []string
}

// programName returns the name under which the program has a stored tensor, or "" for none.
func (q query) programName(stored string) string {
	if q.rename == nil {
		return stored
	}
	return q.rename(stored)
}

func (ts Tensors) match(q query, stored *catalog.Table) (m match, _ error) {
	m.rows = make(map[string]int, len(ts))
	for row := range stored.Len() {
		name := q.programName(stored.Name(row))
		if _, asked := ts[name]; !asked || name == "" && q.rename != nil {
			m.unused = append(m.unused, stored.Name(row))
			continue
		}
		if other, twice := m.rows[name]; twice {
			return m, fmt.Errorf("both %q and %q are renamed to %q", stored.Name(other), stored.Name(row), name)
		}
		m.rows[name] = row
	}
	slices.Sort(m.unused)
	if len(m.rows) == len(ts) {
		return m, nil
	}
	filled := make(map[place]bool)
	for name := range m.rows {
		filled[ts[name].place()] = ts[name].place().size > 0
	}
	for _, name := range lacking(ts.names(), slices.Sorted(maps.Keys(m.rows))) {
		if filled[ts[name].place()] {
			m.tied = append(m.tied, name)
		} else {
			m.missing = append(m.missing, name)
		}
	}
	return m, nil
}

func (ts Tensors) prepare(ctx context.Context, r *restore, entry catalog.Item) error {
	m, err := ts.match(r.query, &entry.Tensors)
	if err != nil {
		return guard.Refuse(err)
	}
	return ts.prepareMatched(ctx, r, entry, m)
}

func (ts Tensors) prepareMatched(ctx context.Context, r *restore, entry catalog.Item, m match) error {
	note := func(list *[]string, names ...string) { *list = append(*list, within(entry.Name, names)...) }
	note(&r.matched.Missing, m.missing...)
	note(&r.matched.Unused, m.unused...)
	note(&r.matched.Tied, m.tied...)
	if err := ts.checkNames(r, m); err != nil {
		return err
	}
	filled := make(map[place]target)
	for _, name := range slices.Sorted(maps.Keys(m.rows)) {
		t, from := ts[name], entry.Tensors.At(m.rows[name])
		if err := t.checkFits(name, from, r.convert); err != nil {
			return guard.Refuse(err)
		}
		if from.DType != string(t.dtype()) {
			note(&r.matched.Converted, name)
		}
		if !slices.Equal(from.Shape, t.globalShape()) {
			note(&r.matched.Resized, name)
		}
		if err := r.plan(ctx, name, t, from, filled); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return nil
}

// plan adds the reads of one tensor. filled holds the memory that already has some.
func (r *restore) plan(ctx context.Context, name string, t Tensor, from catalog.Tensor, filled map[place]target) (err error) {
	if first, tied := filled[t.place()]; tied && t.place().size > 0 {
		return first.plan.compare(from, first)
	}
	to := target{name: name, Tensor: t, plan: &r.early}
	if own := t.traits(); own.optional || own.resizable || r.deferred {
		to.plan = &r.late
	}
	if to.data, err = r.destination(ctx, t); err != nil {
		return err
	}
	filled[t.place()] = to
	if dtype := string(t.dtype()); dtype != from.DType && safetensors.Bits(dtype) <= safetensors.Bits(from.DType) {
		err = addBuffered(&r.trials, from, to, func(own, stored []byte) error {
			return safetensors.Convert(dtype, make([]byte, len(own)), from.DType, stored)
		})
	}
	return cmp.Or(err, to.plan.fill(from, to))
}

// checkNames fails for the tensors on either side that no mark or option excuses.
func (ts Tensors) checkNames(r *restore, m match) error {
	mismatch := nameMismatch{
		what: "tensors", toDrop: "to go on without them, wrap the item in checkpoint.Drop", toLetPass: "mark a new tensor Optional",
		missing: slices.DeleteFunc(slices.Clone(m.missing), func(name string) bool { return ts[name].traits().optional }),
	}
	if !r.partial {
		mismatch.unused = slices.DeleteFunc(slices.Clone(m.unused), func(name string) bool {
			return r.programName(name) == "" || slices.ContainsFunc(r.dropped, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		})
	} else if len(m.unused) > 0 {
		mismatch.toLetPass += ", or pass checkpoint.Rename if it is among the unused " + some(m.unused)
	}
	return mismatch.err()
}

func (t Tensor) checkFits(name string, from catalog.Tensor, convert bool) error {
	var remedy string
	switch dtype, shape := string(t.dtype()), t.globalShape(); {
	case len(from.Shape) != len(shape):
		remedy = "to start it afresh, give it a new name, mark it Optional, and Drop the old"
	case !slices.Equal(from.Shape, shape) && !t.traits().resizable:
		remedy = "to keep the elements that both have, mark it Resizable; to start it afresh, give it a new name, mark it Optional, and Drop the old"
	case from.DType == dtype:
		return nil
	case !safetensors.Convertible(from.DType) || !safetensors.Convertible(dtype):
		remedy = "only F64, F32, F16 and BF16 can be converted"
	case !convert:
		remedy = "Import and Store.Load convert it if you pass checkpoint.Convert()"
	default:
		return nil
	}
	return fmt.Errorf("tensor %q is %s %v in the checkpoint, but %s %v in the program: %s", name, from.DType, from.Shape, t.dtype(), t.globalShape(), remedy)
}
