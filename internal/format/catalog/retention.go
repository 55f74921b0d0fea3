package catalog

import (
	"context"
	"io"
	"slices"

	"github.com/cairn/cairn/storage"
)

// PinsDir holds an empty file for each checkpoint that is never to be pruned.
const PinsDir = "pins"

// Retention says which checkpoints of a lineage are kept, besides pinned ones.
type Retention struct {
	// Last is how many of the newest are kept, or negative for all.
	Last int `json:"last"`
	// Every keeps the steps that are its multiples, unless it is zero.
	Every int64 `json:"every,omitempty"`
	// Best is how many with the lowest scores are kept, or with Higher the highest.
	// By names the metric that gives the scores.
	Best   int    `json:"best,omitempty"`
	Higher bool   `json:"higher,omitempty"`
	By     string `json:"by,omitempty"`
}

// Surplus returns the checkpoints of a lineage that are not to be kept.
func (r Retention) Surplus(ctx context.Context, b storage.Backend, lineage []ID, scores Scores) ([]ID, error) {
	if r.Last < 0 || len(lineage) <= max(r.Last, 1) {
		return nil, nil
	}
	kept, err := Pins(ctx, b)
	if err != nil {
		return nil, err
	}
	best, err := r.best(ctx, b, lineage, scores)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(lineage[:len(lineage)-max(r.Last, 1)]), func(id ID) bool {
		return kept[id] || slices.Contains(best, id) || r.Every > 0 && id.Step%r.Every == 0
	}), nil
}

// Pins returns the pinned checkpoints.
func Pins(ctx context.Context, b storage.Backend) (map[ID]bool, error) {
	entries, err := b.List(ctx, PinsDir)
	pins := make(map[ID]bool)
	for _, e := range entries {
		if id, ok := ParseID(e.Name); ok {
			pins[id] = true
		}
	}
	return pins, err
}

// Pin pins a checkpoint, or takes its pin away.
func Pin(ctx context.Context, b storage.Backend, id ID, pinned bool) error {
	name := PinsDir + "/" + id.String()
	if !pinned {
		return b.Delete(ctx, name)
	}
	return b.Put(ctx, name, func(io.Writer) error { return nil })
}

// Verify checks every byte of a checkpoint. It stops at the first fault.
func Verify(ctx context.Context, b storage.Backend, id ID) error {
	c, err := Open(ctx, b, id)
	if err != nil {
		return err
	}
	for _, f := range c.Files {
		if err := c.VerifyFile(ctx, f.Name); err != nil {
			return err
		}
	}
	return nil
}
