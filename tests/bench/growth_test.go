package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

// BenchmarkResume trains through 90% of 10^8 shuffled samples, and times a new
// process from opening the run to its first batch. The peer takes minutes, so it
// has one trial.
func BenchmarkResume(b *testing.B) {
	const samples, steps = 100_000_000, 90_000_000 / batchSize
	trained := b.TempDir()
	launch(b, job{Dir: trained, Samples: samples, Steps: steps})

	c, memory := contest{b: b}, 0.0
	own := c.enter("cairn", inScratch(b, func(dir string) float64 {
		testutil.Must(b, os.CopyFS(dir, os.DirFS(trained)))
		syscall.Sync()
		o := launch(b, job{Dir: dir, Samples: samples, Resumes: steps + 1})
		memory = max(memory, o.MiB)
		return o.Seconds
	}))
	c.hold("s")
	b.ReportMetric(memory, "MiB")
	if p := startPeer(b, "loaders", "loaders.py"); p != nil {
		o := p.run("resume", fmt.Sprint(samples), filepath.Join(b.TempDir(), "state"))
		b.Logf("torchdata takes %.3g s and %.0f MiB", o.Seconds, o.MiB)
		b.ReportMetric(o.Seconds/median(own.figures), "torchdata/cairn")
	}
}

// BenchmarkGrowth compares the time for each step, and the peak memory, of a run
// with those of one that has ten times as much of something.
func BenchmarkGrowth(b *testing.B) {
	for _, c := range []struct {
		name string
		job  func(b *testing.B, times int64) job
	}{
		{"steps", func(_ *testing.B, times int64) job {
			return job{Samples: 1e9, Steps: 100_000 * times, SaveEvery: 10_000}
		}},
		{"checkpoints", func(_ *testing.B, times int64) job {
			return job{Samples: 1e9, Steps: 100 * times, SaveEvery: 1, KeepEvery: 1}
		}},
		{"data", func(b *testing.B, times int64) job {
			path := tokenFile(b, times*256<<20)
			return job{Tokens: path, Steps: 100_000}
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			sizes := contest{b: b}
			enter := func(name string, j job, memory *float64) *entrant {
				return sizes.enter(name, inScratch(b, func(dir string) float64 {
					j.Dir = dir
					o := launch(b, j)
					*memory = max(*memory, o.MiB)
					return o.Seconds / float64(j.Steps) * 1e6
				}))
			}
			var less, more float64
			small, large := enter("once", c.job(b, 1), &less), enter("tenfold", c.job(b, 10), &more)
			sizes.hold("µs/step")
			sizes.compare(large, small)
			b.ReportMetric(less, "MiB-once")
			b.ReportMetric(more, "MiB-tenfold")
		})
	}
}
