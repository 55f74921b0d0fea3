// Package output keeps a rank's file of results, which holds what each finished step has
// written, once. The file is plain. Its size and checksum are in the run's cursors and
// checkpoints.
package output

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/internal/durable"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/nfs"
)

// A File is a rank's file. A nil one, as in a run without an output, is empty.
type File struct {
	// Name is the one that the program has asked for.
	Name string

	mu     sync.Mutex
	disk   afero.Fs
	path   string
	file   afero.File // nil before Open
	buffer *bufio.Writer
	inStep bool
	// written counts the bytes in the buffer too, done those of whole steps.
	written rundir.Extent
	done    rundir.Extent
	synced  int64
	// failure lasts: what a failed sync held may be lost.
	failure error
}

func (f *File) start(disk afero.Fs, path string, file afero.File, e rundir.Extent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.disk, f.path, f.file = disk, path, file
	f.buffer = bufio.NewWriterSize(io.NewOffsetWriter(file, e.Size), 64<<10)
	f.written, f.done, f.synced = e, e, e.Size
}

func (f *File) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.inStep {
		return 0, errors.New("cairn: the output can be written only within a step")
	}
	n, err := f.buffer.Write(p)
	_, _ = f.written.Write(p[:n])
	if f.fail(err) != nil {
		return n, fmt.Errorf("cairn: %w", f.failure)
	}
	return n, nil
}

func (f *File) fail(err error) error {
	if err != nil && f.failure == nil {
		f.failure = fmt.Errorf("writing %s: %w", f.path, durable.MarkFull(err))
	}
	return f.failure
}

// use calls op under the lock, unless the file is nil, and returns the steps that are done.
func (f *File) use(op func()) (rundir.Extent, error) {
	if f == nil {
		return rundir.Extent{}, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	op()
	return f.done, f.failure
}

// BeginStep allows writes.
func (f *File) BeginStep() { _, _ = f.use(func() { f.inStep = true }) }

// EndStep returns once the operating system has all that the step has written.
func (f *File) EndStep() (rundir.Extent, error) {
	return f.use(func() {
		f.inStep = false
		if f.fail(f.buffer.Flush()) == nil {
			f.done = f.written
		}
	})
}

// Done returns the extent of the steps that are done.
func (f *File) Done() rundir.Extent {
	done, _ := f.use(func() {})
	return done
}

// Sync makes the steps that are done durable.
func (f *File) Sync() (rundir.Extent, error) {
	return f.use(func() {
		if f.synced < f.done.Size && f.failure == nil && f.fail(f.file.Sync()) == nil {
			f.synced = f.done.Size
		}
	})
}

// CheckInPlace fails if the file has been deleted, replaced or cut short under the job.
func (f *File) CheckInPlace() error {
	_, err := f.use(func() {
		if _, ok := f.disk.(*afero.OsFs); !ok {
			return // Only the operating system can tell two files apart.
		}
		own, err := f.file.Stat()
		if f.fail(err) != nil {
			return
		}
		nfs.Revalidate(f.disk, f.path)
		named, err := os.Stat(f.path)
		if f.fail(err) == nil && (!os.SameFile(own, named) || own.Size() < f.done.Size) {
			_ = f.fail(errors.New("another attempt or program has replaced it or cut it short"))
		}
	})
	return err
}

// Close leaves nothing of a step that is unfinished.
func (f *File) Close() (err error) {
	_, _ = f.use(func() {
		f.inStep = false
		if f.file == nil {
			return
		}
		if f.written.Size > f.done.Size {
			_ = f.file.Truncate(f.done.Size) // So does the next attempt.
		}
		err = f.file.Close()
	})
	return err
}
