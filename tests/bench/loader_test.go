package bench

import (
	"bufio"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

// enterReading enters cairn. Each trial starts with an empty cache.
func (c *contest) enterReading(name string, r reading) *entrant {
	return c.enter(name, func() float64 {
		dir := c.b.TempDir()
		defer os.RemoveAll(dir)
		c.b.Setenv("CAIRN_CACHE_DIR", dir)
		r.Length = c.length
		return launchChild(c.b, "reading", r).Rate
	})
}

// enterOnBothHeaps enters cairn without any other heap, and beside 1 GiB.
func (c *contest) enterOnBothHeaps(name string, r reading) []*entrant {
	heavy := r
	heavy.HeapMiB = 1024
	return []*entrant{c.enterReading(name, r), c.enterReading(name+"+1GiB", heavy)}
}

// enterPeer enters a peer with the setting that suits it best.
func (c *contest) enterPeer(p *peer, reader, where string, settings ...int) *entrant {
	if p == nil {
		return nil
	}
	rate := func(setting int, length time.Duration) float64 {
		return p.run("rate", reader, where, strconv.Itoa(setting), strconv.FormatFloat(length.Seconds(), 'f', 1, 64)).Rate
	}
	var chosen int
	var best float64
	for _, setting := range settings {
		if r := rate(setting, *trialLength/3); r > best {
			chosen, best = setting, r
		}
	}
	c.b.Logf("%s is fastest with the setting %d of %d", reader, chosen, settings)
	return c.enter(reader, func() float64 { return rate(chosen, c.length) })
}

func (c *contest) compareAll(own []*entrant, others ...*entrant) {
	for _, e := range own {
		c.compare(e, others...)
	}
}

// BenchmarkTokens reads shuffled samples of 1,024 tokens in a run, which journals every batch.
func BenchmarkTokens(b *testing.B) {
	path, c := tokenFile(b, 256<<20), contest{b: b}
	torchdata := c.enterPeer(startPeer(b, "loaders", "loaders.py"), "torchdata", path, 0, 2)
	fresh := c.enter("bare", func() float64 { return bareRate(&c, path, false) })
	reused := c.enter("bare+reused", func() float64 { return bareRate(&c, path, true) })
	kept := c.enterOnBothHeaps("cairn", reading{Format: "tokens", Pattern: path, Shuffle: true})
	released := c.enterOnBothHeaps("released", reading{Format: "tokens", Pattern: path, Shuffle: true, Release: true})
	mapped := c.enterOnBothHeaps("mapped", reading{Format: "tokens", Pattern: path, Shuffle: true, Map: true})
	empty := c.enterReading("nothing", reading{Format: "nothing", Shuffle: true})
	c.hold("samples/s")
	c.compareAll(append(kept, mapped...), torchdata, fresh)
	c.compareAll(released, torchdata, reused)
	c.compareAll([]*entrant{empty, fresh}, torchdata)
}

// BenchmarkJSONLines does the same with decoded lines of about 500 bytes.
func BenchmarkJSONLines(b *testing.B) {
	path, c := jsonFile(b, 200_000), contest{b: b}
	torchdata := c.enterPeer(startPeer(b, "loaders", "loaders.py"), "torchdata", path, 0, 2)
	limit := c.enter("bare", func() float64 { return bareJSONRate(&c, path) })
	own := c.enterOnBothHeaps("cairn", reading{Format: "jsonl", Pattern: path, Shuffle: true})
	empty := c.enterReading("nothing", reading{Format: "nothing", Shuffle: true})
	c.hold("samples/s")
	c.compareAll(own, torchdata, limit, empty)
}

// BenchmarkSynced reads tokens and waits for the disk at each batch.
func BenchmarkSynced(b *testing.B) {
	path, c := tokenFile(b, 256<<20), contest{b: b}
	torchdata := c.enterPeer(startPeer(b, "loaders", "loaders.py"), "synced", path, 0)
	limit := c.enter("fsync", func() float64 { return fsyncRate(&c) * batchSize })
	own := c.enterReading("cairn", reading{Format: "tokens", Pattern: path, Shuffle: true, Synced: true})
	c.hold("samples/s")
	c.compare(own, torchdata, limit)
}

// startReaders returns the peer that writes and reads the other formats.
func startReaders(b *testing.B) *peer {
	p := startPeer(b, "loaders", "readers.py")
	if p == nil {
		b.Skip("the peers write this data")
	}
	return p
}

func (p *peer) prepare(kind, tokens string) (dir string) {
	dir = p.b.TempDir()
	p.run("prepare", kind, dir, tokens)
	return dir
}

// BenchmarkFormats reads each format in the order in which it is stored.
func BenchmarkFormats(b *testing.B) {
	for _, f := range []struct {
		kind, format, peer string
		settings           []int
	}{
		{"parquet", "parquet", "pyarrow", []int{32, 1000}},
		{"arrow", "arrow", "arrow", []int{0, 2}},
		{"gzip", "jsonl", "lines", []int{0, 2}},
		{"zstd", "jsonl", "lines", []int{0, 2}},
		{"webdataset", "webdataset", "webdataset", []int{0, 2}},
	} {
		b.Run(f.kind, func(b *testing.B) {
			p, c := startReaders(b), contest{b: b}
			dir := p.prepare(f.kind, "")
			rival := c.enterPeer(p, f.peer, dir, f.settings...)
			var limit *entrant
			if f.format == "jsonl" {
				// A loader has as many files open as it has lanes.
				limit = c.enter("bare", func() float64 { return bareUnpackRate(&c, dir, max(8/runtime.GOMAXPROCS(0), 1)) })
			}
			own := c.enterOnBothHeaps("cairn", reading{Format: f.format, Pattern: dir})
			c.hold("samples/s")
			c.compareAll(own, rival, limit)
		})
	}
}

// BenchmarkRivals reads the same shuffled tokens with each loader, from the format that it is made for.
func BenchmarkRivals(b *testing.B) {
	for _, place := range []string{"local", "remote"} {
		b.Run(place, func(b *testing.B) {
			publish, workers := func(dir string) string { return dir }, []int{0, 2}
			if place == "remote" {
				url, endpoint := startDistantStore(b)
				workers = workers[:1] // With workers, a peer can hang as its trial ends.
				publish = func(dir string) string {
					to := url + "/" + filepath.Base(dir)
					rclone(b, endpoint, dir, to, "")
					return to
				}
			}
			p, path, c := startReaders(b), tokenFile(b, 512<<20), contest{b: b}
			mds := publish(p.prepare("streaming", path))
			rivals := []*entrant{c.enterPeer(p, "streaming", mds, workers...), c.enterPeer(p, "litdata", publish(p.prepare("litdata", path)), workers...)}
			if place == "local" { // Grain cannot read from S3.
				rivals = append(rivals, c.enterPeer(p, "grain", p.prepare("grain", path), 0, 2))
			}
			var own []*entrant
			for _, r := range []reading{{Format: "tokens", Pattern: publish(filepath.Dir(path))}, {Format: "mds", Pattern: mds}} {
				whole, blocks := r, r
				whole.Shuffle, whole.Release, blocks.Block = true, true, 2048
				own = append(own, c.enterReading(r.Format, whole))
				if place == "remote" { // as the peers shuffle
					own = append(own, c.enterReading(r.Format+"+blocks", blocks))
				}
			}
			c.hold("samples/s")
			c.compareAll(own, rivals...)
		})
	}
}

// BenchmarkGzipResume opens a gzip file of 1 GB at samples around its middle, as a resume does.
func BenchmarkGzipResume(b *testing.B) {
	lines, c := 0, contest{b: b}
	path := writeSynced(b, "text.jsonl.gz", func(w *bufio.Writer) (err error) {
		lines, err = writeGzipLines(w, 1e9)
		return err
	})
	b.Setenv("CAIRN_CACHE_DIR", b.TempDir())
	openAt := func(skip int) error {
		set, err := dataset.JSONLines[line](b.Context(), path, dataset.JSONOptions{})
		testutil.Must(b, err)
		defer set.Close()
		_, err = set.Get(b.Context(), int64(skip))
		return err
	}
	testutil.Must(b, openAt(0))
	own := c.enter("resume", func() (mean float64) {
		const places = 20
		for i := range places {
			mean += seconds(b, func() error { return openAt(lines/2 + i*lines/1009) }) / places
		}
		return mean
	})
	start := c.enter("first-4MB", func() float64 { return seconds(b, func() error { return gunzipStart(path, 4e6) }) })
	c.hold("s")
	c.compare(own, start)
}
