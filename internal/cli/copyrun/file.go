package copyrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/storage"
)

// chunk is the most that one request reads.
const chunk = 4 << 20

func copyBytes(w io.Writer, r io.ReaderAt, size int64) error {
	// The wrapper keeps a writer from choosing a smaller buffer.
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(r, 0, size), make([]byte, min(size+1, chunk)))
	if err == nil && n < size {
		err = io.ErrUnexpectedEOF
	}
	return err
}

// readFile returns an empty slice for an empty file, and never nil without an error.
func readFile(ctx context.Context, b storage.Backend, name string) ([]byte, error) {
	f, err := b.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, f.Size())
	if _, err := io.ReadFull(io.NewSectionReader(f, 0, f.Size()), data); err != nil {
		return nil, err
	}
	return data, nil
}

// copyFile leaves out a file that is absent. One that a live job replaces meanwhile is read again.
func (c *copier) copyFile(ctx context.Context, from storage.Backend, name string) (err error) {
	for range 3 {
		var f storage.File
		if f, err = from.Open(ctx, name); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if err = errors.Join(c.write(ctx, name, f), f.Close()); err == nil {
			break
		}
	}
	return err
}

// content is the bytes of a file.
type content interface {
	io.ReaderAt
	Size() int64
}

// write stores a file at the destination, and reads it back.
func (c *copier) write(ctx context.Context, name string, data content) error {
	return c.writeWith(ctx, name, func(w io.Writer) error { return copyBytes(w, data, data.Size()) })
}

func (c *copier) writeWith(ctx context.Context, name string, write func(io.Writer) error) error {
	sent, stored := xxh3.New(), xxh3.New()
	if err := c.to.Put(ctx, name, func(w io.Writer) error { return write(io.MultiWriter(w, sent)) }); err != nil {
		return err
	}
	f, err := c.to.Open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := copyBytes(stored, f, f.Size()); err != nil {
		return err
	}
	if stored.Sum64() != sent.Sum64() {
		return fmt.Errorf("%s/%s differs from what was written", c.to, name)
	}
	return nil
}
