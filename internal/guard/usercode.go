package guard

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
)

// ErrPanic is wrapped by the error that stands for a panic.
var ErrPanic = errors.New("panic")

// ErrUnread is matched by a failure to get at a sample, such as a lost connection.
// That says nothing of the sample, so it is never left out for it.
var ErrUnread = errors.New("the data could not be read")

// Call returns f's error with any io.EOF hidden, or an error for its panic.
func Call(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v\n\n%s", ErrPanic, p, debug.Stack())
		}
	}()
	return HideEOF(f())
}

// HideEOF keeps an io.EOF in a failure from passing for the end of the data with
// a caller who tests with errors.Is. The rest of err's chain stays visible.
func HideEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return hiddenEOFError{err}
	}
	return err
}

type hiddenEOFError struct{ err error }

func (e hiddenEOFError) Error() string { return fmt.Sprintf("%v (%v)", io.ErrUnexpectedEOF, e.err) }

func (e hiddenEOFError) Is(target error) bool {
	return target == io.ErrUnexpectedEOF || target != io.EOF && errors.Is(e.err, target)
}
