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
	flags.DurationVar(&p.HangTimeout, "hang-timeout", defaults.HangTimeout, "restart a job that has no heartbeat for this `DURATION`; 0 for never")
	flags.DurationVar(&p.BusyTimeout, "busy-timeout", defaults.BusyTimeout, "the `DURATION` allowed in start-up and saves; 0 for 30m, or --hang-timeout if longer")
	flags.DurationVar(&p.Grace, "grace", defaults.Grace, "kill a job that is still running this `DURATION` after a signal; 0 for never")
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
		Long: `Record COMMAND, the current folder and these flags in RUN, run COMMAND, and
restart it when it crashes or hangs. COMMAND must open the same RUN itself. It
gets no standard input. Its output is passed through, and kept in RUN/launches
as one log for each start. With --ranks, each copy gets RANK, WORLD_SIZE,
LOCAL_RANK and LOCAL_WORLD_SIZE, and when one copy fails all are restarted.

The pause before a restart is 100ms, and doubles up to 30s while there is no
progress: a step or a checkpoint beyond any so far.

A job hangs when no rank has a heartbeat for --hang-timeout. A heartbeat is a
step, a batch of an evaluation, the start or end of a save, or a call of
Run.Heartbeat. Before the first step, in a save and after the last step,
--busy-timeout applies instead. With neither flag, no hang is noticed. A hung
job gets SIGQUIT, on which a Go program prints its goroutines, and is killed
within 5s.

SIGTERM, SIGINT and SIGUSR1 are passed on, and SIGHUP as SIGTERM. After a signal
the job is not restarted, and has the time of --grace to save. Whatever it has
started is killed when it ends, or when cairn is killed.

The exit code is 0 if COMMAND succeeds, 75 if it is preempted and saves, and 1
if it is preempted without a save or the restarts are used up.`,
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
		return errors.Join(required("dir", *dir), policy.check())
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
		Long: `Run the command that 'cairn run' recorded in RUN, and supervise it in the same
way. The command runs in the recorded folder, without a shell, and with the
present environment: that is never recorded, since it holds secrets. The flags
default to the recorded ones, and override them for this time only.

A live run is refused. So is a run that has moved, and a command that another
user recorded. If the run is finished, resume says so and runs nothing; use
--force if, say, you have raised the budget in a file.

The exit codes are those of 'cairn run'.`,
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
