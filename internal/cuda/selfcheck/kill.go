package selfcheck

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/cairn/cairn/device/cuda"
	"github.com/cairn/cairn/internal/cli/subprocess"
)

// Trainer is the process that checkKills starts and kills. It trains without end in
// dir, with one of the [SaveModes], and prints the number of each step.
func Trainer(ctx context.Context, dir, saveMode string, out io.Writer) error {
	mode, ok := SaveModes[saveMode]
	if !ok {
		return fmt.Errorf("there is no save mode %q", saveMode)
	}
	return With(cuda.Options{}, func(g *GPU) error {
		_, err := Job{Dir: dir, Mode: mode}.Train(ctx, g, func(step int64) error {
			_, err := fmt.Fprintln(out, step)
			return err
		})
		return err
	})
}

// checkKills kills one job twice in each save mode, and then finishes it.
func (c Config) checkKills(ctx context.Context, dir string) error {
	var last int64
	resumed := func(from int64) error {
		// A save begins only when the save before it has been committed.
		if from < last-2*saveEvery || from > last {
			return fmt.Errorf("after a kill in step %d, it resumed after step %d", last, from)
		}
		return nil
	}
	for i, mode := range slices.Repeat(modeNames(), 2) {
		first, killed, err := c.kill(ctx, dir, mode)
		if err == nil {
			err = resumed(first - 1)
		}
		if err != nil {
			return fmt.Errorf("attempt %d, with %s saves: %w", i+1, mode, err)
		}
		last = killed
	}
	return With(cuda.Options{}, func(g *GPU) error {
		from, err := Job{Dir: dir, Steps: last + saveEvery}.Train(ctx, g, neverFail)
		if err != nil {
			return err
		}
		return resumed(from)
	})
}

// kill starts a trainer, sends it SIGKILL at a random moment after its second
// save, and returns the first and the last step that it began.
func (c Config) kill(ctx context.Context, dir, mode string) (first, last int64, err error) {
	steps, stdout, err := os.Pipe()
	if err != nil {
		return 0, 0, err
	}
	defer steps.Close()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.Trainer[0], slices.Concat(c.Trainer[1:], []string{dir, mode})...)
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	trainer, err := subprocess.Start(cmd)
	stdout.Close()
	if err != nil {
		return 0, 0, err
	}

	lifetime, killed := 2*saveEvery+rand.Int64N(saveEvery), false
	for lines := bufio.NewScanner(steps); lines.Scan(); {
		step, err := strconv.ParseInt(lines.Text(), 10, 64)
		if err != nil {
			continue // A driver may print things of its own.
		}
		last = step
		if first == 0 {
			first = step
		}
		if step == first+lifetime {
			time.Sleep(rand.N(2 * time.Millisecond))
			trainer.Signal(syscall.SIGKILL)
			killed = true
		}
	}
	<-trainer.Exited()
	if !killed || cmd.ProcessState.Exited() {
		return 0, 0, fmt.Errorf("the trainer ended with %v: %s", cmd.ProcessState, bytes.TrimSpace(stderr.Bytes()))
	}
	return first, last, nil
}
