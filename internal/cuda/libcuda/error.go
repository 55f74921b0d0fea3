package libcuda

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// A Result is a CUresult.
type Result int32

// The results that cairn tells apart.
const (
	Success     Result = 0
	OutOfMemory Result = 2
	StubLibrary Result = 34
	NoDevice    Result = 100
	NotReady    Result = 600
)

// An Error is a call's failure.
type Error struct {
	Symbol string
	Result Result
	// Name and Text are the driver's own words for the result, if it has any.
	Name, Text string
}

func (e *Error) Error() string {
	switch {
	case e.Name != "":
		return fmt.Sprintf("%s: %s (%s)", e.Symbol, e.Name, e.Text)
	case e.Result == StubLibrary: // It cannot even name that error.
		return fmt.Sprintf("%s: CUDA_ERROR_STUB_LIBRARY (the %s on the library path is the toolkit's stub, not a driver)", e.Symbol, Name)
	}
	return fmt.Sprintf("%s: CUDA error %d", e.Symbol, e.Result)
}

// Is reports whether err is, or wraps, a failure with that result.
func Is(err error, r Result) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Result == r
}

func (a *API) check(symbol string, r Result) error {
	if r == Success {
		return nil
	}
	e := &Error{Symbol: symbol, Result: r}
	// If cuGetErrorName or cuGetErrorString has failed, calling it again would never end.
	if !strings.HasPrefix(symbol, "cuGetError") {
		e.Name, e.Text = words(a.GetErrorName, r), words(a.GetErrorString, r)
	}
	return e
}

func words(get func(Result, **byte) error, r Result) string {
	var text *byte
	if get(r, &text) != nil {
		return ""
	}
	return unix.BytePtrToString(text)
}
