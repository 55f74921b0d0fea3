package guard

import "errors"

// ErrRefused is matched by an error that says that the program does not fit its run. The
// same command would get it again, so a supervisor does not restart the command.
var ErrRefused = errors.New("the program does not fit the run")

// Refuse marks an error, which may be nil, with [ErrRefused]. Its text stays the same.
func Refuse(err error) error {
	if err == nil {
		return nil
	}
	return refusalError{err}
}

type refusalError struct{ error }

func (e refusalError) Unwrap() []error { return []error{e.error, ErrRefused} }
