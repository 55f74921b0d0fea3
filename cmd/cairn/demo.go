package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/demo"
	"github.com/cairn/cairn/internal/cli/demo/charlm"
)

const dataUsage = "text `FILE` to learn from (default: a built-in text)"

func demoCommand() *cobra.Command {
	var cfg demo.Config
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Kill a real trainer several times, and compare it with an unbroken run",
		Long: `Train a small character-level language model, kill it with SIGKILL at random
moments, and resume it each time with another number of workers. Then train it
once more without a break. The exit code is 1 unless both runs end with the same
weights.`,
		Example: "  cairn demo\n  cairn demo --data book.txt --dir runs/demo",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return errors.Join(atLeast("steps", cfg.Steps, 1), atLeast("kills", cfg.Kills, 0))
		},
		RunE: work(func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			cfg.Trainer = []string{self, "demo", "train"}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return demo.Run(ctx, cfg, cmd.OutOrStdout())
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Data, "data", "", dataUsage)
	flags.StringVar(&cfg.Dir, "dir", "", "keep the killed run in the new folder `RUN`")
	flags.Int64Var(&cfg.Steps, "steps", 1000, "train for `N` steps")
	flags.IntVar(&cfg.Kills, "kills", 5, "kill the trainer `N` times")
	cmd.AddCommand(trainCommand())
	return cmd
}

func trainCommand() *cobra.Command {
	var cfg charlm.Config
	cmd := &cobra.Command{
		Use:   "train --dir RUN",
		Short: "Run the demo's trainer alone",
		Long: `Train the demo's language model on one rank, resuming RUN if it exists. The last
line of the output is a hash of the weights. On SIGTERM or SIGINT the trainer
saves, and the exit code is 75.`,
		Example: "  cairn demo train --dir runs/lm --data book.txt --steps 5000 --save-every 500",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return errors.Join(required("dir", cfg.Dir), atLeast("steps", cfg.Steps, 1), atLeast("save-every", cfg.SaveEvery, 0),
				atLeast("workers", cfg.Workers, 0), atLeast("hidden", cfg.Hidden, 1))
		},
		RunE: work(func(cmd *cobra.Command, _ []string) error {
			cfg.Logger = progressLogger(cmd.ErrOrStderr())
			return charlm.Train(cmd.Context(), cfg, cmd.OutOrStdout())
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Dir, "dir", "", "the folder of the `RUN`")
	flags.StringVar(&cfg.Data, "data", "", dataUsage)
	flags.Int64Var(&cfg.Steps, "steps", 1000, "train up to step `N`")
	flags.Int64Var(&cfg.SaveEvery, "save-every", 100, "save every `N` steps")
	flags.IntVar(&cfg.Workers, "workers", 2, "load data on `N` goroutines")
	flags.IntVar(&cfg.Hidden, "hidden", 64, "the `WIDTH` of the hidden layer")
	flags.Uint64Var(&cfg.Seed, "seed", 42, "the `SEED` of the weights and of the order of the data")
	return cmd
}
