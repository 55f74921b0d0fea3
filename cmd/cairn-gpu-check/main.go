// Command cairn-gpu-check tries cairn on a machine's GPU. It checks copied bytes,
// device checkpoints, and kill and resume, and measures how fast batches are
// copied and how much of that time is hidden.
//
// It needs only NVIDIA's driver, and CUDA_VISIBLE_DEVICES picks the GPU. It exits
// with 1 if a check fails, but not for a missed goal of speed.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/cairn/cairn/internal/cuda/selfcheck"
)

// trainer is the command by which the program starts itself, to be killed.
const trainer = "trainer"

func main() {
	mib := flag.Int("mib", 64, "the size of a batch in MiB, from 1 to 1024")
	steps := flag.Int("steps", 1000, "how many steps are timed for each figure")
	flag.Parse()

	var err error
	switch {
	case flag.NArg() == 3 && flag.Arg(0) == trainer:
		err = selfcheck.Trainer(context.Background(), flag.Arg(1), flag.Arg(2), os.Stdout)
	case flag.NArg() > 0:
		misuse("%q is not a flag", flag.Arg(0))
	case *mib < 1 || *mib > 1024:
		misuse("-mib is %d: it must be from 1 to 1024", *mib)
	case *steps < 1:
		misuse("-steps is %d: it must be at least 1", *steps)
	default:
		err = check(*mib<<20, *steps)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cairn-gpu-check:", err)
		os.Exit(1)
	}
}

func check(batchSize, steps int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return selfcheck.Run(ctx, selfcheck.Config{Trainer: []string{self, trainer}, BatchSize: batchSize, Steps: steps}, os.Stdout)
}

func misuse(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "cairn-gpu-check: "+format+"\n", args...)
	flag.Usage()
	os.Exit(2)
}
