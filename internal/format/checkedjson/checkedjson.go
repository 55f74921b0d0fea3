// Package checkedjson reads and writes JSON records that carry their format version
// and their own checksum:
//
//	{
//	  "format": 2,
//	  ...
//	  "checksum": "0123456789abcdef"
//	}
//
// The checksum is the XXH3-64 of every byte before its own line.
package checkedjson

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/storage"
)

// Format is the version of the records that this build writes, and the newest
// that it reads.
const Format = 2

// maxSize keeps a wrong file from exhausting memory.
const maxSize = 1 << 30

// ErrDamaged is wrapped by errors about stored bytes that fail their checksum.
var ErrDamaged = errors.New("damaged")

const opening = "{\n  \"format\": "

func trailer(sum uint64) []byte {
	return fmt.Appendf(nil, "  \"checksum\": \"%016x\"\n}\n", sum)
}

// Marshal encodes record, a struct with at least one field.
func Marshal[T any](record T) ([]byte, error) {
	fields, err := json.MarshalIndent(record, "", "  ")
	if err == nil && !bytes.HasSuffix(fields, []byte("\n}")) {
		err = fmt.Errorf("a %T without a field cannot be a record", record)
	}
	if err != nil {
		return nil, err
	}
	body := fmt.Appendf(nil, "%s%d,%s,\n", opening, Format, fields[len("{"):len(fields)-len("\n}")])
	return append(body, trailer(xxh3.Hash(body))...), nil
}

// Unmarshal checks and decodes what Marshal made.
func Unmarshal[T any](data []byte) (record T, err error) {
	// The version comes first, since a later version may have another checksum.
	if v := version(data); v > Format && !versionBitFlipped(data) {
		return record, fmt.Errorf("format version %d is newer than %d, the newest that this cairn reads: upgrade cairn", v, Format)
	}
	if !intact(data) {
		return record, fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	}
	return record, json.Unmarshal(data, &record)
}

func intact(data []byte) bool {
	n := len(data) - len(trailer(0))
	return n > 0 && bytes.Equal(data[n:], trailer(xxh3.Hash(data[:n])))
}

// version returns 0 if data does not state one.
func version(data []byte) int {
	for v := Format; v > 0; v-- {
		if bytes.HasPrefix(data, fmt.Appendf(nil, "%s%d,", opening, v)) {
			return v // without parsing all of a long record
		}
	}
	var head struct{ Format int }
	if json.Unmarshal(data, &head) != nil {
		return 0
	}
	return head.Format
}

// versionBitFlipped reports whether data is one bit from an intact record of a
// version that this build reads.
func versionBitFlipped(data []byte) bool {
	mended := slices.Clone(data)
	for digit := byte('1'); digit <= '0'+Format && len(data) > len(opening); digit++ {
		mended[len(opening)] = digit
		if bits.OnesCount8(data[len(opening)]^digit) == 1 && intact(mended) {
			return true
		}
	}
	return false
}

// Write returns a callback for [storage.Backend.Put] that writes record.
func Write[T any](record T) func(io.Writer) error {
	return func(w io.Writer) error {
		data, err := Marshal(record)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
}

// Read returns the record in a file. Its errors name the file.
func Read[T any](ctx context.Context, b storage.Backend, name string) (record T, err error) {
	f, err := b.Open(ctx, name)
	if err != nil {
		return record, err
	}
	defer f.Close()
	if f.Size() > maxSize {
		return record, fmt.Errorf("%s/%s: %w: %d bytes is too long for a record", b, name, ErrDamaged, f.Size())
	}
	data := make([]byte, f.Size())
	if _, err = io.ReadFull(io.NewSectionReader(f, 0, f.Size()), data); err == nil {
		record, err = Unmarshal[T](data)
	}
	if err != nil {
		return record, fmt.Errorf("%s/%s: %w", b, name, err)
	}
	return record, nil
}
