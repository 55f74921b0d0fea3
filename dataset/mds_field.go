package dataset

import (
	"errors"
	"fmt"
	"math"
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

// Number is a type that [MDSNumbers] can return.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// An element is a type of NumPy's, coded as its bits plus 1 if it is signed or 2 if it is a float.
type element byte

var elements = map[string]element{
	"uint8": 8, "int8": 9, "uint16": 16, "int16": 17, "float16": 18,
	"uint32": 32, "int32": 33, "float32": 34, "uint64": 64, "int64": 65, "int": 65, "float64": 66,
}

func (e element) size() int { return int(e / 8) }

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
func (f MDSField) array() (e element, shape []int, data []byte, err error) {
	parts, data := strings.Split(f.Encoding, ":"), f.Data
	switch {
	case parts[0] != "ndarray":
		if e = elements[f.Encoding]; e == 0 {
			return 0, nil, nil, errors.New("it holds no numbers")
		}
	case len(parts) > 1:
		e = elements[parts[1]]
	case len(data) > 0 && slices.Contains([]byte{8, 9, 16, 17, 18, 32, 33, 34, 64, 65, 66}, data[0]):
		e, data = element(data[0]), data[1:]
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

// cutShape reads a byte of 4 × dimensions + log₂ of their width, and the dimensions.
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

func convert[N Number](e element, data []byte) ([]N, error) {
	half := 0.5
	wantsFloats := N(half) != 0
	if e%8 == 2 && !wantsFloats {
		return nil, fmt.Errorf("it holds floats, not %T", N(0))
	}
	values := make([]N, len(data)/e.size())
	for i := range values {
		raw := data[i*e.size():][:e.size()]
		bits, spare := wire.Uint(raw), 64-8*e.size()
		switch signed := int64(bits<<spare) >> spare; {
		case e%8 == 2:
			f := wire.Float(raw)
			if values[i] = N(f); math.IsInf(float64(values[i]), 0) && !math.IsInf(f, 0) {
				return nil, misfit[N](i, f)
			}
		case e%8 == 1 && signed < 0:
			if values[i] = N(signed); values[i] >= 0 || int64(values[i]) != signed {
				return nil, misfit[N](i, signed)
			}
		default:
			if values[i] = N(bits); values[i] < 0 || float64(values[i]) >= 1<<64 && wantsFloats || uint64(values[i]) != bits {
				return nil, misfit[N](i, bits)
			}
		}
	}
	return values, nil
}

func misfit[N, V Number](i int, value V) error {
	return fmt.Errorf("its element %d, %v, does not fit %T", i, value, N(0))
}
