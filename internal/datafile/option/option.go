// Package option makes errors that name the data set options which could fix them.
// Their messages are written for Go programs. The CLI adds the matching flags.
package option

import (
	"fmt"
	"slices"
)

// A Name is the name of an option. Its flag has the same words, as in --max-record.
type Name string

// The options that errors refer to.
const (
	Columns    Name = "Columns"
	Delimiter  Name = "Delimiter"
	Encoding   Name = "Encoding"
	EndToken   Name = "EndToken"
	Extensions Name = "Extensions"
	Field      Name = "Field"
	Header     Name = "Header"
	HeaderLine Name = "HeaderLine"
	MaxRecord  Name = "MaxRecord"
	Metadata   Name = "Metadata"
	Quotes     Name = "Quotes"
	SeqLen     Name = "SeqLen"
	Split      Name = "Split"
	StartToken Name = "StartToken"
	TokenType  Name = "TokenType"
)

// Errorf is [fmt.Errorf] for an error that the option could fix.
func (n Name) Errorf(format string, args ...any) error { return Names{n}.Errorf(format, args...) }

// Or returns both options.
func (n Name) Or(other Name) Names { return Names{n, other} }

// Names are options in the order in which a message mentions them.
type Names []Name

// Errorf is [fmt.Errorf] for an error that any of the options could fix.
func (n Names) Errorf(format string, args ...any) error {
	return &fixableError{fmt.Errorf(format, args...), n}
}

type fixableError struct {
	error
	options Names
}

func (e *fixableError) Unwrap() error { return e.error }

// In returns the options that err and the errors within it name, innermost first.
func In(err error) (names Names) {
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at the first.
	case *fixableError:
		names = append(In(err.error), err.options...)
	case interface{ Unwrap() error }:
		names = In(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			names = append(names, In(inner)...)
		}
	}
	return slices.Compact(names)
}
