package page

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

// decodeValues decodes n > 0 values. It may overwrite data.
func decodeValues(encoding format.Encoding, data []byte, n int, c Column) (Values, error) {
	switch {
	case encoding == format.Plain:
		return decodePlain(data, n, c)
	case encoding == format.RLE && c.Type == format.Boolean:
		v := Values{Data: make([]byte, n), Width: 1}
		runs, _, err := cutSized(data)
		if err != nil {
			return v, err
		}
		return v, decodeRuns(v.Data, runs, 1)
	case encoding == format.ByteStreamSplit && c.Width > 0 && c.Type != format.Boolean:
		return decodeSplit(data, n, c.Width)
	case encoding == format.DeltaBinaryPacked && (c.Type == format.Int32 || c.Type == format.Int64):
		return decodeDeltaNumbers(data, n, c.Width)
	case encoding == format.DeltaLengthByteArray && c.Type == format.ByteArray:
		return decodeDeltaLengths(data, n)
	case encoding == format.DeltaByteArray && (c.Type == format.ByteArray || c.Type == format.FixedLenByteArray):
		return decodeDeltaPrefixes(data, n, c.Width, min(c.MaxBytes, math.MaxUint32))
	}
	return Values{}, fmt.Errorf("%v in encoding %d (%v) cannot be read: write the file with another", c.Type, encoding, encoding)
}

// cutSized splits data after a four-byte length and that many bytes.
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

func decodePlain(data []byte, n int, c Column) (v Values, err error) {
	switch {
	case c.Type == format.Boolean:
		if len(data) < (n+7)/8 {
			return v, errShort
		}
		v = Values{Data: make([]byte, n), Width: 1}
		unpack(v.Data, data, 1)
		return v, checkRest(data[(n+7)/8:])
	case len(data) < n*max(c.Width, 1):
		return v, errShort
	case c.Width > 0:
		return Values{Data: data[:n*c.Width], Width: c.Width}, checkRest(data[n*c.Width:])
	}
	v = NewValues(n, 0)
	v.Data = data[:0] // The values are moved down over their length prefixes.
	for range n {
		var value []byte
		if value, data, err = cutSized(data); err != nil {
			return v, err
		}
		v.Add(value)
	}
	return v, checkRest(data)
}

// decodeSplit decodes the first bytes of all values, then their second, and so on.
func decodeSplit(data []byte, n, width int) (Values, error) {
	if len(data) != n*width {
		return Values{}, columnar.Damaged("%d bytes are not %d values", len(data), n)
	}
	v := Values{Data: make([]byte, len(data)), Width: width}
	for b := range width {
		for i, x := range data[b*n:][:n] {
			v.Data[i*width+b] = x
		}
	}
	return v, nil
}

// decodeIndexes decodes indexes into a dictionary, which follow their width in bits.
func decodeIndexes(data []byte, n int) ([]uint32, error) {
	if len(data) == 0 || data[0] > 32 {
		return nil, columnar.Damaged("it has no indexes into its dictionary")
	}
	indexes := make([]uint32, n)
	return indexes, decodeRuns(indexes, data[1:], int(data[0]))
}

// decodeRuns fills dst from Parquet's hybrid of run-length encoding and bit packing.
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
			fill(dst[:n], E(value))
		}
		dst, data = dst[n:], data[min(size, len(data)):]
	}
	return nil
}

func fill[E byte | uint32](dst []E, value E) {
	if len(dst) > 0 {
		dst[0] = value
	}
	for n := 1; n < len(dst); n *= 2 {
		copy(dst[n:], dst[:n])
	}
}

// unpack fills dst with numbers of up to 64 bits, lowest bit first. data has enough.
func unpack[E byte | uint32 | uint64](dst []E, data []byte, width int) {
	mask, i := uint64(1)<<width-1, 0
	for at := 0; width <= 56 && i < len(dst) && at>>3+8 <= len(data); i, at = i+1, at+width {
		dst[i] = E(binary.LittleEndian.Uint64(data[at>>3:]) >> (at & 7) & mask)
	}
	for ; i < len(dst); i++ {
		rest, shift := data[i*width>>3:], i*width&7
		x := wire.Uint(rest) >> shift
		if shift+width > 64 {
			x |= uint64(rest[8]) << (64 - shift)
		}
		dst[i] = E(x & mask)
	}
}
