package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/cli/supervise"
	"github.com/cairn/cairn/internal/format/rundir"
)

// policyFlags are the flags that run and resume share.
type policyFlags struct {
	rundir.Policy
	changed func(flag string) bool
}

func withPolicy(cmd *cobra.Command, defaults rundir.Policy) *policyFlags {
	flags := cmd.Flags()
	p := &policyFlags{changed: flags.Changed}
	flags.IntVar(&p.Ranks, "ranks", defaults.Ranks, "start `N` local ranks, and restart them together")
	flags.IntVar(&p.Restarts, "restarts", defaults.Restarts, "give up after `N` restarts in a row without progress")
	flags.DurationVar(&p.HangTimeout, "hang-timeout", defaults.HangTimeout, "restart a job that shows no sign of life for the time `D`; 0 for never")
	flags.DurationVar(&p.BusyTimeout, "busy-timeout", defaults.BusyTimeout, "the same time `D` for start-up and saves; 0 for the longer of 30m and a --hang-timeout")
	flags.DurationVar(&p.Grace, "grace", defaults.Grace, "kill a job that has not ended the time `D` after a signal; 0 for never")
	return p
}

func (p *policyFlags) check() error {
	errs := []error{
		atLeast("restarts", p.Restarts, 0),
		notNegative("hang-timeout", p.HangTimeout), notNegative("busy-timeout", p.BusyTimeout), notNegative("grace", p.Grace),
	}
	if p.changed("ranks") {
		errs = append(errs, atLeast("ranks", p.Ranks, 1))
	}
	return errors.Join(errs...)
}

func notNegative(flag string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("--%s is %v: it cannot be negative", flag, d)
	}
	return nil
}

// override puts the flags that were given into a recorded policy.
func (p *policyFlags) override(recorded *rundir.Policy) {
	setIf(p.changed("ranks"), &recorded.Ranks, p.Ranks)
	setIf(p.changed("restarts"), &recorded.Restarts, p.Restarts)
	setIf(p.changed("hang-timeout"), &recorded.HangTimeout, p.HangTimeout)
	setIf(p.changed("busy-timeout"), &recorded.BusyTimeout, p.BusyTimeout)
	setIf(p.changed("grace"), &recorded.Grace, p.Grace)
}

func setIf[T any](given bool, field *T, value T) {
	if given {
		*field = value
	}
}

func supervisorOptions(cmd *cobra.Command) (supervise.Options, error) {
	self, err := os.Executable()
	return supervise.Options{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Guard: []string{self, "guard"}}, err
}

func guardCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "guard",
		Short:  "Kill a job whose supervisor has died; run and resume start this",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { subprocess.Guard(cmd.InOrStdin()) },
	}
}

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run --dir RUN [flags] -- COMMAND...",
		Short: "Run a command, record it, and restart it when it crashes or hangs",
		Long: `Record COMMAND, the current folder and these flags in RUN, run it, and restart it
when it crashes or hangs. COMMAND must open the same RUN itself. Its output is
passed through, and kept in RUN/launches.

SIGTERM, SIGINT and SIGUSR1 are passed on. A job that then saves is not restarted,
and the exit code is 75.`,
		Example: `  cairn run --dir runs/lm -- ./train --out runs/lm
  cairn run --dir runs/lm --ranks 8 --hang-timeout 5m --grace 25s -- ./train --out runs/lm`,
	}
	policy := withPolicy(cmd, supervise.DefaultPolicy)
	dir := cmd.Flags().String("dir", "", "the folder of the `RUN`")
	cmd.Flags().SetInterspersed(false)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give the command to run after --")
		}
		return errors.Join(given("dir", *dir), policy.check())
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		opts, err := supervisorOptions(cmd)
		if err != nil {
			return err
		}
		return supervise.Run(cmd.Context(), *dir, args, policy.Policy, opts)
	})
	return cmd
}

func resumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume RUN",
		Short: "Run the recorded command again",
		Long: `Run the command that 'cairn run' recorded in RUN, in the same folder as then and
with the present environment, and supervise it in the same way. A flag overrides
the recorded one for this time only.`,
		Example: `  cairn resume runs/lm
  cairn resume runs/lm --dry-run
  cairn resume runs/lm --ranks 4`,
		Args: cobra.ExactArgs(1),
	}
	policy := withPolicy(cmd, rundir.Policy{})
	opts := supervise.ResumeOptions{Override: policy.override}
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "print what would run, and change nothing")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "run the command even if the run is finished")
	cmd.PreRunE = func(*cobra.Command, []string) error { return policy.check() }
	cmd.RunE = work(func(cmd *cobra.Command, args []string) (err error) {
		if opts.Options, err = supervisorOptions(cmd); err != nil {
			return err
		}
		return supervise.Resume(cmd.Context(), args[0], opts)
	})
	return cmd
}
