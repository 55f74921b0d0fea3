// Command cairn runs, resumes and inspects training jobs that are safe to kill.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/supervise"
	"github.com/cairn/cairn/internal/format/checkedjson"
)

const (
	exitFailed = 1
	exitUsage  = 2
	// exitPodEnded is what Kubernetes shows for a process that SIGTERM has ended.
	exitPodEnded = 143
)

func main() { os.Exit(execute()) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "cairn",
		Short: "Run, resume and inspect training jobs that are safe to kill",
		Long: `Run, resume and inspect training jobs that are safe to kill.

A run is a job's folder and all its history. An attempt is one start of the
trainer, up to its end or death. Except for run and resume, RUN may also be a
store's URL: s3://bucket/prefix, gs://bucket/prefix or az://container/prefix.

status, ls, dump, verify, report, metrics, serve, diff, export and fork take no
lock and write nothing to the run, so they work on a live run and on a read-only
copy.

Results go to stdout, and progress to stderr. With --json, times are in
RFC 3339, durations in seconds and sizes in bytes, and a key that does not apply
is left out. A later release may add keys and values, but keeps every key, and
every value of a state, status, kind, dtype or format. Other text may change.

Exit codes: 0 done, 1 failed, 2 wrong usage, 75 preempted and saved.`,
		Example: `  cairn demo
  cairn run --dir runs/lm -- ./train --out runs/lm
  cairn status runs/lm`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		demoCommand(), drillCommand(), runCommand(), resumeCommand(), guardCommand(), sidecarCommand(),
		statusCommand(), lsCommand(), dumpCommand(), verifyCommand(), reportCommand(), metricsCommand(), serveCommand(),
		rollbackCommand(), skipCommand(), acceptCommand(),
		pruneCommand(), diffCommand(), exportCommand(), copyCommand(), forkCommand(), planCommand(), dataCommand(), versionCommand(),
	)
	addCompletion(root)
	checkHelpTopics(root)
	return root
}

// checkHelpTopics makes it wrong usage to ask for help with an unknown command.
func checkHelpTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	helpCmd, _, _ := root.Find([]string{"help"})
	helpCmd.Example = "  cairn help data cat"
	helpCmd.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}
}

func execute() int {
	cmd, err := rootCommand().ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "cairn:", printable(strings.TrimPrefix(err.Error(), "cairn: ")))
	if errors.Is(err, cairn.ErrPreempted) {
		return cairn.ExitPreempted
	}
	if errors.Is(err, supervise.ErrPodEnded) {
		return exitPodEnded
	}
	if _, failed := errors.AsType[failure](err); failed {
		return exitFailed
	}
	fmt.Fprintf(os.Stderr, "Usage: %s\nSee '%s --help'.\n", cmd.UseLine(), cmd.CommandPath())
	return exitUsage
}

// help is the body of a command that only groups others.
func help(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// A failure is an error of a command's work. Every other error is wrong usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// work marks the errors of a command's body as failures.
func work(body func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := body(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// workOnRun is work for a command whose argument is a run to read.
func workOnRun(body func(cmd *cobra.Command, run *inspect.Run) error) func(*cobra.Command, []string) error {
	return work(func(cmd *cobra.Command, args []string) error {
		run, err := inspect.OpenRun(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return body(cmd, run)
	})
}

// atLeast checks a flag's number.
func atLeast[N int | int64](flag string, value, least N) error {
	if value < least {
		return fmt.Errorf("--%s is %d: it must be at least %d", flag, value, least)
	}
	return nil
}

// required checks that a flag without a default was given.
func required(flag, value string) error {
	if value == "" {
		return fmt.Errorf("--%s is required", flag)
	}
	return nil
}

type version struct {
	Version string `json:"version"`
	Format  int    `json:"format"`
	Go      string `json:"go"`
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version of cairn and of its stored format",
		Long: `Print the version of cairn and of its stored format.

JSON keys: version, format, and go, the version of Go that built cairn.`,
		Example: "  cairn version --json",
		Args:    cobra.NoArgs,
	}
	out := withOutput(cmd)
	cmd.RunE = work(func(*cobra.Command, []string) error {
		v := version{"(unknown)", checkedjson.Format, runtime.Version()}
		if info, ok := debug.ReadBuildInfo(); ok {
			v.Version = info.Main.Version
		}
		return show(out, v, func(t *table, v version) {
			t.row(fmt.Sprintf("cairn %s, format %d, %s", v.Version, v.Format, v.Go))
		})
	})
	return cmd
}
