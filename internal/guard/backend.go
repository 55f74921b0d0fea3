package guard

import (
	"context"
	"errors"
	"io"

	"github.com/cairn/cairn/storage"
)

func (s *Store) String() string { return s.inner.String() }

func (s *Store) do(ctx context.Context, verb, name string, op func(context.Context) error) error {
	if err := s.allowed(); err != nil {
		return err
	}
	c := s.begin(ctx, verb, name)
	defer c.close()
	return c.result(op(c.inner))
}

// Put implements storage.Backend.
func (s *Store) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return s.write(ctx, s.inner.Put, name, write)
}

// Create implements storage.Backend.
func (s *Store) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return s.write(ctx, s.inner.Create, name, write)
}

// write holds neither the time nor the errors of its callback against the store.
func (s *Store) write(ctx context.Context, put func(context.Context, string, func(io.Writer) error) error, name string, write func(io.Writer) error) error {
	if err := s.allowed(); err != nil {
		return err
	}
	c := s.begin(ctx, "writing", name)
	defer c.close()
	var callbackFailed bool
	err := put(c.inner, name, func(to io.Writer) error {
		c.leave(false)
		defer c.enter()
		w := &writer{call: c, to: to}
		err := write(w)
		callbackFailed = err != nil && !w.failed
		return err
	})
	if callbackFailed {
		return err
	}
	return c.result(err)
}

type writer struct {
	call   *call
	to     io.Writer
	failed bool
}

func (w *writer) Write(p []byte) (int, error) {
	w.call.enter()
	n, err := w.to.Write(p)
	// A small write only fills a buffer, which shows nothing of the store.
	w.call.leave(n >= 64<<10)
	w.failed = w.failed || err != nil
	return n, err
}

// Open implements storage.Backend.
func (s *Store) Open(ctx context.Context, name string) (storage.File, error) {
	c := s.begin(ctx, reading, name)
	f, err := s.inner.Open(c.inner, name)
	if err := c.result(err); err != nil {
		c.close()
		return nil, err
	}
	return file{f, c}, nil
}

type file struct {
	storage.File
	call *call
}

// Unwrap returns the back end's own file.
func (f file) Unwrap() storage.File { return f.File }

func (f file) ReadAt(p []byte, at int64) (int, error) {
	f.call.enter()
	n, err := f.File.ReadAt(p, at)
	return n, f.call.result(err)
}

func (f file) Close() error {
	defer f.call.close()
	f.call.enter()
	return f.call.result(f.File.Close())
}

// List implements storage.Backend.
func (s *Store) List(ctx context.Context, dir string) (entries []storage.Entry, err error) {
	err = s.do(ctx, listing, dir, func(ctx context.Context) (err error) {
		entries, err = s.inner.List(ctx, dir)
		return err
	})
	return entries, err
}

// Delete implements storage.Backend.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.do(ctx, "deleting", name, func(ctx context.Context) error { return s.inner.Delete(ctx, name) })
}

// DeleteAll implements storage.Backend.
func (s *Store) DeleteAll(ctx context.Context, dir string) error {
	return s.do(ctx, "deleting", dir, func(ctx context.Context) error { return s.inner.DeleteAll(ctx, dir) })
}

// Clone implements storage.Cloner.
func (s *Store) Clone(ctx context.Context, from, to string) error {
	cloner, ok := s.inner.(storage.Cloner)
	if !ok {
		return errors.ErrUnsupported
	}
	return s.do(ctx, "copying to", to, func(ctx context.Context) error { return cloner.Clone(ctx, from, to) })
}

// Sweep implements storage.Sweeper.
func (s *Store) Sweep(ctx context.Context, dir string) error {
	sweeper, ok := s.inner.(storage.Sweeper)
	if !ok {
		return nil
	}
	return s.do(ctx, "sweeping", dir, func(ctx context.Context) error { return sweeper.Sweep(ctx, dir) })
}
