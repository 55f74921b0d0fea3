package loader_test

import (
	"testing"
	"time"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// BenchmarkResume times a resume at 90% of a shuffle, up to the first batch, for
// 10^12 samples against 10^6.
func BenchmarkResume(b *testing.B) {
	resume := func(size int64) time.Duration {
		start := time.Now()
		l, err := loader.New(loader.From(&counted{n: size}).Shuffle(42), loader.Options{Batch: 32})
		testutil.Must(b, err)
		defer l.Close()
		state := l.State()
		state.Position = size / 10 * 9
		testutil.Must(b, l.Restore(state))
		next(b, l)
		return time.Since(start)
	}
	var small, huge time.Duration
	for b.Loop() {
		small += resume(1e6)
		huge += resume(1e12)
	}
	b.ReportMetric(float64(huge.Nanoseconds())/float64(b.N)/1e3, "µs/huge")
	b.ReportMetric(huge.Seconds()/small.Seconds(), "huge/small")
}

// pipeline is a stream with a buffer in each kind of stage.
func pipeline(data *counted, window int) loader.Source[loader.Row[int64]] {
	kept := loader.From(data).Shuffle(1).Repeat(loader.Forever).Filter(func(id int64) bool { return id%10 != 0 })
	docs := loader.FlatMap(kept, func(_ loader.Sample, id int64) ([][]int64, error) { return [][]int64{{id, id}, {id, id}}, nil })
	return loader.Pack(docs.ShuffleWindow(window, 1), loader.PackOptions{Length: 5})
}

// BenchmarkStateSize compares the size of a state at 100 times the window, and at
// 100 times the progress, with that at a window of 100 after 10 steps.
func BenchmarkStateSize(b *testing.B) {
	size := func(window, steps int) float64 {
		_, states := attempt(b, pipeline(&counted{n: 1e9}, window), loader.Options{Batch: 64}, steps)
		raw, err := states[0].MarshalBinary()
		testutil.Must(b, err)
		return float64(len(raw))
	}
	for b.Loop() {
		base := size(100, 10)
		b.ReportMetric(base, "bytes")
		b.ReportMetric(size(10_000, 10)/base, "window×100/base")
		b.ReportMetric(size(100, 1000)/base, "steps×100/base")
	}
}

// BenchmarkReread counts the most samples that a resume reads a second time, in
// windows for each lane, behind one window shuffle and behind two.
func BenchmarkReread(b *testing.B) {
	const window, lanes = 500, 8
	worst := func(stages int) (most float64) {
		data := &counted{n: 1e9}
		src := loader.From(data).Repeat(loader.Forever)
		for i := range stages {
			src = src.ShuffleWindow(window-i, 1) // unequal, so that they drift apart
		}
		for steps := 1; steps < 400; steps += 37 {
			data.read = nil
			_, states := attempt(b, src, loader.Options{Batch: 64}, steps)
			before := count(data.reads())
			data.read = nil
			attempt(b, src, loader.Options{Batch: 64}, 1, states...)
			again := 0
			for _, id := range data.reads() {
				again += before[id]
			}
			most = max(most, float64(again)/(window*lanes))
		}
		return most
	}
	for b.Loop() {
		b.ReportMetric(worst(1), "windows/1-stage")
		b.ReportMetric(worst(2), "windows/2-stages")
	}
}

// BenchmarkRanks compares the reads and the time of all ranks on 8 lanes with
// those of one.
func BenchmarkRanks(b *testing.B) {
	reads, took := make(map[int]float64), make(map[int]float64)
	for b.Loop() {
		for _, world := range []int{1, 8, 3} {
			data, start := &counted{n: 1e9}, time.Now()
			attempt(b, pipeline(data, 100), loader.Options{Batch: 240, World: world}, 200)
			reads[world] += float64(len(data.reads()))
			took[world] += time.Since(start).Seconds()
		}
	}
	b.ReportMetric(reads[8]/reads[1], "reads-8/1")
	b.ReportMetric(took[8]/took[1], "time-8/1")
	b.ReportMetric(reads[3]/reads[1], "reads-3/1")
}
