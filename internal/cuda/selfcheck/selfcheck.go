// Package selfcheck tries cairn on a GPU: whether it is right, and how fast.
package selfcheck

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/cuda"
)

// goal is the part of the bare bandwidth to reach, and of the copy time to hide.
const goal = 0.95

// Config describes a check.
type Config struct {
	// Trainer is a command that calls [Trainer] with two further arguments.
	Trainer []string
	// BatchSize is in bytes, and Steps is how many are timed for each figure.
	BatchSize, Steps int
}

// Run reports on out, and ends at the first check that fails. A missed goal is
// reported, and is no failure.
//
// Each check opens the GPU anew, since a GPU in exclusive mode admits only one process.
func Run(ctx context.Context, c Config, out io.Writer) error {
	dir, err := os.MkdirTemp("", "cairn-gpu-check")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	if err := With(cuda.Options{}, func(g *GPU) error {
		_, err := fmt.Fprintf(out, "%s, batches of %s\n\n", g, humanize.IBytes(uint64(c.BatchSize)))
		return err
	}); err != nil {
		return err
	}
	for _, check := range c.checks(ctx, dir) {
		fmt.Fprintf(out, "%-36s", check.name)
		if err := check.run(); err != nil {
			fmt.Fprintln(out, "FAILED")
			return fmt.Errorf("%s: %w", check.name, err)
		}
		fmt.Fprintln(out, "ok")
	}
	return With(cuda.Options{}, func(g *GPU) error { return c.measure(ctx, g, out) })
}

type check struct {
	name string
	run  func() error
}

func (c Config) checks(ctx context.Context, dir string) (checks []check) {
	onGPU := func(name string, f func(*GPU) error) {
		checks = append(checks, check{name, func() error { return With(cuda.Options{}, f) }})
	}
	copies := func(opts device.PrefetchOptions) func(*GPU) error {
		return func(g *GPU) error { return Data(c.BatchSize/4).CheckCopies(ctx, g, opts, 8) }
	}
	onGPU("copied bytes", copies(device.PrefetchOptions{}))
	onGPU("copied bytes, kept on the host", copies(device.PrefetchOptions{KeepOnHost: true}))
	for _, mode := range modeNames() {
		onGPU("checkpoints, "+mode, func(g *GPU) error {
			return CheckCheckpoints(ctx, g, filepath.Join(dir, mode), SaveModes[mode])
		})
	}
	return append(checks, check{"SIGKILL and resume", func() error { return c.checkKills(ctx, filepath.Join(dir, "killed")) }})
}

func modeNames() []string { return slices.Sorted(maps.Keys(SaveModes)) }

func (c Config) measure(ctx context.Context, g *GPU, out io.Writer) error {
	watch := Stopwatch{g, c.BatchSize, c.Steps}
	copies, err := watch.Copies(ctx)
	if err != nil {
		return fmt.Errorf("timing copies: %w", err)
	}
	rate := func(d time.Duration) float64 { return float64(c.BatchSize) / (1 << 30) / d.Seconds() }
	fmt.Fprintf(out, "\nbare pinned copy     %9.3f GiB/s\n", rate(copies.Bare))
	fmt.Fprintf(out, "prefetched           %9.3f GiB/s  %s\n", rate(copies.Prefetched),
		verdict(rate(copies.Prefetched)/rate(copies.Bare), "of the bare bandwidth"))

	// All of a copy can hide only behind a kernel that is longer.
	steps, err := watch.Overlap(ctx, copies.Bare*3/2)
	if err != nil {
		return fmt.Errorf("timing steps: %w", err)
	}
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	fmt.Fprintf(out, "step with no copy    %9.3f ms\n", ms(steps.Compute))
	fmt.Fprintf(out, "step without overlap %9.3f ms\n", ms(steps.Serial))
	fmt.Fprintf(out, "step with overlap    %9.3f ms     %s\n", ms(steps.Overlapped), verdict(steps.Hidden(), "of the copy time hidden"))
	return nil
}

func verdict(part float64, of string) string {
	outcome := "MISSED"
	if part >= goal {
		outcome = "met"
	}
	return fmt.Sprintf("%.1f%% %s; the goal of %.0f%% is %s", 100*part, of, 100*goal, outcome)
}
