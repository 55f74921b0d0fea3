package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/storage"
)

// A nanReport is what a rank knows of NaN in its tensors. Each is named after its item
// and a slash.
type nanReport struct {
	Now []string `json:"now"`
	// AtStart is that of the rank's baseline, if HasBaseline is set.
	AtStart     []string `json:"at_start"`
	HasBaseline bool     `json:"has_baseline"`
}

func (s *Store) findNaN(snap *snapshot) nanReport {
	r := nanReport{Now: snap.withNaN()}
	if b := s.baseline; b != nil {
		r.AtStart, r.HasBaseline = b.nan, true
	}
	return r
}

// withNaN returns those of the rank's own tensors that hold NaN, unless they are marked.
func (s *snapshot) withNaN() []string {
	type chunk struct {
		part   *part
		tensor *namedTensor
		start  int
	}
	var chunks []chunk
	for _, p := range s.parts {
		own := s.own(p)
		chunks = slices.Grow(chunks, len(own))
		for _, t := range own {
			if t.traits().allowNaN || floatWidth(t.dtype()) == 0 {
				continue
			}
			for start := 0; start < len(t.data); start += copyChunk {
				chunks = append(chunks, chunk{p, t, start})
			}
		}
	}
	var mu sync.Mutex
	found := make(map[string]bool)
	inParallel(len(chunks), func(i int) {
		c, t := chunks[i], chunks[i].tensor
		if safetensors.HasNaN(string(t.dtype()), t.data[c.start:min(c.start+copyChunk, len(t.data))]) {
			mu.Lock()
			defer mu.Unlock()
			found[c.part.entry.Name+"/"+t.name] = true
		}
	})
	return slices.Sorted(maps.Keys(found))
}

// checkNaN fails if a tensor holds NaN that never did. Otherwise it returns all that do
// or did, for the manifest to hand on.
func (s *Store) checkNaN(ctx context.Context, receipts []receipt) ([]string, error) {
	a := s.open
	if a.nan == nil {
		c, err := s.lastGood(ctx, catalog.OpenValues)
		if err != nil {
			return nil, err
		}
		a.nan = setOf(nil)
		if c != nil {
			a.nan = setOf(c.NaN)
		}
	}
	known, now := maps.Clone(a.nan), setOf(nil)
	for _, r := range receipts {
		maps.Copy(known, setOf(r.NaN.AtStart))
		maps.Copy(now, setOf(r.NaN.Now))
	}
	maps.DeleteFunc(now, func(name string, _ bool) bool { return known[name] })
	fresh := slices.Sorted(maps.Keys(now))
	if len(fresh) > 0 && !receipts[0].NaN.HasBaseline {
		var err error
		if fresh, err = s.fromFirstWithoutNaN(ctx, fresh); err != nil {
			return nil, err
		}
	}
	if len(fresh) > 0 {
		return nil, nanError(fresh, a.newest)
	}
	maps.Copy(known, now)
	return slices.Sorted(maps.Keys(known)), nil
}

func nanError(names []string, lastGood int64) error {
	which, good := fmt.Sprintf("%q", names[0]), "no step has been saved yet"
	if len(names) > 1 {
		which += fmt.Sprintf(" (and %d more)", len(names)-1)
	}
	if lastGood >= 0 {
		good = fmt.Sprintf("the last good checkpoint is step %d", lastGood)
	}
	return fmt.Errorf("%w: %s had none before, so nothing was saved; %s; if the NaN is meant, mark the tensor AllowNaN", ErrNaN, which, good)
}

// lastGood returns the newest checkpoint of the lineage whose manifest is intact, or nil.
func (s *Store) lastGood(ctx context.Context, open func(context.Context, storage.Backend, catalog.ID) (*catalog.Checkpoint, error)) (*catalog.Checkpoint, error) {
	p := s.promoter.Load()
	if id, ok := p.newest(); ok {
		if c, err := open(ctx, s.tier, id); err == nil {
			return c, nil
		}
	}
	if err := p.drain(ctx); err != nil {
		return nil, err
	}
	for _, id := range slices.Backward(s.open.lineage) {
		if c, err := open(ctx, s.backend, id); !errors.Is(err, ErrDamaged) && !errors.Is(err, catalog.ErrGone) {
			return c, err
		}
	}
	return nil, nil
}

// fromFirstWithoutNaN drops names until it comes to a tensor that the newest checkpoint
// holds without a NaN. It reads the tensors, since a manifest of format 1 does not say.
func (s *Store) fromFirstWithoutNaN(ctx context.Context, names []string) ([]string, error) {
	c, err := s.lastGood(ctx, catalog.Open)
	if c == nil {
		return nil, err
	}
	for i, name := range names {
		if holds, nan, err := c.HasNaN(ctx, name); holds && !nan || err != nil {
			return names[i:], err
		}
	}
	return nil, nil
}

// checkFormatOne refuses to go on from a checkpoint that was saved after a divergence, as
// format 1 allowed.
func (s *Store) checkFormatOne(ctx context.Context, lineage []catalog.ID, state State) error {
	d, err := catalog.FindDivergence(ctx, s.backend, lineage, func(item, tensor string) bool {
		if state[item] == nil {
			return true
		}
		ts, _ := marksOf(availableTensors(State{item: state[item]})[item]).Item.(Tensors)
		return ts[tensor].traits().allowNaN
	})
	if d == nil {
		return err
	}
	return fmt.Errorf("%w: %v: roll back to that, as with `cairn rollback RUN --step %d`; if the NaN is meant, mark the tensor AllowNaN", ErrNaN, d, d.Good)
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
