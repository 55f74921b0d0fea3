package floatcodec

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/cairn/cairn/internal/format/safetensors"
	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// A pattern makes a float in the top bits of a word.
type pattern func(*rand.PCG) uint64

func noise(r *rand.PCG) uint64 { return r.Uint64() }

func zero(*rand.PCG) uint64 { return 0 }

// weight has a geometric exponent. It uses only integers, so that the golden
// data is the same on every machine.
func weight(r *rand.PCG) uint64 {
	exponent := uint64(124)
	for r.Uint64()&1 == 0 {
		exponent--
	}
	return r.Uint64()&^(0xff<<55) | exponent<<55
}

func rounded(r *rand.PCG) uint64 { return weight(r) >> 48 << 48 }

func sparse(r *rand.PCG) uint64 {
	if r.Uint64()%500 == 0 {
		return weight(r)
	}
	return 0
}

// special gives, at every width, NaNs of either sign with any payload, and
// infinities, subnormals and negative zero.
func special(r *rand.PCG) uint64 {
	tops := [...]uint64{0x7fff, 0xfff8, 0x7ff0, 0xffc0, 0x7f80, 0xff81, 0x7c00, 0xfe01, 0x8000, 0x0001}
	return tops[r.Uint64()%uint64(len(tops))]<<48 | r.Uint64()>>16*(r.Uint64()&1)
}

var patterns = map[string]pattern{
	"noise": noise, "zero": zero, "weight": weight, "rounded": rounded, "sparse": sparse, "special": special,
}

func generate(next pattern, size, width int) []byte {
	r := rand.NewPCG(uint64(size), uint64(width))
	width = max(width, 1)
	data := make([]byte, 0, size+width)
	var word [8]byte
	for len(data) < size {
		le.PutUint64(word[:], next(r))
		data = append(data, word[8-width:]...)
	}
	return data[:size]
}

// roundTrip checks the contract of the package, and returns the encoded length.
func roundTrip(t testing.TB, raw []byte, runs []Run) int {
	t.Helper()
	encoded, kept := bytes.CutPrefix(Encode([]byte("prefix"), raw, runs), []byte("prefix"))
	if !kept {
		t.Error("Encode overwrote dst")
	}
	if limit := MaxEncodedLen(len(raw)); len(encoded) > limit {
		t.Errorf("%d bytes encode to %d, over the bound of %d", len(raw), len(encoded), limit)
	}
	guard := bytes.Repeat([]byte{0xa5}, 64)
	got := append(bytes.Repeat([]byte{0xa5}, len(raw)), guard...)
	if err := Decode(got[:len(raw)], encoded); err != nil {
		t.Errorf("decoding %d bytes: %v", len(raw), err)
	} else if !bytes.Equal(got, slices.Concat(raw, guard)) {
		t.Errorf("%d bytes decode to something else, or past their end", len(raw))
	}
	return len(encoded)
}

func TestRoundTrip(t *testing.T) {
	for name, next := range patterns {
		for _, width := range []int{0, 1, 2, 4, 8} {
			t.Run(fmt.Sprint(name, width), func(t *testing.T) {
				full := maxFloats * width
				if width == 0 {
					full = maxSegmentLen
				}
				data := generate(next, full+300, width)
				sizes := []int{3199, 3200, 4099, full - 1, full, full + 1, full + 8, full + 300}
				for size := range 600 {
					sizes = append(sizes, size)
				}
				if testing.Short() {
					sizes = []int{0, 1, 9, 599, 3200, full + 1}
				}
				for _, size := range sizes {
					roundTrip(t, data[:size], []Run{{size, width}})
				}
			})
		}
	}
}

func TestAnyRunsConcurrently(t *testing.T) {
	var wg sync.WaitGroup
	for seed := range uint64(8) {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(seed, 0))
			for _, next := range []pattern{noise, weight, sparse} {
				runs := make([]Run, r.IntN(400))
				for i := range runs {
					runs[i] = Run{r.IntN(2<<r.IntN(14)) - 1, r.IntN(11) - 1}
				}
				raw := generate(next, 200_000, 4)
				roundTrip(t, raw, runs)
				roundTrip(t, raw, append(runs, Run{math.MaxInt, 4}, Run{math.MaxInt, 2}))
			}
		})
	}
	wg.Wait()
}

func wantRatio(t *testing.T, raw []byte, runs []Run, percent float64) {
	t.Helper()
	got := 100 * float64(roundTrip(t, raw, runs)) / float64(len(raw))
	t.Logf("%.3f%%", got)
	if got > percent {
		t.Errorf("encodes to %.3f%%, want at most %g%%", got, percent)
	}
}

func TestRatios(t *testing.T) {
	const size = 1 << 20
	whole := []Run{{size, 4}}
	for _, c := range []struct {
		name    string
		next    pattern
		runs    []Run
		percent float64
	}{
		{"zeros", zero, whole, 0.01},
		{"sparse", sparse, whole, 2},
		{"rounded", rounded, whole, 32},
		{"tiny tensors", weight, slices.Repeat([]Run{{16, 4}}, size/16), 82},
		{"noise in short runs", noise, slices.Repeat([]Run{{512, 8}, {512, 4}}, size/1024), 100.002},
		{"no runs", sparse, nil, 2},
	} {
		t.Run(c.name, func(t *testing.T) { wantRatio(t, generate(c.next, size, 4), c.runs, c.percent) })
	}
}

func TestTrainedWeights(t *testing.T) {
	file, err := os.ReadFile(testutil.Sample(t, "safetensors/esrgan_medium_x2.repacked.safetensors"))
	testutil.Must(t, err)
	tensors, err := safetensors.Read(bytes.NewReader(file), int64(len(file)))
	testutil.Must(t, err)

	header := int(tensors[0].Start)
	runs, halfRuns := []Run{{Len: header}}, []Run{{Len: header}}
	for _, tensor := range tensors {
		testutil.Equal(t, tensor.DType, "F32")
		runs = append(runs, Run{int(tensor.Size), 4})
		halfRuns = append(halfRuns, Run{int(tensor.Size / 2), 2})
	}
	half := slices.Clone(file[:header])
	for float := range slices.Chunk(file[header:], 4) {
		bits := le.Uint32(float)
		half = le.AppendUint16(half, uint16((bits+0x7fff+bits>>16&1)>>16)) // to nearest even
	}
	t.Run("float32", func(t *testing.T) { wantRatio(t, file, runs, 82.8) })
	t.Run("bfloat16", func(t *testing.T) { wantRatio(t, half, halfRuns, 65.8) })
}
