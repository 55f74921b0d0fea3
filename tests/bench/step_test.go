package bench

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn/cairn"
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
	_, tokens := tokenFile(b, 256<<20)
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
	withCairn := func(opts loader.Options) func() float64 {
		return inScratch(b, func(dir string) float64 {
			data, err := loader.New(loader.From(tokens).Shuffle(1).Repeat(loader.Forever), opts)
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
	report := enterPaces(&c, "", func(opts loader.Options) float64 { return withCairn(opts)() })
	c.hold("s")
	report(bare)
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
