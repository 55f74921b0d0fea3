package subprocess

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
)

// A Family is commands and all that they start. None of them outlives this
// process, however it dies: a guard, which is a process too, then kills them.
//
// Members are known by their process group. On Linux, one that leaves its group
// is still known by a mark in its environment. A Family is not safe for
// concurrent use.
type Family struct {
	members members
	guard   *exec.Cmd
	toGuard io.WriteCloser
}

// members is what it takes to find a family. The guard is sent each new value.
type members struct {
	Mark   string // an entry of the environment
	Groups []int
}

// NewFamily starts guard, a command that must call [Guard] with its standard input.
func NewFamily(guard *exec.Cmd) (*Family, error) {
	// Its own group keeps it from sharing the fate of ours.
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	toGuard, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the guard process: %w", err)
	}
	// The name is what differs, so that a family within another has both marks.
	f := &Family{members{Mark: "CAIRN_FAMILY_" + rand.Text() + "=1"}, guard, toGuard}
	f.tellGuard()
	return f, nil
}

// Guard is the body of a family's guard. It kills the family when its input
// ends, which the kernel sees to when the process at the other end dies.
func Guard(input io.Reader) {
	// Schedulers send these to every process of a job.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	var last members
	for news := json.NewDecoder(input); ; {
		if news.Decode(&last) != nil {
			last.signalAll(syscall.SIGKILL)
			return
		}
	}
}

func (f *Family) tellGuard() {
	_ = json.NewEncoder(f.toGuard).Encode(f.members) // A job can go on without its guard.
}

// Start starts cmd as a member.
func (f *Family) Start(cmd *exec.Cmd) (*Process, error) {
	cmd.Env = append(cmd.Environ(), f.members.Mark)
	p, err := Start(cmd)
	if err == nil {
		f.members.Groups = append(f.members.Groups, p.pid)
		f.tellGuard()
	}
	return p, err
}

// Forget drops the groups that have no process left. Call it now and then, before
// the system gives their numbers to others.
func (f *Family) Forget() {
	n := len(f.members.Groups)
	f.members.Groups = slices.DeleteFunc(f.members.Groups, func(group int) bool {
		return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
	})
	if len(f.members.Groups) < n {
		f.tellGuard()
	}
}

// Empty reports whether none of the commands' groups has a process left.
func (f *Family) Empty() bool {
	f.Forget()
	return len(f.members.Groups) == 0
}

// Signal sends sig to the commands' groups. A launcher that gives its workers
// groups of their own is left to pass it on.
func (f *Family) Signal(sig os.Signal) {
	if number, ok := sig.(syscall.Signal); ok {
		f.members.signalGroups(number)
	}
}

// SignalAll sends sig to every member, once.
func (f *Family) SignalAll(sig syscall.Signal) { f.members.signalAll(sig) }

// Kill kills every member. The family can then be given new ones.
func (f *Family) Kill() {
	f.members.signalAll(syscall.SIGKILL)
	f.members.Groups = nil
	f.tellGuard()
}

// Close has the guard kill whatever is left, and waits for it to end.
func (f *Family) Close() error { return errors.Join(f.toGuard.Close(), f.guard.Wait()) }

func (m members) signalGroups(sig syscall.Signal) {
	for _, group := range m.Groups {
		_ = syscall.Kill(-group, sig)
	}
}

func (m members) signalAll(sig syscall.Signal) {
	m.signalGroups(sig)
	// A stray may fork between being found and being killed.
	sent := make(map[int]bool)
	for again := m.Mark != ""; again; {
		again = false
		for _, pid := range marked(m.Mark) {
			if group, err := syscall.Getpgid(pid); err == nil && !sent[pid] && !slices.Contains(m.Groups, group) {
				_ = syscall.Kill(pid, sig)
				sent[pid], again = true, sig == syscall.SIGKILL
			}
		}
	}
}
