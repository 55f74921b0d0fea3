package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/storage"
)

// The tracer follows the main thread only, so a child's work must stay on it.
func init() { runtime.LockOSThread() }

func traced(args []string) error {
	ctx := context.Background()
	b, err := storage.Dir(filepath.Join(args[0], "store"))
	if err != nil {
		return err
	}
	return errors.Join(
		b.Put(ctx, "step/data", text("data")),
		b.(storage.Cloner).Clone(ctx, "step/data", "step/twin"),
		b.Create(ctx, "step/manifest", text("manifest")),
		b.Delete(ctx, "step/manifest"),
		storage.WriteFile(filepath.Join(args[0], "own"), text("own")),
	)
}

// renameio cannot run on the simulated disk, so this test records the system
// calls of the real thing. A lost or misplaced sync shows in the diff.
func TestSystemCallTrace(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	testutil.Must(t, err)

	runtime.LockOSThread() // ptrace answers only to the thread that attached
	defer runtime.UnlockOSThread()
	cmd := testutil.Child(t, "traced", dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); errors.Is(err, syscall.EPERM) {
		t.Skip("ptrace is not permitted here")
	} else {
		testutil.Must(t, err)
	}
	defer func() { _ = cmd.Wait() }() // trace has reaped it; this frees the handle

	var got strings.Builder
	for _, call := range trace(t, cmd.Process.Pid) {
		if strings.Contains(call, dir) {
			got.WriteString(strings.ReplaceAll(call, dir, "") + "\n")
		}
	}
	normal := regexp.MustCompile(`\d{6,}`).ReplaceAllString(got.String(), "NNN")
	testutil.Golden(t, "storage/os.trace", strings.ReplaceAll(normal, " \n", " /\n"))
}

// syscallInfo is the kernel's struct ptrace_syscall_info.
type syscallInfo struct {
	op      uint8
	_       [23]byte
	nr      uint64 // on exit, the result
	args    [6]uint64
	retData uint64
}

// trace lets a stopped child run to its end and returns the calls with which
// it changed or synced files.
func trace(t *testing.T, pid int) (calls []string) {
	var status unix.WaitStatus
	wait := func() {
		for {
			if _, err := unix.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
				testutil.Must(t, err)
				return
			}
		}
	}
	wait()
	testutil.Must(t, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL))
	var entered string
	for signal := 0; ; {
		testutil.Must(t, unix.PtraceSyscall(pid, signal))
		wait()
		if !status.Stopped() {
			testutil.Equal(t, status.ExitStatus(), 0)
			return calls
		}
		if signal = int(status.StopSignal()); signal != int(unix.SIGTRAP|0x80) {
			continue
		}
		signal = 0
		var info syscallInfo
		_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO,
			uintptr(pid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
		if errno != 0 {
			t.Skipf("this kernel cannot describe system calls: %v", errno)
		}
		if info.op == unix.PTRACE_SYSCALL_INFO_ENTRY {
			entered = describe(pid, info)
		} else if entered != "" && int64(info.nr) >= 0 {
			calls = append(calls, entered)
		}
	}
}

func describe(pid int, call syscallInfo) string {
	fd := func() string {
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, call.args[0]))
		return path
	}
	path := func(arg int) string {
		buf := make([]byte, 512)
		n, _ := unix.PtracePeekData(pid, uintptr(call.args[arg]), buf) // It may stop at a page's end.
		name, _, _ := bytes.Cut(buf[:n], []byte{0})
		return string(name)
	}
	switch call.nr {
	case unix.SYS_OPENAT:
		if call.args[2]&unix.O_CREAT != 0 {
			return "create " + path(1)
		}
	case unix.SYS_WRITE:
		return "write " + fd()
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		return "sync " + fd()
	case unix.SYS_MKDIRAT:
		return "mkdir " + path(1)
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return "rename " + path(1) + " " + path(3)
	case unix.SYS_LINKAT:
		return "link " + path(1) + " " + path(3)
	case unix.SYS_UNLINKAT:
		return "unlink " + path(1)
	}
	return ""
}
