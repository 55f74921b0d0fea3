package gomlx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/loader"
)

// A Batch is what a GoMLX data set yields at once. GoMLX frees the tensors after
// their step, so each batch needs its own.
type Batch = train.Batch

func tensorsOf(b Batch) []*tensors.Tensor { return slices.Concat(b.Inputs, b.Labels) }

// take returns a batch's data for GoMLX to use and free, so that of a lent one is
// copied. Pads are cut off, unless there is a mask for them. The result is nil for
// a batch whose samples were all left out.
func take(b loader.Batch[Batch], mask func(Batch, int) (Batch, error)) (*Batch, error) {
	if b.Lent {
		defer b.Release()
	}
	if slices.Contains(tensorsOf(b.Data), nil) {
		return nil, fmt.Errorf("batch %d has a nil tensor", b.Step)
	}
	if len(b.IDs) == 0 {
		return nil, nil
	}
	var err error
	data := b.Data
	switch {
	case b.Pads > 0 && mask == nil:
		data, err = copyOf(data, func(t *tensors.Tensor) (*tensors.Tensor, error) { return withoutPads(t, len(b.IDs), b.Pads) })
	case b.Lent:
		data, err = copyOf(data, (*tensors.Tensor).LocalClone)
	}
	if err == nil && mask != nil {
		data, err = mask(data, b.Pads)
	}
	if err != nil {
		return nil, fmt.Errorf("batch %d: %w", b.Step, err)
	}
	return &data, nil
}

// copyOf returns a batch that has f(t) for each tensor t.
func copyOf(b Batch, f func(*tensors.Tensor) (*tensors.Tensor, error)) (Batch, error) {
	all := tensorsOf(b)
	for i, t := range all {
		copied, err := f(t)
		if err != nil {
			return Batch{}, err
		}
		all[i] = copied
	}
	n := len(b.Inputs)
	return Batch{Inputs: all[:n:n], Labels: all[n:], Spec: b.Spec}, nil
}

// withoutPads returns a copy of the rows that are samples. A scalar has no rows, and stays whole.
func withoutPads(t *tensors.Tensor, samples, pads int) (*tensors.Tensor, error) {
	if t.IsScalar() {
		return t.LocalClone()
	}
	dims := slices.Clone(t.Shape().Dimensions)
	if dims[0] != samples+pads {
		return nil, fmt.Errorf("cannot cut %d pads off a tensor of %s, whose first axis is not the batch's %d: use loader.KeepTail, or in training Options.Mask",
			pads, t.Shape(), samples+pads)
	}
	dims[0] = samples
	cut := tensors.FromShape(shapes.Make(t.DType(), dims...))
	if cut.Size() == 0 {
		return cut, nil
	}
	var copyErr error
	err := t.ConstBytes(func(rows []byte) { copyErr = cut.MutableBytes(func(data []byte) { copy(data, rows) }) })
	return cut, errors.Join(err, copyErr)
}

// digest folds the types, shapes and contents of the tensors into sum.
func digest(b Batch, sum uint64) (uint64, error) {
	for _, t := range tensorsOf(b) {
		if t == nil {
			return 0, errors.New("the data set has yielded a nil tensor")
		}
		data, err := bytesOf(t)
		if err != nil {
			return 0, err
		}
		sum = xxh3.HashStringSeed(fmt.Sprint(int(t.DType()), t.Shape().Dimensions), sum)
		sum = xxh3.HashSeed(data, sum)
	}
	return sum, nil
}
