package bench

import (
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

const (
	batchSize = 32
	seqLen    = 1024
	// heapSize stands for a small model. The heap's size sets how often Go collects.
	heapSize = 64 << 20
)

var (
	plain = loader.Options{Batch: batchSize}
	// A loader that has a function of the user's to call is not prefetched unless asked.
	direct     = loader.Options{Batch: batchSize, OnFetch: func(int64) func(error) { return nil }}
	prefetched = loader.Options{Batch: batchSize, OnFetch: direct.OnFetch, Workers: 2, Prefetch: 8}
)

// enterPaces enters cairn with each of those options. report compares them with others.
func enterPaces(c *contest, suffix string, trial func(loader.Options) float64) (report func(others ...*entrant)) {
	own := []*entrant{
		c.enter("cairn"+suffix, func() float64 { return trial(plain) }),
		c.enter("direct"+suffix, func() float64 { return trial(direct) }),
		c.enter("prefetched"+suffix, func() float64 { return trial(prefetched) }),
	}
	return func(others ...*entrant) {
		for _, e := range own {
			c.compare(e, others...)
		}
	}
}

// BenchmarkTokens reads shuffled samples of 1,024 tokens in a run, which journals
// every batch. A loader alone, and a bare loop, show where the time goes.
func BenchmarkTokens(b *testing.B) {
	defer runtime.KeepAlive(make([]byte, heapSize))
	path, tokens := tokenFile(b, 256<<20)
	c := contest{b: b}
	torchdata := enterTorchdata(&c, path, "")
	enter := func(suffix string, reuse bool) (report func()) {
		limit := c.enter("bare"+suffix, func() float64 { return bareRate(b, path, reuse) })
		alone := c.enter("alone"+suffix, func() float64 { return rateAlone(b, tokens, reuse) })
		reportPaces := enterPaces(&c, suffix, func(opts loader.Options) float64 { return rate(b, tokens, opts, cairn.Options{}, reuse) })
		return func() {
			c.compare(limit, torchdata)
			c.compare(alone, limit, torchdata)
			reportPaces(limit, torchdata)
		}
	}
	reportFresh, reportReused := enter("", false), enter("+reused", true)
	c.hold("samples/s")
	reportFresh()
	reportReused()
}

// BenchmarkJSONLines does the same with decoded lines of about 500 bytes.
func BenchmarkJSONLines(b *testing.B) {
	defer runtime.KeepAlive(make([]byte, heapSize))
	path, lines := jsonFile(b, 200_000)
	c := contest{b: b}
	limit := c.enter("pread", func() float64 { return preadRate(b, path, 500) })
	torchdata := enterTorchdata(&c, path, "")
	report := enterPaces(&c, "", func(opts loader.Options) float64 { return rate(b, lines, opts, cairn.Options{}, false) })
	c.hold("samples/s")
	report(limit, torchdata)
}

// BenchmarkSynced reads tokens and waits for the disk at each batch.
func BenchmarkSynced(b *testing.B) {
	defer runtime.KeepAlive(make([]byte, heapSize))
	path, tokens := tokenFile(b, 256<<20)
	c, synced := contest{b: b}, cairn.Options{SyncEveryStep: true}
	limit := c.enter("fsync", func() float64 { return fsyncRate(b) * batchSize })
	torchdata := enterTorchdata(&c, path, filepath.Join(b.TempDir(), "state"))
	report := enterPaces(&c, "", func(opts loader.Options) float64 { return rate(b, tokens, opts, synced, false) })
	c.hold("samples/s")
	report(limit, torchdata)
}

// enterTorchdata enters the peer with the number of workers that suits it best.
// It syncs its state to a path at each batch, unless that is empty.
func enterTorchdata(c *contest, data, state string) *entrant {
	p := startPeer(c.b, "torchdata", "loaders.py")
	if p == nil {
		return nil
	}
	workers, best := "", 0.0
	for _, n := range []string{"2", "1", "0"} {
		if rate := p.run("rate", data, n, state).Rate; rate > best {
			workers, best = n, rate
		}
	}
	c.b.Logf("torchdata is fastest with %s workers", workers)
	return c.enter("torchdata", func() float64 { return p.run("rate", data, workers, state).Rate })
}

// rate returns the samples a second of a training run, from its first batch on.
func rate[T any](b *testing.B, set loader.Dataset[T], opts loader.Options, runOpts cairn.Options, release bool) float64 {
	data, err := loader.New(loader.From(set).Shuffle(1).Repeat(loader.Forever), opts)
	testutil.Must(b, err)
	defer data.Close()
	runOpts.Logger = testutil.Quiet
	run, err := cairn.Open(b.Context(), b.TempDir(), runOpts)
	testutil.Must(b, err)
	defer run.Close()
	run.Track("model", checkpoint.JSON(new(int)))

	var start time.Time
	for batch, err := range cairn.Batches(b.Context(), run, data) {
		if err != nil {
			b.Fatal(err)
		}
		if release {
			batch.Release()
		}
		if batch.Step == 1 {
			start = time.Now()
		} else if spent := time.Since(start); spent > time.Second {
			return float64((batch.Step-1)*batchSize) / spent.Seconds()
		}
	}
	b.Fatal("the data has ended")
	return 0
}

// rateAlone returns the samples a second of a loader without a run, and so without a journal.
func rateAlone[T any](b *testing.B, set loader.Dataset[T], release bool) float64 {
	data, err := loader.New(loader.From(set).Shuffle(1).Repeat(loader.Forever), plain)
	testutil.Must(b, err)
	defer data.Close()
	return batchSize * perSecond(b, func() error {
		batch, err := data.Next(b.Context())
		if release {
			batch.Release()
		}
		return err
	})
}
