package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/format/rundir"
)

// Run records a command, the current folder and the policy in the run at dir,
// and supervises the command. It returns nil when the command succeeds, and an error
// that wraps cairn.ErrPreempted if it was preempted and has saved.
func Run(ctx context.Context, dir string, args []string, policy rundir.Policy, opts Options) error {
	s, err := newSupervisor(dir, opts)
	if err != nil {
		return err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	s.command, s.policy = rundir.Command{Args: args, Dir: cwd, Run: s.dir, Policy: &policy}, policy
	for _, text := range slices.Concat(args, []string{cwd, s.dir}) {
		if !utf8.ValidString(text) {
			return fmt.Errorf("cannot record %q, which is not UTF-8", text)
		}
	}
	// A mistyped command must not replace the record of a command that works.
	if _, err := exec.LookPath(args[0]); err != nil {
		return err
	}
	if err := rundir.CheckUsable(ctx, s.local); err != nil {
		return err
	}
	lock, err := s.claim(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := rundir.Write(ctx, s.local, rundir.CommandName, s.command); err != nil {
		return err
	}
	return s.supervise(ctx)
}

// ResumeOptions configure [Resume].
type ResumeOptions struct {
	Options
	// Override changes the recorded policy, for this time only.
	Override func(*rundir.Policy)
	// DryRun makes the same checks and prints the command, but changes nothing.
	DryRun bool
	// Force runs the command even if the run is finished.
	Force bool
}

// Resume supervises the command that [Run] recorded in dir.
func Resume(ctx context.Context, dir string, opts ResumeOptions) error {
	s, err := newSupervisor(dir, opts.Options)
	if err != nil {
		return err
	}
	if s.command, err = s.recorded(ctx); err != nil {
		return err
	}
	s.policy = *cmp.Or(s.command.Policy, &DefaultPolicy)
	opts.Override(&s.policy)

	if opts.DryRun {
		if err := s.checkFree(ctx, append(rundir.JobLocks(s.dir), rundir.SupervisorLock)); err != nil {
			return err
		}
	} else {
		lock, err := s.claim(ctx)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	if now := s.snapshot(ctx); now.NothingLeft() && !opts.Force {
		_, err = fmt.Fprintf(s.Stdout, "the run is finished, at step %d; to go further, give `cairn run` a new command, or use --force\n", now.End.Step)
		return err
	}
	if opts.DryRun {
		_, err = fmt.Fprintf(s.Stdout, "in %s, would run: %s\nwith %s\n", quote(s.command.Dir), quote(s.command.Args...), flags(s.policy))
		return err
	}
	s.logf("in %s, running: %s", quote(s.command.Dir), quote(s.command.Args...))
	s.logf("with %s", flags(s.policy))
	return s.supervise(ctx)
}

func (s *supervisor) recorded(ctx context.Context) (rundir.Command, error) {
	var none rundir.Command
	here, err := os.Stat(s.dir)
	if err != nil {
		return none, err
	}
	command, err := rundir.Read[rundir.Command](ctx, s.local, rundir.CommandName)
	if err != nil {
		return none, err
	}
	if command == nil || len(command.Args) == 0 {
		return none, fmt.Errorf("%s has no recorded command: it is not a cairn run, or `cairn run` did not start it", s.dir)
	}
	if err := checkOwner(filepath.Join(s.dir, rundir.CommandName)); err != nil {
		return none, err
	}
	// The command names the old folder, where it would start from nothing.
	if then, err := os.Stat(command.Run); err != nil || !os.SameFile(here, then) {
		return none, fmt.Errorf("the command was recorded for the folder %s, not %s: start it with `cairn run` and the new path", command.Run, s.dir)
	}
	if _, err := os.Stat(command.Dir); err != nil {
		return none, fmt.Errorf("the folder that the command ran in is gone: %w", err)
	}
	return *command, nil
}

// checkOwner keeps one user from running a command that another planted.
func checkOwner(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		return errors.New(path + " belongs to another user: read it, and start the command with `cairn run`")
	}
	return nil
}

// flags returns a policy as it is given on the command line.
func flags(p rundir.Policy) string {
	var b strings.Builder
	if p.Ranks > 0 {
		fmt.Fprintf(&b, "--ranks %d ", p.Ranks)
	}
	if p.HangTimeout > 0 {
		fmt.Fprintf(&b, "--hang-timeout %v ", p.HangTimeout)
	}
	if busy := busyTimeout(p); busy > 0 {
		fmt.Fprintf(&b, "--busy-timeout %v ", busy)
	}
	fmt.Fprintf(&b, "--restarts %d --grace %v", p.Restarts, p.Grace)
	return b.String()
}
