package floatcodec

import (
	"bytes"
	"math"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/testutil"
)

// goldenBlock is what testdata/squeeze/block.bin decodes to. It calls for every
// width and every method. Neither may change: -update leaves the file alone.
func goldenBlock() (raw []byte, runs []Run) {
	for _, part := range []struct {
		next pattern
		run  Run
	}{
		{sparse, Run{3000, 0}},
		{weight, Run{1206, 4}},
		{weight, Run{2402, 2}},
		{special, Run{301, 1}},
		{special, Run{1048, 8}},
		{rounded, Run{1200, 4}},
		{zero, Run{100, 0}},
		{sparse, Run{8000, 2}},
	} {
		raw = append(raw, generate(part.next, part.run.Len, part.run.Width)...)
		runs = append(runs, part.run)
	}
	return raw, runs
}

func goldenFile(t testing.TB) []byte {
	t.Helper()
	encoded, err := os.ReadFile(testutil.Testdata(t, "squeeze/block.bin"))
	testutil.Must(t, err)
	return encoded
}

func TestGoldenFileDecodes(t *testing.T) {
	want, runs := goldenBlock()
	got, encoded := make([]byte, len(want)), goldenFile(t)
	testutil.Must(t, Decode(got, encoded))
	testutil.Equal(t, got, want)

	widths, methods := map[int64]bool{}, map[int64]bool{}
	for r := wire.NewReader(encoded); r.Finish() != nil; {
		width, _ := r.Int(), r.Int()
		widths[width] = true
		for range max(width, 1) {
			methods[r.Int()] = true
			r.Bytes()
		}
	}
	testutil.Equal(t, len(widths), 5)
	testutil.Equal(t, len(methods), 4)

	roundTrip(t, want, runs)
}

func TestWrongLengthsAreRefused(t *testing.T) {
	raw, _ := goldenBlock()
	encoded := goldenFile(t)
	for n := range encoded {
		testutil.WantIs(t, Decode(raw, encoded[:n]), wire.ErrMalformed)
	}
	testutil.WantIs(t, Decode(raw, append(encoded, 0)), wire.ErrMalformed)
	for _, size := range []int{0, 1, 3000, len(raw) - 1, len(raw) + 1} {
		testutil.WantIs(t, Decode(make([]byte, size), encoded), wire.ErrMalformed)
	}
}

func TestDamageStaysInBounds(t *testing.T) {
	raw, _ := goldenBlock()
	encoded := goldenFile(t)
	for i := range encoded {
		if testing.Short() && i%7 != 0 {
			continue
		}
		encoded[i] ^= 1 << (i % 8)
		decodeTwice(t, encoded, len(raw))
		encoded[i] ^= 1 << (i % 8)
	}
}

// decodeTwice checks that Decode keeps within its buffer and, if it succeeds,
// leaves none of what was there before.
func decodeTwice(t *testing.T, encoded []byte, size int) {
	t.Helper()
	const guard = 64
	a, b := make([]byte, size+guard), bytes.Repeat([]byte{0xff}, size+guard)
	errA, errB := Decode(a[:size], encoded), Decode(b[:size], encoded)
	if bytes.Count(a[size:], []byte{0}) != guard || bytes.Count(b[size:], []byte{0xff}) != guard {
		t.Fatal("Decode wrote past its buffer")
	}
	if (errA == nil) != (errB == nil) || errA == nil && !bytes.Equal(a[:size], b[:size]) {
		t.Fatalf("two decodings differ (errors %v and %v)", errA, errB)
	}
}

// zstdBomb returns a frame of 8 GiB of zeros, after the given frame header.
func zstdBomb(header ...byte) []byte {
	more, last := []byte{0x02, 0x00, 0x10, 0}, []byte{0x03, 0x00, 0x10, 0} // 128 KiB each
	return slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd}, header, bytes.Repeat(more, 1<<16-1), last)
}

func TestBombs(t *testing.T) {
	const size = maxSegmentLen
	segment := func(width, count int, how method, payload []byte) []byte {
		return appendPlane(appendHeader(nil, width, count), how, payload)
	}
	const window128KiB, window1GiB = 7 << 3, 20 << 3
	zero := []byte{0}
	for name, c := range map[string]struct {
		encoded []byte
		cause   string
	}{
		"zstd of no stated size": {segment(0, size, methodZstd, zstdBomb(0, window128KiB)), zstd.ErrDecoderSizeExceeded.Error()},
		"zstd of a huge size":    {segment(0, size, methodZstd, zstdBomb(le.AppendUint64([]byte{0xc0, window128KiB}, 8<<30)...)), zstd.ErrDecoderSizeExceeded.Error()},
		"zstd of a huge window":  {segment(0, size, methodZstd, zstdBomb(0, window1GiB)), zstd.ErrWindowSizeExceeded.Error()},
		"zstd of nothing":        {segment(0, size, methodZstd, nil), "holds 0 bytes"},
		"overflowing count":      {segment(8, math.MaxInt, methodConstant, zero), "invalid"},
		"negative count":         {segment(0, -1, methodConstant, zero), "invalid"},
		"unknown width":          {segment(3, 1, methodConstant, zero), "invalid"},
		"unknown method":         {segment(0, size, 4, zero), "method 4"},
		"oversized huffman":      {segment(0, size, methodHuffman, zero), "method 2"},
		"endless segments":       {bytes.Repeat(segment(0, size, methodConstant, zero), 1<<16), "goes on past"},
	} {
		t.Run(name, func(t *testing.T) {
			raw := make([]byte, size)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := Decode(raw, c.encoded)
			runtime.ReadMemStats(&after)
			testutil.WantIs(t, err, wire.ErrMalformed)
			testutil.WantError(t, err, c.cause)
			if used := after.TotalAlloc - before.TotalAlloc; used > 8<<20 {
				t.Errorf("allocated %d bytes", used)
			}
		})
	}
}

// FuzzCodec takes its data both as an encoding and as a block to encode.
func FuzzCodec(f *testing.F) {
	raw, _ := goldenBlock()
	f.Add(goldenFile(f), uint16(len(raw)), uint8(4))
	for _, width := range []int{0, 1, 2, 4, 8} {
		for _, next := range []pattern{zero, weight, sparse, special} {
			const size = 1000
			f.Add(Encode(nil, generate(next, size, width), []Run{{size, width}}), uint16(size), uint8(width))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint16, width uint8) {
		decodeTwice(t, data, int(size))
		roundTrip(t, data, []Run{{int(size), int(width % 9)}})
	})
}
