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

// A Tree is some commands and all the processes that they start. None of them outlives
// this process, however it dies: a separate guard process then kills them.
//
// Members are known by their process group. On Linux, a member that leaves its group
// is still known by a mark in its environment. A Tree is not safe for
// concurrent use.
type Tree struct {
	members members
	guard   *exec.Cmd
	toGuard io.WriteCloser
}

// members is what it takes to find a tree. The guard is sent each new value.
type members struct {
	Mark   string // an entry of the environment
	Groups []int
	// TempDir is removed with the tree.
	TempDir string
}

// NewTree starts the guard: a command that must call [Guard] with its standard input.
func NewTree(guardCommand []string) (*Tree, error) {
	guard := exec.Command(guardCommand[0], guardCommand[1:]...)
	// In a group of its own, the guard survives a kill of this process's group.
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	toGuard, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the guard process: %w", err)
	}
	// Each tree has a variable of its own name, so that nested trees keep both marks.
	t := &Tree{members{Mark: "CAIRN_FAMILY_" + rand.Text() + "=1"}, guard, toGuard}
	t.tellGuard()
	return t, nil
}

// Guard is the body of a tree's guard. It kills the tree when its input
// ends, which the kernel sees to when the process at the other end dies.
func Guard(input io.Reader) {
	// Schedulers send these to every process of a job.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	var last members
	for updates := json.NewDecoder(input); ; {
		if updates.Decode(&last) != nil {
			last.signalAll(syscall.SIGKILL)
			_ = os.RemoveAll(last.TempDir)
			return
		}
	}
}

func (t *Tree) tellGuard() {
	_ = json.NewEncoder(t.toGuard).Encode(t.members) // A job can go on without its guard.
}

// TempDir returns a folder that only this user can enter, and that does not outlive the tree.
func (t *Tree) TempDir() (_ string, err error) {
	if t.members.TempDir == "" {
		t.members.TempDir, err = os.MkdirTemp("", "cairn")
		t.tellGuard()
	}
	return t.members.TempDir, err
}

// Start starts cmd as a member.
func (t *Tree) Start(cmd *exec.Cmd) (*Process, error) {
	cmd.Env = append(cmd.Environ(), t.members.Mark)
	p, err := Start(cmd)
	if err == nil {
		t.members.Groups = append(t.members.Groups, p.pid)
		t.tellGuard()
	}
	return p, err
}

// DropEnded drops the groups that have no process left. Call it now and then, before
// the system gives their numbers to others.
func (t *Tree) DropEnded() {
	n := len(t.members.Groups)
	t.members.Groups = slices.DeleteFunc(t.members.Groups, func(group int) bool {
		return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH)
	})
	if len(t.members.Groups) < n {
		t.tellGuard()
	}
}

// Empty reports whether none of the commands' groups has a process left.
func (t *Tree) Empty() bool {
	t.DropEnded()
	return len(t.members.Groups) == 0
}

// Signal sends sig to the commands' groups. A launcher that gives its workers
// groups of their own is left to pass it on.
func (t *Tree) Signal(sig os.Signal) {
	if number, ok := sig.(syscall.Signal); ok {
		t.members.signalGroups(number)
	}
}

// SignalAll sends sig to every member, once.
func (t *Tree) SignalAll(sig syscall.Signal) { t.members.signalAll(sig) }

// Kill kills every member. The tree can then start new commands.
func (t *Tree) Kill() {
	t.members.signalAll(syscall.SIGKILL)
	t.members.Groups = nil
	t.tellGuard()
}

// Close has the guard kill whatever is left, and waits for it to end.
func (t *Tree) Close() error { return errors.Join(t.toGuard.Close(), t.guard.Wait()) }

func (m members) signalGroups(sig syscall.Signal) {
	for _, group := range m.Groups {
		_ = syscall.Kill(-group, sig)
	}
}

func (m members) signalAll(sig syscall.Signal) {
	m.signalGroups(sig)
	// A process outside the groups may fork between being found and being killed.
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
