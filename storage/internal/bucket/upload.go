package bucket

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/storage/internal/remote"
)

// The limits on an upload, which are those of S3.
const (
	MaxPartSize = 5 << 30
	MaxParts    = 10_000
)

// abortTime bounds the clean-up after an upload, which may be holding up
// a process that was told to stop. What it leaves is for Sweep.
const abortTime = 5 * time.Second

// ErrStartAgain is the failure of an upload whose parts a concurrent request has spoilt. The
// back end no longer has their bytes. It counts as a fault that may pass, so the caller writes again.
var ErrStartAgain = &remote.Error{Text: guard.ErrStartAgain.Error(), Kind: guard.ErrStartAgain}

// An Upload is a file that is sent in parts.
type Upload interface {
	// SendPart is one request, like the methods of a [Service]. Parts count from 1, and are sent concurrently.
	SendPart(ctx context.Context, number int, data []byte) error
	// Finish joins the parts, and ends with [Backend.Publish].
	Finish(ctx context.Context, parts int) error
	// Clean removes what is left of the parts, with or without a Finish that succeeded.
	Clean(ctx context.Context, finished bool) error
}

// A sender sends the parts of an upload in the background. One goroutine adds them, and closes it.
type sender struct {
	upload   Upload
	pool     *partPool
	ctx      context.Context // ends with the first failed part
	fail     context.CancelCauseFunc
	sending  sync.WaitGroup
	parts    int
	finished bool
}

func (b *Backend) newSender(ctx context.Context, u Upload) *sender {
	s := &sender{upload: u, pool: b.parts}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	return s
}

// Assemble finishes an upload whose parts the service copies, by one call of copyPart each.
func (b *Backend) Assemble(ctx context.Context, u Upload, parts int, copyPart func(ctx context.Context, number int) error) error {
	s := b.newSender(ctx, u)
	defer s.close(ctx)
	for range parts {
		// A copy takes no memory here, but waits its turn like any other part.
		if err := s.add(b.parts.size, copyPart); err != nil {
			return err
		}
	}
	return s.finish(ctx)
}

// add waits until there is room for size bytes, and sends the next part in the
// background. Its error may be that of an earlier part.
func (s *sender) add(size int64, send func(ctx context.Context, number int) error) error {
	if s.parts == MaxParts {
		return fmt.Errorf("the file needs more than %d parts: make it smaller, or the parts larger", MaxParts)
	}
	done, err := s.pool.admit(s.ctx, size)
	if err != nil {
		return s.err()
	}
	s.parts++
	number := s.parts
	s.sending.Go(func() {
		defer done()
		if err := send(s.ctx, number); err != nil {
			s.fail(partError{number, err})
		}
	})
	return nil
}

type partError struct {
	number int
	err    error
}

func (e partError) Error() string { return fmt.Sprintf("part %d: %v", e.number, e.err) }
func (e partError) Unwrap() error { return e.err }

// err returns the first failure of a part, or else the context's error. It does not return a cause that
// the caller gave, which could be mistaken for an error about this file.
func (s *sender) err() error {
	if failure, ok := errors.AsType[partError](context.Cause(s.ctx)); ok {
		return failure
	}
	return s.ctx.Err()
}

func (s *sender) finish(ctx context.Context) error {
	s.sending.Wait()
	if err := s.err(); err != nil {
		return err
	}
	err := s.upload.Finish(ctx, s.parts)
	s.finished = err == nil
	return err
}

// close stops the parts and cleans up.
func (s *sender) close(ctx context.Context) {
	s.fail(nil)
	s.sending.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTime)
	defer cancel()
	_ = s.upload.Clean(ctx, s.finished) // The write's own result says more.
}
