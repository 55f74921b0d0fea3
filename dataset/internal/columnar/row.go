package columnar

import (
	"fmt"

	"github.com/cairn/cairn/internal/datafile/option"
)

// MinValueBytes is the least that a value counts against MaxRecord, even if it is null.
const MinValueBytes = 8

// A Column is a node as a plan reads it. The same node may be read twice.
type Column struct {
	*Node
	// From and To span the leaves of the plan that are below the node. There is at least one.
	From, To int
}

// A Row is where a plan gets its values. The plan asks for each value once, in the order of the schema's
// tree. So a format may either use at, the index of a value within its column, or return whatever value
// is next.
type Row interface {
	// Null reports whether a value of a nullable column is null.
	Null(c *Column, at int) (bool, error)
	// Elements returns the index of the first element of a list or map, and their number.
	Elements(c *Column, at int) (first, n int, err error)
	// Value returns a value of a leaf: a number in little-endian order, and a boolean as
	// 0 or 1. It is valid until the next call.
	Value(c *Column, at int) ([]byte, error)
	// Packed returns n numbers end to end. It may return nil, and must if any is null. The plan then
	// asks for them one by one.
	Packed(c *Column, first, n int) []byte
}

// Damaged describes bytes that no writer would have produced.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("the file is damaged: "+format, args...)
}

// TooLarge describes what exceeds MaxRecord.
func TooLarge(what string, limit int64) error {
	return option.MaxRecord.Errorf("%s needs more than MaxRecord (%d bytes): raise MaxRecord, unless the file is damaged", what, limit)
}
