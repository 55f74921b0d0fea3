package loader

import (
	"errors"
	"fmt"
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

// require returns an error unless ok.
func require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
