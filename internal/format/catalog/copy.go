package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/guard"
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

// readAhead is how many blocks a copy reads at once.
const readAhead = 4

// CopyFile gives a copy of the checkpoint, from [Checkpoint.In], one of its files
// byte for byte. A file that fails its checksums does not arrive.
func (c *Checkpoint) CopyFile(ctx context.Context, name string, to *Checkpoint) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f, err := c.open(ctx, name)
	if err != nil {
		return Unreadable(err)
	}
	defer f.r.Close()
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel()

	// Block i is read into slot i modulo readAhead, once the block before it there is written.
	var slots [readAhead]struct {
		scratch
		done chan error
	}
	begin := func(i int) {
		slot := &slots[i%readAhead]
		slot.done = make(chan error, 1)
		reading.Go(func() { slot.done <- f.readBlock(i, f.BlockSize, nil, &slot.scratch) })
	}
	for i := range min(len(f.Sums), readAhead) {
		begin(i)
	}
	return to.backend.Put(ctx, path.Join(to.dir, name), func(w io.Writer) error {
		for i := range f.Sums {
			slot := &slots[i%readAhead]
			if err := <-slot.done; err != nil {
				return Unreadable(err)
			}
			stored := slot.raw
			if len(f.Ends) > 0 {
				stored = slot.encoded
			}
			if _, err := w.Write(stored); err != nil {
				return err
			}
			if next := i + readAhead; next < len(f.Sums) {
				begin(next)
			}
		}
		return nil
	})
}

// In returns the same checkpoint as another store has it, or is to have it.
func (c *Checkpoint) In(b storage.Backend) *Checkpoint {
	other := *c
	other.backend = b
	return &other
}

// OfAttempt returns the same checkpoint as if another attempt had saved it.
func (c *Checkpoint) OfAttempt(number int) *Checkpoint {
	other := *c
	other.Format, other.Attempt = 0, number
	other.dir = other.ID().Dir()
	return &other
}

// CopyName is the file that marks a store into which a run is being copied. It is among
// the attempts' records, so a scan sees it without a further request.
const CopyName = AttemptsDir + "/copy.json"

// A Copy is the content of that file.
type Copy struct {
	From string `json:"from"`
	// Held lists the checkpoints that the copy has pinned at its source.
	Held []ID `json:"held,omitempty"`
	// Fork is set if the copy is a fork's.
	Fork bool `json:"fork,omitempty"`
}

func unfinishedCopy(ctx context.Context, b storage.Backend) error {
	c, _ := checkedjson.Read[Copy](ctx, b, CopyName)
	if c.Fork {
		return guard.Refuse(fmt.Errorf("%s is an unfinished fork of %s: unless `cairn fork` is still at work, remove it and fork again", b, c.From))
	}
	return guard.Refuse(fmt.Errorf("%s is an unfinished copy: run `cairn copy %s %[1]s` again; if the original is gone, remove %[1]s/%[3]s to use what has arrived", b, c.From, CopyName))
}
