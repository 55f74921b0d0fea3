package gomlx

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn/loader"
)

// NewDataset returns a GoMLX data set that yields the batches of a loader, for
// [train.Trainer.Eval] or a loop without a run. Pads are cut off, so none is scored.
// ctx bounds the wait for each batch, and the loader's owner still closes it.
//
// Each iteration begins at the loader's start, and so repeats the same order. For
// epochs that differ, use [loader.Source.Repeat]. Iterations must not overlap, and
// the loader must not be the one that [Train] is using.
func NewDataset(ctx context.Context, name string, data *loader.Loader[Batch]) train.Dataset {
	return dataset{ctx, name, data}
}

type dataset struct {
	ctx  context.Context
	name string
	data *loader.Loader[Batch]
}

func (d dataset) Name() string { return d.name }

func (d dataset) Iter() iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		if err := d.each(func(b Batch) bool { return yield(b, nil) }); err != nil {
			yield(Batch{}, own(err))
		}
	}
}

func (d dataset) each(yield func(Batch) bool) error {
	if d.data == nil {
		return errors.New("the loader is nil")
	}
	if err := d.data.Reset(); err != nil {
		return err
	}
	for {
		next, err := d.data.Next(d.ctx)
		if err == io.EOF { //nolint:errorlint // A wrapped one is a fault.
			return nil
		}
		if err != nil {
			return err
		}
		b, err := take(next, nil)
		if err != nil || b != nil && !yield(*b) {
			return err
		}
	}
}
