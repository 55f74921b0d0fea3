package bench

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// BenchmarkOverhead compares a bare loop of 10 ms steps with a run that also
// reads tokens, journals, logs, and saves 64 MiB asynchronously every 500 steps.
// A step keeps a core busy until its time is up, as a wait for a GPU does. The
// time is that of 1,000 steps, from the 250th on, so it has two whole saves.
func BenchmarkOverhead(b *testing.B) {
	const first, steps = 250, 1000
	m, c := newModel(4), contest{b: b}
	tokens, err := dataset.Tokens(tokenFile(b, 256<<20), dataset.TokenOptions{SeqLen: seqLen})
	testutil.Must(b, err)
	defer tokens.Close()
	step := func() {
		m.train()
		spin()
	}
	bare := c.enter("bare", func() float64 {
		start := time.Now()
		for range steps {
			step()
		}
		return time.Since(start).Seconds()
	})
	withCairn := func(src loader.Source[[]int32], opts loader.Options) func() float64 {
		return inScratch(b, func(dir string) float64 {
			data, err := loader.New(src, opts)
			testutil.Must(b, err)
			defer data.Close()
			run, err := cairn.Open(b.Context(), dir, cairn.Options{SaveEvery: 500, SaveMode: cairn.Async, Logger: testutil.Quiet})
			testutil.Must(b, err)
			defer run.Close()
			run.Track("model", m.tensors())

			var start time.Time
			for batch, err := range cairn.Batches(b.Context(), run, data) {
				testutil.Must(b, err)
				if batch.Step == first+steps {
					break
				}
				if batch.Step == first {
					start = time.Now()
				}
				if batch.Step >= first {
					step()
				}
				run.Log("loss", float64(batch.Data[0][0]))
			}
			return time.Since(start).Seconds()
		})
	}
	src := loader.From(tokens).Shuffle(1).Repeat(loader.Forever)
	mapped := loader.Map(src, func(_ loader.Sample, sample []int32) ([]int32, error) { return sample, nil })
	own := []*entrant{
		c.enter("cairn", withCairn(src, plain)),
		c.enter("mapped", withCairn(mapped, plain)),
		c.enter("mapped+prefetch", withCairn(mapped, loader.Options{Batch: batchSize, Prefetch: 8})),
	}
	c.hold("s")
	c.compareAll(own, bare)
}

// BenchmarkCursorWrite times the one system call that each such step needs: a write
// of 512 bytes to a file, when the caches are as a step has left them.
func BenchmarkCursorWrite(b *testing.B) {
	f, err := os.Create(filepath.Join(b.TempDir(), "cursor"))
	testutil.Must(b, err)
	defer f.Close()
	c, slot := contest{b: b}, make([]byte, 512)
	c.enter("pwrite", func() (mean float64) {
		const steps = 200
		for range steps {
			spin()
			mean += 1e6 / steps * seconds(b, func() error { _, err := f.WriteAt(slot, 0); return err })
		}
		return mean
	})
	c.hold("µs")
}

func spin() {
	for end := time.Now().Add(10 * time.Millisecond); time.Now().Before(end); {
		continue
	}
}
