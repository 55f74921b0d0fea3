// Package demo kills a trainer again and again, and compares its weights with
// those of a run that was left alone.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/storage"
)

// Config describes a demo.
type Config struct {
	// Trainer is the command of the trainer, without its flags. The last two lines that
	// it prints describe its loss and its weights.
	Trainer []string
	Data    string // empty for the trainer's own text
	Dir     string // of the run that is killed; empty for a temporary one
	Steps   int64
	Kills   int
}

// Run runs the demo and reports on out. It fails if the weights differ.
func Run(ctx context.Context, cfg Config, out io.Writer) error {
	if entries, _ := os.ReadDir(cfg.Dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty: the demo needs a new run", cfg.Dir)
	}
	scratch, err := os.MkdirTemp("", "cairn-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if cfg.Dir == "" {
		cfg.Dir = filepath.Join(scratch, "killed")
	}

	fmt.Fprintf(out, "Training for %d steps, with %d kills:\n", cfg.Steps, cfg.Kills)
	var killed result
	for i, target := range append(killSteps(cfg), never) {
		workers := 1 + i%4
		if killed, err = cfg.train(ctx, cfg.Dir, workers, target); err != nil {
			return err
		}
		fmt.Fprintf(out, "  attempt %d, workers %d: %s\n", i+1, workers, killed.describe(i == 0))
	}
	fmt.Fprintf(out, "  %s\n  %s\nTraining again, unbroken:\n", killed.loss, killed.weights)

	unbroken, err := cfg.train(ctx, filepath.Join(scratch, "unbroken"), 0, never)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "  %s\n  %s\n", unbroken.loss, unbroken.weights)
	if killed.weights == "" || killed.weights != unbroken.weights {
		return errors.New("the weights differ")
	}
	fmt.Fprintln(out, "The weights are equal, bit for bit.")
	return nil
}

const never = -1

// killSteps returns a random step for each kill, each from another stretch of the run.
// The last stretch has none, since the trainer might finish before the kill.
func killSteps(cfg Config) []int64 {
	steps := make([]int64, cfg.Kills)
	stretch := float64(cfg.Steps) / float64(cfg.Kills+1)
	for i := range steps {
		steps[i] = 1 + int64((float64(i)+rand.Float64())*stretch)
	}
	return steps
}

// A result is what became of one attempt.
type result struct {
	from, killedIn int64
	loss, weights  string
}

func (r result) describe(first bool) string {
	start := fmt.Sprintf("resumed after step %d", r.from)
	if first {
		start = "started"
	} else if r.from == 0 {
		start = "started over, with no checkpoint yet"
	}
	if r.killedIn == 0 {
		return start + ", finished"
	}
	return fmt.Sprintf("%s, SIGKILL in step %d", start, r.killedIn)
}

// train runs the trainer, and kills it a moment after it has done a step.
func (cfg Config) train(ctx context.Context, dir string, workers int, killAfter int64) (r result, err error) {
	args := slices.Concat(cfg.Trainer[1:], []string{
		"--dir", dir, "--data", cfg.Data, "--workers", fmt.Sprint(workers),
		"--steps", fmt.Sprint(cfg.Steps), "--save-every", fmt.Sprint(max(cfg.Steps/20, 1)),
	})
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, cfg.Trainer[0], args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	folder, err := storage.Dir(dir)
	if err != nil {
		return r, err
	}
	before := inspect.Latest(ctx, folder)
	r.from = before.ResumeStep()
	proc, err := subprocess.Start(cmd)
	if err != nil {
		return r, err
	}
	killed := killAfter != never && awaitStep(proc, dir, before.Cursors[0], killAfter)
	if killed {
		time.Sleep(rand.N(5 * time.Millisecond))
		proc.Signal(syscall.SIGKILL)
	}
	<-proc.Exited()

	lines := strings.Split(strings.TrimSpace(stdout.String()), "\n")
	switch exit := cmd.ProcessState; {
	case ctx.Err() != nil:
		return r, context.Cause(ctx)
	case exit.Success() && len(lines) >= 2:
		r.loss, r.weights = lines[len(lines)-2], lines[len(lines)-1]
	case killed && !exit.Exited():
		mark, err := journal.ReadCursor(rundir.JournalDir(dir, 0))
		r.killedIn = mark.Step + 1
		return r, err
	default:
		return r, fmt.Errorf("the trainer ended with %v:\n%s", exit, strings.TrimSpace(stderr.String()))
	}
	return r, nil
}

// awaitStep watches the cursor, and reports false if the process ends first.
func awaitStep(proc *subprocess.Process, dir string, stale journal.Mark, step int64) bool {
	for {
		select {
		case <-proc.Exited():
			return false
		case <-time.After(2 * time.Millisecond):
		}
		if mark, err := journal.ReadCursor(rundir.JournalDir(dir, 0)); err == nil && mark != stale && mark.Step >= step {
			return true
		}
	}
}
