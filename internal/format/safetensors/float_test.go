package safetensors

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func encoded(t *testing.T, dtype string, x float64) uint16 {
	var data [2]byte
	testutil.Must(t, Encode(dtype, data[:], []float64{x}))
	return binary.LittleEndian.Uint16(data[:])
}

func TestEveryValueRoundsToItsNearestPatternAndTiesToEven(t *testing.T) {
	for _, dtype := range []string{"F16", "BF16"} {
		values := SmallFloats(dtype)
		for p := uint16(0); !math.IsInf(float64(values[p+1]), 0); p++ {
			x, next := float64(values[p]), float64(values[p+1])
			half := (x + next) / 2
			got := [...]uint16{
				encoded(t, dtype, x), encoded(t, dtype, -x), encoded(t, dtype, math.Nextafter(half, 0)),
				encoded(t, dtype, half), encoded(t, dtype, math.Nextafter(half, next)),
			}
			if want := [...]uint16{p, p | 1<<15, p, p + p%2, p + 1}; got != want {
				t.Fatalf("%s around %g: %x, not %x", dtype, x, got, want)
			}
		}
		testutil.Equal(t, float64(values[encoded(t, dtype, math.Inf(-1))]), math.Inf(-1))
		testutil.Equal(t, math.IsNaN(float64(values[encoded(t, dtype, math.NaN())])), true)
	}
}

func TestAValueThatWouldBecomeInfiniteIsRefused(t *testing.T) {
	testutil.Equal(t, encoded(t, "F16", 65519.9), 0x7bff)
	for dtype, x := range map[string]float64{"F16": 65520, "BF16": -math.MaxFloat32, "F32": 1e39} {
		testutil.WantError(t, Encode(dtype, make([]byte, 4), []float64{x}), "too large for "+dtype)
	}
}

func TestDecodeReadsIntegersOfEveryWidth(t *testing.T) {
	data := []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	for dtype, want := range map[string]float64{"I8": -1, "I16": -1, "I32": -1, "I64": -1, "U8": 255, "U16": 65535, "U64": math.MaxUint64, "F4": -6} {
		got := make([]float64, 1)
		testutil.Equal(t, Decode(got, dtype, data), true)
		testutil.Equal(t, got[0], want)
	}
	testutil.Equal(t, Decode(nil, "C64", data), false)
}
