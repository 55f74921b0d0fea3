package parquet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/internal/format/wire"
)

// The decoders here are told how many values to expect, and allocate by that alone.
// Those of parquet-go allocate whatever the data claims.

var errShort = columnar.Damaged("its data ends early")

// values are those of a column, each as bytes: numbers in little-endian order, and
// booleans as 0 or 1.
type values struct {
	data   []byte
	width  int
	bounds []uint32 // in place of width: where each value starts, and the last ends
}

func (v *values) at(i int) []byte {
	if v.bounds == nil {
		return v.data[i*v.width:][:v.width]
	}
	return v.data[v.bounds[i]:v.bounds[i+1]]
}

func (v *values) count() int {
	if v.width == 0 {
		return max(len(v.bounds)-1, 0)
	}
	return len(v.data) / v.width
}

// newValues returns room for n values of a width, which is 0 if it varies.
func newValues(n, width int) values {
	if width == 0 {
		return values{bounds: make([]uint32, 1, n+1)}
	}
	return values{width: width}
}

func (v *values) add(value []byte) {
	if v.data = append(v.data, value...); v.width == 0 {
		v.bounds = append(v.bounds, uint32(len(v.data)))
	}
}

// decodeValues decodes n values, which is above 0. It may take over data.
func decodeValues(encoding format.Encoding, data []byte, n int, s scalar, limit int64) (values, error) {
	switch {
	case encoding == format.Plain:
		return decodePlain(data, n, s)
	case encoding == format.RLE && s.physical == format.Boolean:
		v := values{data: make([]byte, n), width: 1}
		runs, _, err := cutSized(data)
		if err != nil {
			return v, err
		}
		return v, decodeRuns(v.data, runs, 1)
	case encoding == format.ByteStreamSplit && s.Width > 0 && s.physical != format.Boolean:
		return decodeSplit(data, n, s.Width)
	case encoding == format.DeltaBinaryPacked && (s.physical == format.Int32 || s.physical == format.Int64):
		return decodeDeltaNumbers(data, n, s.Width)
	case encoding == format.DeltaLengthByteArray && s.physical == format.ByteArray:
		return decodeDeltaLengths(data, n)
	case encoding == format.DeltaByteArray && (s.physical == format.ByteArray || s.physical == format.FixedLenByteArray):
		return decodeDeltaPrefixes(data, n, s.Width, min(limit, math.MaxUint32))
	}
	return values{}, fmt.Errorf("%v in encoding %d (%v) cannot be read: write the file with another", s.physical, encoding, encoding)
}

// cutSized cuts off the bytes that follow their number.
func cutSized(data []byte) (cut, rest []byte, err error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, errShort
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], nil
}

// checkRest allows the zeros with which some writers pad a page.
func checkRest(rest []byte) error {
	if len(bytes.TrimLeft(rest, "\x00")) > 0 {
		return columnar.Damaged("%d bytes follow its last value", len(rest))
	}
	return nil
}

func decodePlain(data []byte, n int, s scalar) (v values, err error) {
	switch {
	case s.physical == format.Boolean:
		if len(data) < (n+7)/8 {
			return v, errShort
		}
		v = values{data: make([]byte, n), width: 1}
		unpack(v.data, data, 1)
		return v, checkRest(data[(n+7)/8:])
	case len(data) < n*max(s.Width, 1):
		return v, errShort
	case s.Width > 0:
		return values{data: data[:n*s.Width], width: s.Width}, checkRest(data[n*s.Width:])
	}
	v = newValues(n, 0)
	v.data = data[:0] // The values close up over their sizes.
	for range n {
		var value []byte
		if value, data, err = cutSized(data); err != nil {
			return v, err
		}
		v.add(value)
	}
	return v, checkRest(data)
}

// decodeSplit decodes the first bytes of all values, then their second, and so on.
func decodeSplit(data []byte, n, width int) (values, error) {
	if len(data) != n*width {
		return values{}, columnar.Damaged("%d bytes are not %d values", len(data), n)
	}
	v := values{data: make([]byte, len(data)), width: width}
	for b := range width {
		for i, x := range data[b*n:][:n] {
			v.data[i*width+b] = x
		}
	}
	return v, nil
}

// decodePicks decodes indexes into a dictionary, which follow their width in bits.
func decodePicks(data []byte, n int) ([]uint32, error) {
	if len(data) == 0 || data[0] > 32 {
		return nil, columnar.Damaged("it has no indexes into its dictionary")
	}
	picks := make([]uint32, n)
	return picks, decodeRuns(picks, data[1:], int(data[0]))
}

// decodeRuns fills dst from runs of one number, and groups of eight packed ones.
func decodeRuns[E byte | uint32](dst []E, data []byte, width int) error {
	for len(dst) > 0 {
		header, size := binary.Uvarint(data)
		if size <= 0 || header > math.MaxUint32 {
			return errShort
		}
		count, packed := int(header>>1), header&1 == 1
		data, size = data[size:], (width+7)/8
		n, needed := min(count, len(dst)), size
		if packed { // The last group may lack its padding.
			n, size = min(8*count, len(dst)), count*width
			needed = (n*width + 7) / 8
		}
		switch {
		case len(data) < needed:
			return errShort
		case packed:
			unpack(dst[:n], data, width)
		default:
			value := wire.Uint(data[:size])
			if value>>width != 0 {
				return columnar.Damaged("%d is not a number of %d bits", value, width)
			}
			for i := range dst[:n] {
				dst[i] = E(value)
			}
		}
		dst, data = dst[n:], data[min(size, len(data)):]
	}
	return nil
}

// unpack fills dst with numbers of up to 64 bits, lowest bit first. data has enough.
func unpack[E byte | uint32 | uint64](dst []E, data []byte, width int) {
	mask := uint64(1)<<width - 1
	for i := range dst {
		rest, shift := data[i*width>>3:], i*width&7
		x := wire.Uint(rest) >> shift
		if shift+width > 64 {
			x |= uint64(rest[8]) << (64 - shift)
		}
		dst[i] = E(x & mask)
	}
}
