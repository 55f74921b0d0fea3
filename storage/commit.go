package storage

import (
	"context"
	"io"
)

// A staged file is a temporary file beside its destination.
type staged interface {
	io.Writer
	// replace syncs the file and moves it to its destination.
	replace() error
	// create is like replace, but fails with fs.ErrExist if that is taken.
	create() error
	// discard removes the temporary file, if it is still there.
	discard()
}

// commit is the one write protocol: fill a temporary file, sync it, give it
// its name, and sync the folder that holds the name.
func (f *folder) commit(ctx context.Context, path string, write func(io.Writer) error, publish func(staged) error) error {
	tmp, err := f.stage(path)
	if err != nil {
		return err
	}
	defer tmp.discard()

	w := &stickyWriter{ctx: ctx, w: tmp}
	if err := write(w); err != nil {
		return err
	}
	if w.err != nil {
		return w.err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := publish(tmp); err != nil {
		return err
	}
	return f.syncName(path)
}

// A stickyWriter remembers its first error, so that a callback which ignores
// one cannot publish a file with a hole in it.
type stickyWriter struct {
	ctx context.Context
	w   io.Writer
	err error
}

func (s *stickyWriter) Write(p []byte) (n int, err error) {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	if s.err == nil {
		n, s.err = s.w.Write(p)
	}
	if s.err == nil && n < len(p) {
		s.err = io.ErrShortWrite
	}
	return n, s.err
}
