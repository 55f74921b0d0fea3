// Package subprocess starts commands in process groups of their own, and sees to it
// that they do not outlive this process.
package subprocess

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// A Process is a command that has been started.
type Process struct {
	pid    int
	exited chan struct{}
}

// Start starts cmd. On Linux the command is killed if this process dies.
func Start(cmd *exec.Cmd) (*Process, error) {
	cmd.SysProcAttr = attributes()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux ties the child to the thread that started it, not the process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // cmd.ProcessState has the result.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &Process{cmd.Process.Pid, exited}, nil
}

// Exited is closed when the command has ended and its ProcessState is set.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Signal sends sig to whatever is left of the process group.
func (p *Process) Signal(sig os.Signal) {
	if number, ok := sig.(syscall.Signal); ok {
		_ = syscall.Kill(-p.pid, number)
	}
}
