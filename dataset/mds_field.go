package dataset

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/wire"
)

// An MDSField is a column of an MDS sample. The Data of "str" is its text, that of
// "json" its JSON, and that of "bytes", "jpeg" or "png" its content. A "pkl" is
// never decoded. For numbers and arrays, use [MDSNumbers].
type MDSField struct {
	// Encoding is as in the index.json, and empty if the sample has no such column.
	Encoding string
	Data     []byte
}

var errMalformedArray = errors.New("its array is malformed")

// MDSNumbers decodes a field that is an "ndarray", or a number, which has no shape. It
// fails if an integer does not fit N exactly, a float overflows it, or floats are
// asked for as integers.
func MDSNumbers[N Number](f MDSField) (values []N, shape []int, err error) {
	e, shape, data, err := f.array()
	if err == nil {
		values, err = convert[N](e, data)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("dataset: a field of the encoding %q: %w", f.Encoding, err)
	}
	return values, shape, nil
}

// array reads the type and the shape from the encoding, ndarray[:type[:shape]], or
// else from the start of the data.
func (f MDSField) array() (e dtype, shape []int, data []byte, err error) {
	parts, data := strings.Split(f.Encoding, ":"), f.Data
	switch {
	case parts[0] != "ndarray":
		e = dtypes[f.Encoding]
		if e == 0 {
			return 0, nil, nil, errors.New("it holds no numbers")
		}
	case len(parts) > 1:
		e = dtypes[parts[1]]
	case len(data) > 0 && slices.Contains([]byte{8, 9, 16, 17, 18, 32, 33, 34, 64, 65, 66}, data[0]):
		e, data = dtype(data[0]), data[1:]
	}
	if len(parts) > 2 {
		for text := range strings.SplitSeq(parts[2], ",") {
			n, err := strconv.Atoi(strings.TrimSpace(text))
			if err != nil {
				return 0, nil, nil, errMalformedArray
			}
			shape = append(shape, n)
		}
	} else if parts[0] == "ndarray" {
		if shape, data, err = cutShape(data); err != nil {
			return 0, nil, nil, err
		}
	}
	size := big.NewInt(int64(e.size()))
	for _, n := range shape {
		size.Mul(size, big.NewInt(int64(n)))
	}
	if e == 0 || slices.ContainsFunc(shape, func(n int) bool { return n < 0 }) || size.Cmp(big.NewInt(int64(len(data)))) != 0 {
		return 0, nil, nil, errMalformedArray
	}
	return e, shape, data, nil
}

// cutShape reads a shape: one byte with 4 × the number of dimensions + log₂ of their width, and then the
// dimensions.
func cutShape(data []byte) (shape []int, rest []byte, err error) {
	if len(data) == 0 {
		return nil, nil, errMalformedArray
	}
	shape, width, rest := make([]int, data[0]/4), 1<<(data[0]%4), data[1:]
	if len(rest) < len(shape)*width {
		return nil, nil, errMalformedArray
	}
	for i := range shape {
		shape[i], rest = int(wire.Uint(rest[:width])), rest[width:]
	}
	return shape, rest, nil
}
