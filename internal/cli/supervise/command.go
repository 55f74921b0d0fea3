package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/settings"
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
	if s.Place, err = s.Place.resolve(0, os.Getenv); err != nil {
		return err
	}
	if !s.alone() {
		policy.Nodes = s.Place.Nodes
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
	if err := s.claim(ctx); err != nil {
		return err
	}
	defer s.lock.Close()
	if err := rundir.Write(ctx, s.local, rundir.NodeCommandName(s.Place.Node), s.command.Without(settings.LooksSecret)); err != nil {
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
	if err := s.readCommand(ctx); err != nil {
		return err
	}
	opts.Override(&s.policy)

	if opts.DryRun {
		if err := s.checkFree(ctx); err != nil {
			return err
		}
	} else {
		if err := s.claim(ctx); err != nil {
			return err
		}
		defer s.lock.Close()
	}
	if now := s.snapshot(ctx); now.NothingLeft() && !opts.Force {
		_, err = fmt.Fprintf(s.Stdout, "the run is finished, at step %d; to go further, give `cairn run` a new command, or use --force\n", now.End.Step)
		return err
	}
	if opts.DryRun {
		_, err = fmt.Fprintf(s.Stdout, "in %s, would run: %s\nwith %s\n", quote(s.command.Dir), quote(s.command.Args...), s.flags())
		return err
	}
	s.logf("in %s, running: %s", quote(s.command.Dir), quote(s.command.Args...))
	s.logf("with %s", s.flags())
	return s.supervise(ctx)
}

// readCommand finds the supervisor's place, and the command and the policy that it has there.
func (s *supervisor) readCommand(ctx context.Context) error {
	first, err := rundir.Read[rundir.Command](ctx, s.local, rundir.CommandName)
	if err != nil {
		return err
	}
	var nodes int // Node 0 has recorded them, unless its folder is another.
	if first != nil && first.Policy != nil {
		nodes = first.Policy.Nodes
	}
	if s.Place, err = s.Place.resolve(nodes, os.Getenv); err != nil {
		return err
	}
	name := rundir.NodeCommandName(s.Place.Node)
	if first != nil && s.Place.Node >= nodes {
		name = rundir.CommandName // The node is new.
	}
	if s.command, err = s.recorded(ctx, name); err != nil {
		return err
	}
	s.policy = *cmp.Or(s.command.Policy, &DefaultPolicy)
	// Format 1 has neither.
	s.policy.NodeTimeout = cmp.Or(s.policy.NodeTimeout, DefaultPolicy.NodeTimeout)
	s.policy.LogBytes = cmp.Or(s.policy.LogBytes, DefaultPolicy.LogBytes)
	return nil
}

func (s *supervisor) recorded(ctx context.Context, name string) (rundir.Command, error) {
	var none rundir.Command
	here, err := os.Stat(s.dir)
	if err != nil {
		return none, err
	}
	command, err := rundir.Read[rundir.Command](ctx, s.local, name)
	if err != nil {
		return none, err
	}
	if command == nil || len(command.Args) == 0 {
		return none, fmt.Errorf("%s has no recorded command: it is not a cairn run, or `cairn run` did not start it", s.dir)
	}
	if err := checkOwner(s.path(name)); err != nil {
		return none, err
	}
	if command.Concealed {
		return none, fmt.Errorf("the command was recorded without its credentials: start it with `cairn run`, or have it take them from the environment: %s", quote(command.Args...))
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

// flags returns the place and the policy as they are given on the command line.
func (s *supervisor) flags() string {
	var b strings.Builder
	p := s.policy
	if !s.alone() {
		fmt.Fprintf(&b, "--nodes %d --node-rank %d --node-timeout %v ", s.Place.Nodes, s.Place.Node, p.NodeTimeout)
	}
	if p.MeetAt != "" {
		fmt.Fprintf(&b, "--meet-at %s ", quote(p.MeetAt))
	}
	if p.LogBytes != DefaultPolicy.LogBytes {
		fmt.Fprintf(&b, "--log-size %d ", p.LogBytes)
	}
	if p.Ranks > 0 {
		fmt.Fprintf(&b, "--ranks %d ", p.Ranks)
	}
	if p.HangTimeout > 0 || p.IgnoreHangs {
		fmt.Fprintf(&b, "--hang-timeout %v ", p.HangTimeout)
	}
	if busy := busyTimeout(p); busy > 0 {
		fmt.Fprintf(&b, "--busy-timeout %v ", busy)
	}
	fmt.Fprintf(&b, "--restarts %d --grace %v", p.Restarts, p.Grace)
	return b.String()
}
