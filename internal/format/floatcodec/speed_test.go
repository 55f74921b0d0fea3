package floatcodec

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
)

// BenchmarkCodec reports throughput on one core, also as a ratio to a plain
// copy of the block, which says more than MB/s across machines.
func BenchmarkCodec(b *testing.B) {
	const size = 4 << 20
	for _, c := range []struct {
		name  string
		next  pattern
		width int
	}{{"float32", weight, 4}, {"bfloat16", weight, 2}, {"zeros", zero, 4}, {"other", noise, 0}} {
		raw, runs := generate(c.next, size, c.width), []Run{{size, c.width}}
		encoded, out := Encode(nil, raw, runs), make([]byte, MaxEncodedLen(size))
		measure := func(name string, work func(*testing.B)) {
			b.Run(c.name+"/"+name, func(b *testing.B) {
				const copies = 100
				copy(out, raw) // faults the pages in
				start := time.Now()
				for range copies {
					copy(out, raw)
				}
				perCopy := time.Since(start).Seconds() / copies
				b.SetBytes(size)
				b.ReportAllocs()
				for b.Loop() {
					work(b)
				}
				b.ReportMetric(perCopy*float64(b.N)/b.Elapsed().Seconds(), "×copy")
			})
		}
		measure("encode", func(*testing.B) { Encode(out[:0], raw, runs) })
		measure("decode", func(b *testing.B) { testutil.Must(b, Decode(out[:size], encoded)) })
	}
}
