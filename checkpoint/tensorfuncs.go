package checkpoint

import (
	"context"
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
	if load == nil {
		return tensorFuncs{}
	}
	return TensorFuncsInPlace(save, func(stored map[string]RawTensor) (Tensors, func() error, error) {
		views := make(Tensors, len(stored))
		for name, raw := range stored {
			size, err := safetensors.Size(string(raw.DType), widen(raw.Shape))
			if err != nil {
				return nil, nil, fmt.Errorf("tensor %q: %w", name, err)
			}
			raw.Data = make([]byte, size)
			stored[name], views[name] = raw, TensorAs(raw.DType, raw.Data, raw.Shape...)
		}
		return views, func() error { return load(stored) }, nil
	})
}

// TensorFuncsInPlace is like [TensorFuncs], but lets the program choose what a load reads and
// where to, as for the shards of an optimizer's state that does not exist before the first step.
//
// place is told the type and the whole shape of each stored tensor, without Data. It returns the
// tensors to fill, under the rules of [Tensors], and a function that is called once they are filled and
// the whole checkpoint has passed its checksums. After damage, place is called again for an earlier checkpoint.
func TensorFuncsInPlace(save func() (Tensors, error), place func(stored map[string]RawTensor) (into Tensors, loaded func() error, err error)) Item {
	return tensorFuncs{save, place}
}

type tensorFuncs struct {
	save  func() (Tensors, error)
	place func(map[string]RawTensor) (Tensors, func() error, error)
}

func (tensorFuncs) kind() catalog.Kind { return catalog.Tensors }

func (f tensorFuncs) check() error {
	if f.save == nil || f.place == nil {
		return errNilFunc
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
	stored := make(map[string]RawTensor)
	for t := range entry.Tensors.All() {
		name := r.programName(t.Name)
		if name == "" && r.rename != nil {
			continue
		}
		raw := RawTensor{DType: DType(t.DType), Shape: make([]int, len(t.Shape))}
		for i, n := range t.Shape {
			raw.Shape[i] = int(n)
		}
		stored[name] = raw
	}
	into, loaded, err := f.place(stored)
	if err == nil {
		err = into.check()
	}
	if err != nil {
		return err
	}
	r.assignments[entry.Name] = loaded
	return into.prepare(ctx, r, entry)
}
