package ranks

import (
	"errors"
	"io/fs"
	"slices"
)

// A Fault is an error that can travel through a store. errors.Is still finds the
// sentinels that it wrapped, by their text.
type Fault struct { //nolint:errname // It is a message as much as an error.
	Text   string   `json:"text"`
	Causes []string `json:"causes"`
}

// FaultOf returns nil for a nil error.
func FaultOf(err error) *Fault {
	if err == nil {
		return nil
	}
	f := &Fault{err.Error(), causes(err)}
	// The errors of the operating system match these without wrapping them.
	for _, sentinel := range []error{fs.ErrExist, fs.ErrNotExist, fs.ErrPermission} {
		if errors.Is(err, sentinel) {
			f.Causes = append(f.Causes, sentinel.Error())
		}
	}
	return f
}

func causes(err error) (texts []string) {
	switch e := err.(type) { //nolint:errorlint // This walks the chain.
	case nil:
	case *Fault:
		return slices.Clone(e.Causes)
	case interface{ Unwrap() error }:
		return causes(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			texts = append(texts, causes(inner)...)
		}
	default:
		return []string{err.Error()}
	}
	return texts
}

// Err returns a nil error for a nil Fault.
func (f *Fault) Err() error {
	if f == nil {
		return nil
	}
	return f
}

func (f *Fault) Error() string { return f.Text }

// Is implements the interface that errors.Is looks for.
func (f *Fault) Is(target error) bool { return slices.Contains(f.Causes, target.Error()) }
