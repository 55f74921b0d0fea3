package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks"
)

// A baseline is a state's tensors as they were before training.
type baseline struct {
	sums map[tensorKey]uint64
	nan  []string // each after its item and a slash
}

// Baseline notes the tensors of state as they are before training. Those that hold NaN
// now may go on doing so, and any other that comes to is refused, by the first save too.
// A run calls it before its first step. It waits for no other rank.
func (s *Store) Baseline(ctx context.Context, state State) error {
	return s.do(ctx, "reading the tensors before training", func() error {
		snap, err := s.observe(ctx, availableTensors(state))
		if err != nil {
			return err
		}
		s.baseline = &baseline{make(map[tensorKey]uint64), snap.withNaN()}
		snap.eachSum(func(item string, t *namedTensor, sum uint64) { s.baseline.sums[keyOf(item, t)] = sum })
		return nil
	})
}

// availableTensors returns the items of tensors, without those whose function has none to
// give yet.
func availableTensors(state State) State {
	tensors := make(State)
	for name, item := range state {
		m := marksOf(item)
		if f, ok := m.Item.(tensorFuncs); ok {
			var ts Tensors
			if guard.Call(func() (err error) { ts, err = f.save(); return cmp.Or(err, ts.check()) }) == nil {
				m.Item = ts
			}
		}
		if _, ok := m.Item.(Tensors); ok {
			tensors[name] = m
		}
	}
	return tensors
}

// observe returns a snapshot whose tensors are all in the host's memory.
func (s *Store) observe(ctx context.Context, state State) (*snapshot, error) {
	snap, err := s.beginSnapshot(state)
	if err == nil {
		err = snap.awaitMirrors(ctx)
	}
	return snap, err
}

// eachSum calls f with a digest of each tensor's data.
func (s *snapshot) eachSum(f func(item string, t *namedTensor, sum uint64)) {
	for _, p := range s.parts {
		for i, sum := range p.tensors.sums(func(*namedTensor) bool { return true }) {
			f(p.entry.Name, p.tensors[i], sum.Lo)
		}
	}
}

// An UnchangedError says that training has changed no tensor.
type UnchangedError struct {
	// Tensor names one of them, after its item and a slash.
	Tensor string
	// View is set if it views a slice, and so would miss an assignment to its variable.
	View bool
}

func (e *UnchangedError) Error() string {
	cause := "the trainer probably updates other variables than those that it tracks"
	if e.View {
		cause = fmt.Sprintf("the trainer probably assigns a new slice, as in w = update(w), while %q still views the old one: track it with checkpoint.TensorVar(&w), which also allows a longer warm-up at a learning rate of zero", e.Tensor)
	}
	return "no tracked tensor has changed: " + cause + "; if they are meant to stay as they are, mark them Frozen"
}

// CheckChanged returns an [*UnchangedError] if, on all ranks, every tensor of state is
// as [Store.Baseline] found it. Those marked [Tensor.Frozen] do not count, and a state
// without any other passes. All ranks call it together.
func (s *Store) CheckChanged(ctx context.Context, state State) error {
	var unchanged *UnchangedError
	err := s.do(ctx, "comparing the tensors", func() error {
		if err := s.join(ctx); err != nil {
			return err
		}
		own, err := s.compare(ctx, state)
		all, err := ranks.Decide(ctx, s.group, "compare", own, cmp.Or(err, s.group.TryStore(ctx)), func(each []comparison, err error) (all comparison, _ error) {
			for _, c := range each {
				all = comparison{all.Changed || c.Changed, cmp.Or(all.Example, c.Example)}
			}
			return all, err
		})
		if !all.Changed {
			unchanged = all.Example
		}
		return err
	})
	if err != nil || unchanged == nil {
		return err
	}
	return unchanged
}

// A comparison is that of some tensors with their baseline.
type comparison struct {
	Changed bool            `json:"changed"`
	Example *UnchangedError `json:"example"` // nil if no tensor counts
}

func (s *Store) compare(ctx context.Context, state State) (c comparison, err error) {
	if s.baseline == nil {
		return comparison{Changed: true}, nil
	}
	snap, err := s.observe(ctx, availableTensors(state))
	if err != nil {
		return c, err
	}
	type candidate struct {
		item string
		*namedTensor
	}
	var all []candidate
	for _, p := range snap.parts {
		for _, t := range p.tensors {
			if !t.traits().frozen && len(t.data) > 0 {
				all = append(all, candidate{p.entry.Name, t})
			}
		}
	}
	// One change settles it, so the smallest are read first.
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(len(a.data), len(b.data)) })
	for _, t := range all {
		if was, ok := s.baseline.sums[keyOf(t.item, t.namedTensor)]; !ok || was != xxh3.Hash128(t.data).Lo {
			return comparison{Changed: true}, nil
		}
		declared, _ := marksOf(state[t.item]).Item.(Tensors)
		d, ok := declared[t.name]
		if view := ok && d.traits().variable == nil && d.remote() == nil; c.Example == nil || view {
			c.Example = &UnchangedError{t.item + "/" + t.name, view}
		}
	}
	return c, nil
}

// Digests returns a hash of this rank's copy of each item of state, or for tensors of
// each tensor, after its item and a slash. Equal content has equal hashes within one
// release of cairn. It waits for no other rank.
func (s *Store) Digests(ctx context.Context, state State) (sums map[string]uint64, err error) {
	err = s.do(ctx, "reading the state", func() error {
		present := availableTensors(state)
		for name, item := range state {
			if marksOf(item).scope == rankZero && !s.place.Leads() {
				delete(present, name) // A resume replaces it with rank 0's.
			} else if item.kind() != catalog.Tensors {
				present[name] = item
			}
		}
		snap, err := s.observe(ctx, present)
		if err != nil {
			return err
		}
		sums = make(map[string]uint64)
		snap.eachSum(func(item string, t *namedTensor, sum uint64) {
			if s.place.Leads() || !t.traits().rankZero {
				sums[item+"/"+t.name] = sum
			}
		})
		for _, p := range snap.parts {
			if p.entry.Kind == catalog.Tensors {
				continue
			}
			write, h := writeParts(p.data), xxh3.New()
			if p.stream != nil {
				write = p.stream
			}
			if err := write(h); err != nil {
				return fmt.Errorf("item %q: %w", p.entry.Name, err)
			}
			sums[p.entry.Name] = h.Sum64()
		}
		return nil
	})
	return sums, err
}
