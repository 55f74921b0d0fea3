package loader

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/guard"
)

var errClosed = errors.New("loader: closed")

// ErrBadSample is for the error of an [Iterator] or a sequence to wrap when it
// has passed one unusable sample and can go on. Only such errors of theirs count
// towards [Options.MaxBad]; all others end the batch.
var ErrBadSample = errors.New("bad sample")

// A SampleError says which sample a data set or a user's function failed or
// panicked on.
type SampleError struct {
	ID       int64  // in the data set
	Source   string // as in [Batch.Sources]
	Position int64  // in the global order, or -1 if it had none yet
	Err      error
}

func (e *SampleError) Error() string {
	name := fmt.Sprint("sample ", e.ID)
	if e.Source != "" {
		name += fmt.Sprintf(" of %q", e.Source)
	}
	if e.Position != unplaced {
		name += fmt.Sprint(" at position ", e.Position)
	}
	return name + ": " + e.Err.Error()
}

func (e *SampleError) Unwrap() error { return e.Err }

// try calls a user's function for the sample, unless that is already bad.
func (r *ref) try(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil || r.bad != nil {
		return err
	}
	if err := guard.Call(f); err != nil {
		return r.fail(ctx, err)
	}
	return nil
}

// fail returns an error that names the sample, or marks it bad and returns nil.
func (r *ref) fail(ctx context.Context, err error) error {
	failure := &SampleError{r.id, r.source, r.position, err}
	if !r.lenient || ctx.Err() != nil || errors.Is(err, guard.ErrUnread) {
		return failure
	}
	r.bad = failure
	return nil
}

// each tries a user's function for every ref.
func each(ctx context.Context, refs []ref, f func(i int) error) error {
	for i := range refs {
		if err := refs[i].try(ctx, func() error { return f(i) }); err != nil {
			return err
		}
	}
	return nil
}
