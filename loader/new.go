package loader

import (
	"errors"

	"github.com/cairn/cairn/batching"
)

// New returns a loader at the start of src, whose batches are slices of samples.
// It reads nothing before the first call of Next. From then on it may read ahead in
// the background, so close it.
func New[T any](src Source[T], opts Options) (*Loader[[]T], error) {
	return newLoader(opts, false, &assembler[T, []T]{
		src: src, rooms: make(chan room[T], maxReadAhead+opts.inUse()),
		collate: func(_, samples []T) ([]T, error) { return samples, nil },
	})
}

// NewCollated is like [New], but has the workers turn each batch's samples,
// pads included, into a D. collate may reuse the memory of released, which is
// zero or the data of a batch on which [Batch.Release] was called.
func NewCollated[T, D any](src Source[T], opts Options, collate func(released D, samples []T) (D, error)) (*Loader[D], error) {
	if collate == nil {
		return nil, errors.New("loader: the function for NewCollated is nil")
	}
	return newLoader(opts, false, &assembler[T, D]{
		src: src, collate: collate, collatesByUser: true, released: make(chan D, opts.inUse()),
	})
}

// NewBatched is like [New] for a source whose samples are whole batches, such as
// a wrapped loader. Each rank takes one for each step, so the world size must not
// change. A batch without IDs has no data, as when a bad one was left out.
func NewBatched[D any](src Source[D], opts Options) (*Loader[D], error) {
	if opts.Batch != 0 || opts.Schedule != (batching.Schedule{}) {
		return nil, errors.New("loader: a source that is batched already takes no Batch or Schedule")
	}
	return newLoader(opts, true, &assembler[D, D]{src: src, collate: func(_ D, samples []D) (data D, _ error) {
		if len(samples) > 1 {
			return data, errors.New("a skip has given this rank two batches for one step: skip whole steps")
		}
		if len(samples) > 0 {
			data = samples[0]
		}
		return data, nil
	}})
}

func newLoader[T, D any](opts Options, batched bool, a *assembler[T, D]) (*Loader[D], error) {
	l := &Loader[D]{startPass: a.startPass, core: core{batched: batched, reload: a.reload}}
	byUser := a.collatesByUser || opts.Recorder != nil || opts.OnFetch != nil
	l.specOf = func(set setting) spec {
		s := a.src.whole(set)
		if byUser {
			s.traits |= callsUser
		}
		return s.spec
	}
	if err := l.configure(opts); err != nil {
		return nil, err
	}
	l.activate()
	return l, nil
}
