package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/cli/supervise"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// policyFlags are the flags that run and resume share.
type policyFlags struct {
	rundir.Policy
	place   supervise.Place
	logSize string
	changed func(flag string) bool
}

func withPolicy(cmd *cobra.Command, defaults rundir.Policy) *policyFlags {
	flags := cmd.Flags()
	p := &policyFlags{changed: flags.Changed}
	flags.IntVar(&p.Ranks, "ranks", defaults.Ranks, "start `N` ranks on each machine, and restart them together")
	flags.IntVar(&p.place.Nodes, "nodes", 0, "act together with the supervisors on `N` machines in all (default: the scheduler's number, or 1)")
	flags.IntVar(&p.place.Node, "node-rank", 0, "the number `I` of this machine, from 0 (default: the scheduler's)")
	flags.DurationVar(&p.NodeTimeout, "node-timeout", defaults.NodeTimeout, "wait this `DURATION` for a machine that is missing")
	flags.StringVar(&p.MeetAt, "meet-at", "", "the folder or `URL` through which supervisors talk, if they do not share RUN")
	flags.StringVar(&p.logSize, "log-size", sizeText(defaults.LogBytes), "keep at most this `SIZE` of logs for each machine")
	flags.IntVar(&p.Restarts, "restarts", defaults.Restarts, "give up after `N` restarts in a row without progress")
	flags.DurationVar(&p.HangTimeout, "hang-timeout", defaults.HangTimeout, "restart a job that has no heartbeat for this `DURATION`; 0 for never (default: by its own step times)")
	flags.DurationVar(&p.BusyTimeout, "busy-timeout", defaults.BusyTimeout, "the `DURATION` allowed in start-up and saves; 0 for 30m, or --hang-timeout if longer")
	flags.DurationVar(&p.Grace, "grace", defaults.Grace, "kill a job that is still running this `DURATION` after a signal; 0 for never")
	return p
}

// parse checks the flags, and converts those whose option has another form.
func (p *policyFlags) parse() error {
	errs := []error{
		atLeast("restarts", p.Restarts, 0),
		notNegative("hang-timeout", p.HangTimeout), notNegative("busy-timeout", p.BusyTimeout), notNegative("grace", p.Grace),
	}
	if p.changed("ranks") {
		errs = append(errs, atLeast("ranks", p.Ranks, 1))
	}
	if p.changed("nodes") {
		errs = append(errs, atLeast("nodes", p.place.Nodes, 1))
	} else {
		p.place.Nodes = supervise.Unset
	}
	errs = append(errs, atLeast("node-rank", p.place.Node, 0))
	if !p.changed("node-rank") {
		p.place.Node = supervise.Unset
	}
	if p.changed("node-timeout") && p.NodeTimeout < time.Second {
		errs = append(errs, fmt.Errorf("--node-timeout is %v: it must be at least 1s", p.NodeTimeout))
	}
	if p.logSize != "" || p.changed("log-size") {
		size, err := humanize.ParseBytes(p.logSize)
		if err != nil || size < minLogSize {
			errs = append(errs, fmt.Errorf("--log-size is %q: it must be a size of at least %s, such as 1GiB", p.logSize, sizeText(minLogSize)))
		}
		p.LogBytes = int64(min(size, math.MaxInt64/2))
	}
	switch {
	case p.MeetAt == "":
	case storage.IsURL(p.MeetAt):
		if _, err := storage.Open(context.Background(), p.MeetAt); err != nil {
			errs = append(errs, fmt.Errorf("--meet-at must be a folder or a store's URL: %w", err))
		}
	default:
		folder, err := filepath.Abs(p.MeetAt) // A resume may start in another folder.
		p.MeetAt, errs = folder, append(errs, err)
	}
	p.IgnoreHangs = p.changed("hang-timeout") && p.HangTimeout == 0
	return errors.Join(errs...)
}

const minLogSize = 64 << 10

