package simdisk

import (
	"fmt"
	"sync"
	"syscall"
)

// A Moment is a copy of a disk from just before an operation, with a note of
// what had been acknowledged by then.
type Moment[T any] struct {
	Disk   *Disk
	Before Op
	Note   T
}

// Moments runs work on d and returns every state that the disk passed through,
// the last included. note is called before each copy is taken.
func Moments[T any](d *Disk, note func() T, work func()) []Moment[T] {
	var mu sync.Mutex
	var moments []Moment[T]
	capture := func(op Op) {
		mu.Lock()
		defer mu.Unlock()
		n := note()
		moments = append(moments, Moment[T]{d.Clone(), op, n})
	}
	d.Intercept(func(op Op) error {
		if op.Mutates() {
			capture(op)
		}
		return nil
	})
	work()
	d.Intercept(nil)
	capture(Op{Name: "the end"})
	return moments
}

// A Fault fails a disk at one operation.
type Fault struct {
	errno   syscall.Errno
	lasting bool // later changes fail too
	at      int

	mu   sync.Mutex
	seen int
	hit  Op
}

// Faults calls try with a passing EIO, a lasting EIO and a lasting ENOSPC at
// the first operation, then at the second, and so on until try no longer gets
// that far. try must pass the fault's Intercept to a disk. Faults returns how
// many were injected.
func Faults(try func(*Fault)) (injected int) {
	for _, kind := range []struct {
		errno   syscall.Errno
		lasting bool
	}{{syscall.EIO, false}, {syscall.EIO, true}, {syscall.ENOSPC, true}} {
		for at := 1; ; at += Stride {
			f := &Fault{errno: kind.errno, lasting: kind.lasting, at: at}
			try(f)
			if !f.Hit() {
				break
			}
			injected++
		}
	}
	return injected
}

// Intercept is for Disk.Intercept.
func (f *Fault) Intercept(op Op) error {
	if f.errno == syscall.ENOSPC && (!op.Mutates() || op.Name == "remove") {
		return nil // A full disk can still be read and emptied.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen++
	if f.seen == f.at {
		f.hit = op
		return f.errno
	}
	if f.seen > f.at && f.lasting && op.Mutates() {
		return f.errno
	}
	return nil
}

// Err is the error that the fault injects.
func (f *Fault) Err() error { return f.errno }

// Hit reports whether the fault has happened.
func (f *Fault) Hit() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen >= f.at
}

func (f *Fault) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return fmt.Sprintf("%q (lasting: %t) at operation %d, %v", f.errno, f.lasting, f.at, f.hit)
}
