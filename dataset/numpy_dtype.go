package dataset

import (
	"fmt"
	"math"

	"github.com/cairn/cairn/internal/format/wire"
)

// Number is a type that [NumPy] and [MDSNumbers] can return.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// A dtype is a NumPy type of numbers, coded as in MDS: its size in bits plus its kind.
type dtype byte

var dtypes = map[string]dtype{
	"uint8": 8, "int8": 9, "uint16": 16, "int16": 17, "float16": 18,
	"uint32": 32, "int32": 33, "float32": 34, "uint64": 64, "int64": 65, "int": 65, "float64": 66,
}

const (
	unsignedKind dtype = iota
	signedKind
	floatKind
)

func (e dtype) size() int { return int(e / 8) }

func (e dtype) kind() dtype { return e % 8 }

// convert decodes little-endian numbers, and fails rather than change an integer or overflow a float.
func convert[N Number](e dtype, data []byte) ([]N, error) {
	half := 0.5
	wantsFloats := N(half) != 0
	if e.kind() == floatKind && !wantsFloats {
		return nil, fmt.Errorf("it holds floats, not %T", N(0))
	}
	values := make([]N, len(data)/e.size())
	for i := range values {
		raw := data[i*e.size():][:e.size()]
		bits, spare := wire.Uint(raw), 64-8*e.size()
		switch signed := int64(bits<<spare) >> spare; {
		case e.kind() == floatKind:
			f := wire.Float(raw)
			values[i] = N(f)
			if math.IsInf(float64(values[i]), 0) && !math.IsInf(f, 0) {
				return nil, doesNotFit[N](i, f)
			}
		case e.kind() == signedKind && signed < 0:
			values[i] = N(signed)
			if values[i] >= 0 || int64(values[i]) != signed {
				return nil, doesNotFit[N](i, signed)
			}
		default:
			values[i] = N(bits)
			if values[i] < 0 || float64(values[i]) >= 1<<64 && wantsFloats || uint64(values[i]) != bits {
				return nil, doesNotFit[N](i, bits)
			}
		}
	}
	return values, nil
}

func doesNotFit[N, V Number](i int, value V) error {
	return fmt.Errorf("its element %d, %v, does not fit %T", i, value, N(0))
}
