package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/safetensors"
)

// A RawTensor is a whole tensor as a checkpoint holds it, in memory of its own.
type RawTensor struct {
	DType DType
	Shape []int
	Data  []byte // little-endian, in row-major order
}

// TensorFuncs returns an [Item] for tensors whose names, shapes or memory are
// not known in advance, as in a framework that creates its variables on first
// use. It is stored as [Tensors] are, and either loads what the other saved.
//
// Both functions run on the goroutine that saves or loads. The tensors that save
// returns must stay unchanged for as long as any others: until [Store.Save] or
// [Store.SaveAsync] returns, or until [Pending.Fence]. [Store.Prepare] does not
// call save, so the first asynchronous save takes longer than the rest.
//
// A run also calls save before its first step, when it may fail or return no tensors,
// and once more for its first save.
//
// load is given all that the item holds, and may keep or change the map. It is
// called only once the whole checkpoint has passed its checksums. Whether the
// tensors fit the program is for it to check.
func TensorFuncs(save func() (Tensors, error), load func(map[string]RawTensor) error) Item {
	return tensorFuncs{save, load}
}

type tensorFuncs struct {
	save func() (Tensors, error)
	load func(map[string]RawTensor) error
}

func (tensorFuncs) kind() catalog.Kind { return catalog.Tensors }

func (f tensorFuncs) check() error {
	if f.save == nil || f.load == nil {
		return errors.New("a function is nil")
	}
	return nil
}

func (f tensorFuncs) capture(p *part) error {
	ts, err := f.save()
	if err == nil {
		err = ts.check()
	}
	if err != nil {
		return err
	}
	return ts.capture(p)
}

func (f tensorFuncs) prepare(ctx context.Context, r *restore, entry catalog.Item) error {
	loaded, views := make(map[string]RawTensor), make(Tensors)
	for t := range entry.Tensors.All() {
		name := r.programName(t.Name)
		if name == "" && r.rename != nil {
			continue
		}
		size, err := safetensors.Size(t.DType, t.Shape)
		if err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		raw := RawTensor{DType(t.DType), make([]int, len(t.Shape)), make([]byte, size)}
		for i, n := range t.Shape {
			raw.Shape[i] = int(n)
		}
		loaded[name], views[name] = raw, TensorAs(raw.DType, raw.Data, raw.Shape...)
	}
	r.assignments[entry.Name] = func() error { return f.load(loaded) }
	return views.prepare(ctx, r, entry)
}
