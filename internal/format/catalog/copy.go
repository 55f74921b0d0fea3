package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/cairn/cairn/storage"
)

// ErrUnreadable is wrapped by the error of a copy that has failed at its source.
var ErrUnreadable = errors.New("cannot read what is to be copied")

// Unreadable marks an error, which may be nil, with [ErrUnreadable].
func Unreadable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnreadable, err)
}

// CopyFile gives another store one of the checkpoint's files, under the same name and
// byte for byte. A file that fails its checksums does not arrive.
func (c *Checkpoint) CopyFile(ctx context.Context, name string, to storage.Backend) error {
	f, err := c.open(ctx, name)
	if err != nil {
		return Unreadable(err)
	}
	defer f.r.Close()
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	return to.Put(ctx, path.Join(c.dir, name), func(w io.Writer) error {
		for i := range f.Sums {
			if err := f.readBlock(i, f.BlockSize, nil, s); err != nil {
				return Unreadable(err)
			}
			stored := s.raw
			if len(f.Ends) > 0 {
				stored = s.encoded
			}
			if _, err := w.Write(stored); err != nil {
				return err
			}
		}
		return nil
	})
}
