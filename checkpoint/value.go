package checkpoint

import (
	"bytes"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/exactjson"
	"github.com/cairn/cairn/internal/guard"
)

var (
	errNilPointer = errors.New("the pointer is nil")
	errNilFunc    = errors.New("a function is nil")
)

// JSON returns an [Item] that stores *p as JSON. A load replaces *p whole, so
// a map loses the keys that it gained since, and a field tagged `json:"-"`
// becomes zero. The fields of a struct must be those that were saved.
//
// Infinities and NaN are stored as strings. A type that would not come back
// the same is refused, such as one with an unexported field or an interface.
// Types with their own JSON or text methods are trusted.
func JSON[T any](p *T) Item {
	codec, err := exactjson.For[T]()
	if p == nil {
		err = errNilPointer
	}
	return value{
		form:    catalog.JSON,
		refusal: err,
		encode:  func() ([]byte, error) { return codec.Marshal(p) },
		decode: func(data []byte) (func() error, error) {
			fresh, err := codec.Unmarshal(data)
			return func() error { *p = *fresh; return nil }, err
		},
	}
}

// JSONFuncs is like [Funcs] for a small document of JSON, which `cairn dump` and `cairn diff` then
// show. save may be called more than once for a checkpoint.
func JSONFuncs(save func() (json.RawMessage, error), load func(json.RawMessage) error) Item {
	v := value{
		form:   catalog.JSON,
		encode: func() ([]byte, error) { return save() },
		decode: func(data []byte) (func() error, error) {
			return func() error { return load(data) }, json.Unmarshal(data, new(json.RawMessage))
		},
	}
	if save == nil || load == nil {
		v.refusal = errNilFunc
	}
	return v
}

// Binary returns an [Item] that stores *p through its own methods, as for a
// [math/rand/v2.PCG]. A load sets *p to zero and then calls UnmarshalBinary.
func Binary[T any, P interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}](p P) Item {
	v := value{
		form:   catalog.Binary,
		encode: func() ([]byte, error) { return p.MarshalBinary() },
		decode: func(data []byte) (func() error, error) {
			// The trial value is not copied to *p: it may point into itself.
			return func() error {
				*p = *new(T)
				return p.UnmarshalBinary(data)
			}, P(new(T)).UnmarshalBinary(data)
		},
	}
	if p == nil {
		v.refusal = errNilPointer
	}
	return v
}

// A value is an item small enough to be encoded in memory.
type value struct {
	form    catalog.Kind
	refusal error
	encode  func() ([]byte, error)
	// decode checks data and returns the function that puts it in place.
	decode func(data []byte) (assign func() error, err error)
}

func (v value) kind() catalog.Kind { return v.form }

// check also refuses a type that panics when it is decoded into a zero value. An
// error in decoding proves nothing yet: the value may be waiting for a load.
func (v value) check() error {
	var data []byte
	if v.refusal != nil || guard.Call(func() (err error) { data, err = v.encode(); return err }) != nil {
		return v.refusal
	}
	if _, err := v.tryDecode(data); errors.Is(err, guard.ErrPanic) {
		return fmt.Errorf("it cannot be decoded into a zero value, as when it embeds a pointer: %w", err)
	}
	return nil
}

func (v value) tryDecode(data []byte) (assign func() error, err error) {
	err = guard.Call(func() (err error) { assign, err = v.decode(data); return err })
	return assign, err
}

func (v value) capture(p *part) error {
	data, err := v.encode()
	if err != nil {
		return err
	}
	p.data = bytes.Clone(data) // MarshalBinary may return the value's own memory.
	if _, err := v.tryDecode(data); err != nil {
		return fmt.Errorf("it could not be loaded again: %w", err)
	}
	return nil
}

func (v value) prepare(ctx context.Context, r *restore, entry catalog.Item) error {
	data, err := r.from.ReadAll(ctx, entry.File)
	if err != nil {
		return err
	}
	assign, err := v.tryDecode(data)
	r.assignments[entry.Name] = assign
	return err
}

// Funcs returns an [Item] for state that is not a fixed slice, such as a
// replay buffer or a framework's own format. Both functions run on the
// goroutine that saves or loads, and only an asynchronous save holds the data in
// memory. On several ranks, save runs on all and must write the same bytes on each,
// unless the item is marked [PerRank] or [FromRankZero].
//
// load must replace all of the state. It is called only once the whole
// checkpoint has passed its checksums.
func Funcs(save func(io.Writer) error, load func(io.Reader) error) Item {
	return funcs{save, load}
}

type funcs struct {
	write func(io.Writer) error
	read  func(io.Reader) error
}

func (funcs) kind() catalog.Kind { return catalog.Stream }

func (f funcs) check() error {
	if f.write == nil || f.read == nil {
		return errNilFunc
	}
	return nil
}

func (f funcs) capture(p *part) error {
	p.stream = f.write
	return nil
}

func (f funcs) prepare(ctx context.Context, r *restore, entry catalog.Item) error {
	r.assignments[entry.Name] = func() error { return r.from.Stream(ctx, entry.File, f.read) }
	return r.from.VerifyFile(ctx, entry.File)
}
