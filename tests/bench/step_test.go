package bench

import (
	"errors"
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
	bareWith := func(more func()) func() float64 {
		return func() float64 {
			start := time.Now()
			for range steps {
				step()
				more()
			}
			return time.Since(start).Seconds()
		}
	}
	bare := c.enter("bare", bareWith(func() {}))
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
		c.enter("bare+writes", bareWith(writeAsAJournal(b))),
		c.enter("cairn", withCairn(src, plain)),
		c.enter("mapped", withCairn(mapped, plain)),
		c.enter("mapped+prefetch", withCairn(mapped, loader.Options{Batch: batchSize, Prefetch: 8})),
	}
	c.hold("s")
	c.compareAll(own, bare)
}

// writeAsAJournal returns the two system calls that a step needs if its batch is made within it. One
// appends the batch's record, and one overwrites the cursor.
func writeAsAJournal(b *testing.B) func() {
	create := func(name string) *os.File {
		f, err := os.Create(filepath.Join(b.TempDir(), name))
		testutil.Must(b, err)
		b.Cleanup(func() { f.Close() })
		return f
	}
	log, cursor, content := create("log"), create("cursor"), make([]byte, 512)
	return func() {
		_, appendErr := log.Write(content)
		_, err := cursor.WriteAt(content, 0)
		testutil.Must(b, errors.Join(appendErr, err))
	}
}

func spin() {
	for end := time.Now().Add(10 * time.Millisecond); time.Now().Before(end); {
		continue
	}
}
