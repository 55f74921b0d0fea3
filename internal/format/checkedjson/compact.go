package checkedjson

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"
)

// WriteCompact is like [Write], but puts all fields on one line. It is for records that are many.
func WriteCompact[T any](record T) func(io.Writer) error {
	return Stream(func(e *Encoder) { Fields(e, record) })
}

// Stream is like [Write] for a record that is too large to be encoded in memory. encode writes
// its fields, without the braces. A record that is too long to be read again is refused.
func Stream(encode func(*Encoder)) func(io.Writer) error {
	return func(w io.Writer) error {
		e := &Encoder{to: bufio.NewWriter(w), size: len(trailer(0))}
		e.Text(fmt.Sprintf("%s%d,\n  ", opening, Format))
		encode(e)
		e.Text(",\n")
		if e.err != nil {
			return e.err
		}
		_, _ = e.to.Write(trailer(e.hash.Sum64())) // Flush returns the error.
		return e.to.Flush()
	}
}

// An Encoder writes a record piece by piece, and keeps its first error.
type Encoder struct {
	to   *bufio.Writer
	hash xxh3.Hasher
	size int
	err  error
}

func (e *Encoder) write(data []byte, err error) {
	e.size += len(data)
	if err == nil && e.size > maxSize {
		err = fmt.Errorf("the record is longer than the %d bytes that can be read", maxSize)
	}
	if e.err == nil {
		e.err = err
	}
	if e.err == nil {
		_, _ = e.hash.Write(data)
		_, e.err = e.to.Write(data)
	}
}

// Text writes JSON as it is.
func (e *Encoder) Text(text string) { e.write([]byte(text), nil) }

// Value writes the encoding of a value.
func Value[T any](e *Encoder, value T) { e.write(json.Marshal(value)) }

// Fields writes the fields of a struct that has at least one, without the braces.
func Fields[T any](e *Encoder, value T) {
	object, err := json.Marshal(value)
	if err == nil && !bytes.HasPrefix(object, []byte(`{"`)) {
		err = fmt.Errorf("a %T has no field", value)
	}
	e.write(bytes.TrimSuffix(bytes.TrimPrefix(object, []byte("{")), []byte("}")), err)
}
