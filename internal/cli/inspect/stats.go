package inspect

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/bits"
	"strconv"

	"github.com/cairn/cairn/internal/format/safetensors"
)

// Stats describe the elements of a tensor. Min, Max and Mean are those of the
// finite ones, and empty if there are none.
type Stats struct {
	Min  json.Number `json:"min,omitempty"`
	Max  json.Number `json:"max,omitempty"`
	Mean json.Number `json:"mean,omitempty"`
	NaN  int64       `json:"nan"`
	Inf  int64       `json:"inf"`
}

// An accumulator takes a tensor's data in any order, in parts of whole elements.
type accumulator interface {
	add(data []byte)
	stats() *Stats
}

// newAccumulator returns nil for complex numbers, which have no order, and for 6-bit
// floats, whose packing safetensors leaves open.
func newAccumulator(dtype string, size int64) accumulator {
	le, width := binary.LittleEndian, int(safetensors.Bits(dtype)/8)
	switch dtype {
	case "BOOL", "U8":
		return accumulatorOf(size, width, func(b []byte) uint8 { return b[0] })
	case "I8":
		return accumulatorOf(size, width, func(b []byte) int8 { return int8(b[0]) })
	case "U16":
		return accumulatorOf(size, width, le.Uint16)
	case "I16":
		return accumulatorOf(size, width, func(b []byte) int16 { return int16(le.Uint16(b)) })
	case "U32":
		return accumulatorOf(size, width, le.Uint32)
	case "I32":
		return accumulatorOf(size, width, func(b []byte) int32 { return int32(le.Uint32(b)) })
	case "U64":
		return accumulatorOf(size, width, le.Uint64)
	case "I64":
		return accumulatorOf(size, width, func(b []byte) int64 { return int64(le.Uint64(b)) })
	case "F32":
		return accumulatorOf(size, width, func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) })
	case "F64":
		return accumulatorOf(size, width, func(b []byte) float64 { return math.Float64frombits(le.Uint64(b)) })
	}
	values := safetensors.SmallFloats(dtype)
	if values == nil {
		return nil
	}
	switch width {
	case 2:
		return accumulatorOf(size, width, func(b []byte) float32 { return values[le.Uint16(b)] })
	case 1:
		return accumulatorOf(size, width, func(b []byte) float32 { return values[b[0]] })
	default:
		return accumulatorOf(2*size, 1, func(b []byte) float32 { return values[b[0]&15] }, func(b []byte) float32 { return values[b[0]>>4] })
	}
}

type number interface {
	uint8 | int8 | uint16 | int16 | uint32 | int32 | uint64 | int64 | float32 | float64
}

// A typedAccumulator keeps the extremes in their own type, so that they stay exact.
type typedAccumulator[N number] struct {
	width    int
	decoders []func([]byte) N // one for each element in width bytes
	// scale is a power of two that keeps the sum from overflowing.
	scale, sum       float64
	min, max         N
	finite, nan, inf int64
}

// accumulatorOf returns an accumulator for at most limit elements.
func accumulatorOf[N number](limit int64, width int, decoders ...func([]byte) N) accumulator {
	return &typedAccumulator[N]{width: width, decoders: decoders, scale: math.Ldexp(1, -bits.Len64(uint64(limit)))}
}

func (t *typedAccumulator[N]) add(data []byte) {
	var sum float64 // Summing in two levels loses fewer digits.
	for _, decode := range t.decoders {
		for at := 0; at < len(data); at += t.width {
			n := decode(data[at:])
			switch f := float64(n); {
			case math.IsNaN(f):
				t.nan++
			case math.IsInf(f, 0):
				t.inf++
			default:
				if t.finite == 0 || n < t.min {
					t.min = n
				}
				if t.finite == 0 || n > t.max {
					t.max = n
				}
				sum += f * t.scale
				t.finite++
			}
		}
	}
	t.sum += sum
}

func (t *typedAccumulator[N]) stats() *Stats {
	s := &Stats{NaN: t.nan, Inf: t.inf}
	if t.finite > 0 {
		mean := min(max(t.sum/(float64(t.finite)*t.scale), float64(t.min)), float64(t.max))
		s.Min, s.Max = json.Number(fmt.Sprint(t.min)), json.Number(fmt.Sprint(t.max))
		s.Mean = json.Number(strconv.FormatFloat(mean, 'g', -1, 64))
	}
	return s
}
