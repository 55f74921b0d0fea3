package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/storage"
)

// HasNaN reports whether the checkpoint holds a tensor, named as "item/tensor", and whether
// that tensor has a NaN.
func (c *Checkpoint) HasNaN(ctx context.Context, path string) (holds, nan bool, err error) {
	itemName, name, _ := strings.Cut(path, "/")
	for _, item := range c.Items {
		for row := 0; item.Name == itemName && row < item.Tensors.Len(); row++ {
			if item.Tensors.Name(row) != name {
				continue
			}
			holds = true
			if nan, err := c.tensorHasNaN(ctx, item.Tensors.At(row)); nan || err != nil {
				return true, nan, err
			}
		}
	}
	return holds, false, nil
}

func (c *Checkpoint) tensorHasNaN(ctx context.Context, t Tensor) (bool, error) {
	const windowSize = 16 * blockSize
	for _, p := range t.Pieces {
		size, _ := safetensors.Size(t.DType, p.Shape) // checked with the manifest
		window := make([]byte, min(size, windowSize))
		for at := int64(0); at < size; at += windowSize {
			data := window[:min(size-at, windowSize)]
			if err := c.Read(ctx, Spans{p.File: {{Start: p.Start + at, Data: data}}}); err != nil {
				return false, err
			}
			if safetensors.HasNaN(t.DType, data) {
				return true, nil
			}
		}
	}
	return false, nil
}

// A Divergence is a tensor with NaN in the checkpoint of step Bad, and none in the checkpoint of step Good.
type Divergence struct {
	Tensor    string
	Bad, Good int64
}

func (d *Divergence) String() string {
	return fmt.Sprintf("%q holds NaN in step %d, and the last checkpoint without it is step %d", d.Tensor, d.Bad, d.Good)
}

// FindDivergence looks for a tensor that has become NaN by the newest checkpoint of a lineage.
// Only format 1 can hold such a tensor, since later saves refuse it. Damage is left for a load to report.
func FindDivergence(ctx context.Context, b storage.Backend, lineage []ID, excused func(item, tensor string) bool) (*Divergence, error) {
	d, err := findDivergence(ctx, b, lineage, excused)
	switch {
	case errors.Is(err, ErrDamaged), errors.Is(err, ErrGone):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return d, nil
}

func findDivergence(ctx context.Context, b storage.Backend, lineage []ID, excused func(item, tensor string) bool) (*Divergence, error) {
	if len(lineage) < 2 {
		return nil, nil
	}
	earlier, newest := lineage[:len(lineage)-1], lineage[len(lineage)-1]
	if c, err := OpenValues(ctx, b, newest); err != nil || c.Format != 1 {
		return nil, err
	}
	head, err := Open(ctx, b, newest)
	if err != nil {
		return nil, err
	}
	for _, item := range head.Items {
		for t := range item.Tensors.All() {
			nan, err := head.tensorHasNaN(ctx, t)
			if err != nil {
				return nil, err
			}
			if !nan || excused(item.Name, t.Name) {
				continue
			}
			path := item.Name + "/" + t.Name
			if good, found, err := lastWithoutNaN(ctx, b, earlier, path); found || err != nil {
				return &Divergence{path, head.Step, good}, err
			}
		}
	}
	return nil, nil
}

func lastWithoutNaN(ctx context.Context, b storage.Backend, ids []ID, path string) (step int64, found bool, _ error) {
	for _, id := range slices.Backward(ids) {
		c, err := Open(ctx, b, id)
		var holds, nan bool
		if err == nil {
			holds, nan, err = c.HasNaN(ctx, path)
		}
		if !errors.Is(err, ErrDamaged) && (err != nil || holds && !nan) {
			return id.Step, err == nil, err
		}
	}
	return 0, false, nil
}
