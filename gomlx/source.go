package gomlx

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/gomlx/gomlx/ml/train"

	"github.com/cairn/cairn/loader"
)

// ErrNotRepeatable is wrapped by the error for a data set that gives other
// batches when it is read again.
var ErrNotRepeatable = errors.New("the data set does not repeat its batches")

// probeBatches is how many batches are read twice before the first is handed
// out, so that a data set which could never resume fails before work is at stake.
const probeBatches = 8

// FromDataset returns a stream of the batches of a GoMLX data set, for
// [loader.NewBatched]. The name is its fingerprint.
//
// open returns the data set for an epoch of a later [loader.Source.Repeat],
// counted from 0. It may return the same one each time. The data set must give
// the same batches whenever that epoch is opened.
//
// A data set cannot seek, so a resume reads the epoch again up to where it was,
// which takes as long as it did the first time. It compares a digest of all those
// tensors with the state's, and fails with [ErrNotRepeatable] if they differ. So
// does the very first read, if the first few batches do not come back the same.
//
// The source serves one loader at a time, and nothing else may use the data set
// meanwhile, unless its iterators are independent. To have a batch left out, the
// data set yields [loader.ErrBadSample] and then goes on.
func FromDataset(name string, open func(epoch int64) (train.Dataset, error)) loader.Source[Batch] {
	s := &source{open: open}
	return loader.FromIterator(s.iterate, loader.StreamOptions{Fingerprint: name})
}

// A source hands its data set from one reader to the next. They may overlap: a
// loader that is restored does not wait for the worker that it has cancelled.
type source struct {
	open func(epoch int64) (train.Dataset, error)

	mu      sync.Mutex // held while the data set is in use
	current *reader
}

// A place is a number of batches into an epoch, and their digest. It is stored.
type place struct{ Batches, Digest uint64 }

func (s *source) iterate(ctx context.Context, share loader.Share, state []byte) (loader.Iterator[Batch], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r, err := s.seek(ctx, share.Epoch, state)
	if err != nil {
		s.release()
		return nil, err
	}
	return r, nil
}

// release ends the current reader's iteration, which has a goroutine.
func (s *source) release() {
	if s.current != nil {
		s.current.stop()
	}
	s.current = nil
}

// seek returns a reader that stands where a state says, or without one at the epoch's start.
func (s *source) seek(ctx context.Context, epoch int64, state []byte) (*reader, error) {
	var want place
	if state != nil {
		if _, err := binary.Decode(state, binary.LittleEndian, &want); err != nil {
			return nil, fmt.Errorf("the state is not that of a GoMLX data set: %w", err)
		}
	} else if epoch == 0 {
		if err := s.probe(ctx); err != nil {
			return nil, err
		}
	}
	r, err := s.replay(ctx, epoch, want.Batches)
	switch {
	case err != nil:
		return nil, err
	case r.at.Batches < want.Batches:
		return nil, fmt.Errorf("%w: epoch %d of %q ends after %d, but %d had been consumed",
			ErrNotRepeatable, epoch, r.data.Name(), r.at.Batches, want.Batches)
	case r.at != want:
		return nil, fmt.Errorf("%w: the first %d in epoch %d of %q are not those that were consumed, so its data or its order has changed",
			ErrNotRepeatable, want.Batches, epoch, r.data.Name())
	}
	return r, nil
}

func (s *source) probe(ctx context.Context) error {
	first, err := s.replay(ctx, 0, probeBatches)
	if err != nil {
		return err
	}
	second, err := s.replay(ctx, 0, probeBatches)
	if err == nil && first.at != second.at {
		err = fmt.Errorf("%w: %q gave others the second time, so it could never be resumed; have it read in a fixed order, or seed it with the epoch",
			ErrNotRepeatable, first.data.Name())
	}
	return err
}

// replay opens an epoch and discards n batches, or as many as it has.
func (s *source) replay(ctx context.Context, epoch int64, n uint64) (*reader, error) {
	if s.open == nil {
		return nil, errors.New("the function for FromDataset is nil")
	}
	s.release()
	data, err := s.open(epoch)
	if err != nil {
		return nil, err
	}
	if data == nil {
		return nil, errors.New("the data set is nil")
	}
	r := &reader{source: s, data: data}
	r.next, r.stop = iter.Pull2(data.Iter())
	s.current = r
	for r.at.Batches < n && ctx.Err() == nil {
		b, err := r.read()
		if err == io.EOF { //nolint:errorlint // A wrapped one is a fault.
			break
		}
		if err == nil {
			err = b.Finalize()
		}
		if err != nil && !errors.Is(err, loader.ErrBadSample) {
			return nil, err
		}
	}
	return r, ctx.Err()
}

// A reader is a pass over one epoch.
type reader struct {
	source *source
	data   train.Dataset
	next   func() (Batch, error, bool)
	stop   func()
	at     place
	err    error // with which the iteration has ended
}

func (r *reader) Next(context.Context) (Batch, error) {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	if r.source.current != r {
		return Batch{}, errors.New("the data set has been opened again: a source from FromDataset serves one loader at a time")
	}
	return r.read()
}

func (r *reader) State() ([]byte, error) { return binary.Append(nil, binary.LittleEndian, r.at) }

func (r *reader) Close() error {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	r.stop()
	return nil
}

// read takes a batch and moves on. A bad one takes up a place too.
func (r *reader) read() (Batch, error) {
	if r.err != nil {
		return Batch{}, r.err // The end that follows a fault is not the epoch's.
	}
	b, err, ok := r.next()
	switch {
	case !ok:
		return Batch{}, io.EOF
	case errors.Is(err, loader.ErrBadSample):
		r.at.Batches++
		return Batch{}, err
	case err != nil:
		r.err = fmt.Errorf("data set %q: %w", r.data.Name(), err)
		return Batch{}, r.err
	}
	b.Inputs, b.Labels = slices.Clone(b.Inputs), slices.Clone(b.Labels)
	sum, err := digest(b, r.at.Digest)
	r.at = place{r.at.Batches + 1, sum}
	return b, err
}
