package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// loggedRun logs 20 metrics in each step. It ends in a crash, so the newest values are in no checkpoint.
func loggedRun(b *testing.B, steps int64) (dir string) {
	dir = b.TempDir()
	run, err := cairn.Open(b.Context(), dir, cairn.Options{SaveEvery: steps * 2 / 3, Logger: testutil.Quiet})
	testutil.Must(b, err)
	defer run.Close()
	run.Track("model", checkpoint.JSON(new(int)))
	data, err := loader.New(loader.FromSlice(make([]int, 1000)).Repeat(loader.Forever), loader.Options{})
	testutil.Must(b, err)
	defer data.Close()
	var names []string
	for i := range 20 {
		names = append(names, fmt.Sprint("layer", i, "/norm"))
	}
	for batch, err := range cairn.Batches(b.Context(), run, data) {
		testutil.Must(b, err)
		if batch.Step > steps {
			break
		}
		for i, name := range names {
			run.Log(name, float64(i+1)/float64(batch.Step))
		}
	}
	return dir
}

// BenchmarkHistory compares a million steps with a tenth of that. It measures whole processes.
func BenchmarkHistory(b *testing.B) {
	short, long := loggedRun(b, 100_000), loggedRun(b, 1_000_000)
	for _, command := range []string{"status", "metrics", "report"} {
		b.Run(command, func(b *testing.B) {
			for b.Loop() {
				shortTime, shortPeak := cost(b, command, short)
				longTime, longPeak := cost(b, command, long)
				b.ReportMetric(longTime, "s")
				b.ReportMetric(longTime/shortTime, "×time")
				b.ReportMetric(longPeak, "MiB")
				if command == "status" && longTime > 1 || command != "status" && (longTime > 15*shortTime || longPeak > 1.5*shortPeak) {
					b.Errorf("ten times the steps take %.2f s instead of %.2f s, and %.2f times the memory", longTime, shortTime, longPeak/shortPeak)
				}
			}
		})
	}
}

// cost watches the peak in /proc, since that of the process's resource usage is at least its parent's.
func cost(b *testing.B, args ...string) (seconds, peakMiB float64) {
	cmd, began := exec.CommandContext(b.Context(), "cairn", args...), time.Now()
	testutil.Must(b, cmd.Start())
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		_, rest, alive := strings.Cut(string(status), "VmHWM:")
		if !alive {
			break
		}
		_, _ = fmt.Sscan(rest, &peakMiB)
		peakMiB /= 1024
		time.Sleep(2 * time.Millisecond)
	}
	testutil.Must(b, cmd.Wait())
	return time.Since(began).Seconds(), peakMiB
}
