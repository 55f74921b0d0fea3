// Package wire holds the primitives of cairn's binary formats: varints,
// little-endian words, and byte strings that follow their length.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is the error of a Reader whose data is not what was asked for.
var ErrMalformed = errors.New("malformed data")

// AppendInt appends a signed varint.
func AppendInt[I ~int | ~int64](b []byte, n I) []byte { return binary.AppendVarint(b, int64(n)) }

// AppendBool appends 0 or 1.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return AppendInt(b, 1)
	}
	return AppendInt(b, 0)
}

// AppendWord appends eight bytes.
func AppendWord(b []byte, n uint64) []byte { return binary.LittleEndian.AppendUint64(b, n) }

// AppendBytes appends s after its length.
func AppendBytes[S ~string | ~[]byte](b []byte, s S) []byte {
	return append(AppendInt(b, len(s)), s...)
}

// A Reader decodes what the Append functions wrote. After a fault it returns
// zeros, so that its caller need check only Finish.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader returns a Reader of data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Fail marks the data as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Bool reads what AppendBool wrote.
func (r *Reader) Bool() bool { return r.Int() != 0 }

// Count reads the length of a list whose elements take at least a byte each.
// It is therefore safe to allocate that many.
func (r *Reader) Count() int {
	n := r.Int()
	if n < 0 || n > int64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Word reads eight bytes.
func (r *Reader) Word() uint64 {
	if len(r.rest) < 8 {
		r.Fail()
		return 0
	}
	n := binary.LittleEndian.Uint64(r.rest)
	r.rest = r.rest[8:]
	return n
}

// Bytes reads a byte string, which shares memory with the data.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	s := r.rest[:n:n]
	r.rest = r.rest[n:]
	return s
}

// Finish returns ErrMalformed unless all the data was read without a fault.
func (r *Reader) Finish() error {
	if r.failed || len(r.rest) > 0 {
		return ErrMalformed
	}
	return nil
}

// More reports whether any bytes are left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Rest reads all that is left, which shares memory with the data.
func (r *Reader) Rest() []byte {
	rest := r.rest
	r.rest = nil
	return rest
}