func sizeText(size int64) string {
	if size == 0 {
		return ""
	}
	return strings.ReplaceAll(humanize.IBytes(uint64(size)), " ", "")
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
	setIf(p.changed("node-timeout"), &recorded.NodeTimeout, p.NodeTimeout)
	setIf(p.changed("meet-at"), &recorded.MeetAt, p.MeetAt)
	setIf(p.changed("log-size"), &recorded.LogBytes, p.LogBytes)
	setIf(p.changed("hang-timeout"), &recorded.IgnoreHangs, p.IgnoreHangs)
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

func (p *policyFlags) options(cmd *cobra.Command) (supervise.Options, error) {
	guard, err := guardCommandLine()
	return supervise.Options{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Guard: guard, Place: p.place}, err
}

func guardCommandLine() ([]string, error) {
	self, err := os.Executable()
	return []string{self, "guard"}, err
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
as one log for each start; the oldest logs go once --log-size is reached.

With --ranks or --nodes, each copy of COMMAND gets RANK, WORLD_SIZE, LOCAL_RANK,
LOCAL_WORLD_SIZE, NODE_RANK, MASTER_ADDR and MASTER_PORT, and when one copy fails
all are restarted in place. For several machines, start one 'cairn run' on each.
Slurm and MPI launchers supply --nodes and --node-rank, and Kubernetes the
second. A machine that is silent for 20s is lost: the others end their ranks, and
wait --node-timeout for a 'cairn run' with the same --node-rank.

The pause before a restart is 100ms, and doubles up to 30s while there is no
progress: a step or a checkpoint beyond any so far. A command that does not fit
its run, by its state, data or options, is not restarted.

A job hangs when no rank has a heartbeat for --hang-timeout. A heartbeat is a
batch, a step, the start or end of a save, or a call of Run.Heartbeat. Before
the first step, in a save and after the last step, --busy-timeout applies
instead. Without these flags, a job that has made a step may be silent for five
times its longest pause so far: at least 2m, or 30m in start-up and saves, and
for ever after its last step. Each hang makes those limits four times as long,
until the job gets further. A hung job gets SIGQUIT, on which a Go program
prints its goroutines, and is killed within 5s. Its stacks are kept beside the
log.

SIGTERM, SIGINT and SIGUSR1 are passed on, and SIGHUP as SIGTERM. After a signal
the job is not restarted, and has the time of --grace to save. Whatever it has
started is killed when it ends, or when cairn is killed.

The exit code is 0 if COMMAND succeeds, 75 if it is preempted and saves, and 1
if it is preempted without a save, is refused, or the restarts or the time for a
missing machine are used up. In a Kubernetes Job, a signal without a save gives
143, so that the pod is replaced.`,
		Example: `  cairn run --dir runs/lm -- ./train --out runs/lm
  cairn run --dir runs/lm --ranks 8 --hang-timeout 5m --grace 25s -- ./train --out runs/lm
  srun --nodes 4 --ntasks-per-node 1 cairn run --dir runs/lm --ranks 8 -- ./train --out runs/lm
  cairn run --dir runs/lm --nodes 4 --node-rank 2 --ranks 8 -- ./train --out runs/lm`,
	}
	policy := withPolicy(cmd, supervise.DefaultPolicy)
	dir := cmd.Flags().String("dir", "", "the folder of the `RUN`")
	cmd.Flags().SetInterspersed(false)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give the command to run after --")
		}
		return errors.Join(required("dir", *dir), policy.parse())
	}
	cmd.RunE = work(func(cmd *cobra.Command, args []string) error {
		opts, err := policy.options(cmd)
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
	cmd.PreRunE = func(*cobra.Command, []string) error { return policy.parse() }
	cmd.RunE = work(func(cmd *cobra.Command, args []string) (err error) {
		if opts.Options, err = policy.options(cmd); err != nil {
			return err
		}
		return supervise.Resume(cmd.Context(), args[0], opts)
	})
	return cmd
}
