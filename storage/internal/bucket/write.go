package bucket

import (
	"context"
	"io"
	"io/fs"
)

// smallFile is the size up to which a file does without a part's buffer.
const smallFile = 1 << 20

// Put implements storage.Backend.
func (b *Backend) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return b.write(ctx, name, write, false)
}

// Create implements storage.Backend.
func (b *Backend) Create(ctx context.Context, name string, write func(io.Writer) error) error {
	return b.write(ctx, name, write, true)
}

func (b *Backend) write(ctx context.Context, name string, write func(io.Writer) error, exclusive bool) error {
	key, err := b.key("write", name)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return b.failed("writing", key, err)
	}
	w := &writer{ctx: ctx, backend: b, target: newTarget(key, exclusive), limit: b.parts.size}
	b.parts.enter()
	defer w.close()
	err = write(w)
	if err == nil {
		err = w.commit()
	}
	return b.failed("writing", key, err)
}

// A writer collects a file, and turns to an upload in parts once that outgrows
// one part. It remembers its first error, so that a callback which ignores one
// cannot publish a file with a hole in it.
type writer struct {
	ctx     context.Context
	backend *Backend
	target  Target
	buf     []byte
	limit   int64   // of the part in buf
	sender  *sender // nil while one part is enough
	err     error
}

func (w *writer) Write(p []byte) (n int, err error) {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	for w.err == nil && n < len(p) {
		if int64(len(w.buf)) == w.limit {
			w.err = w.flush()
			continue
		}
		more := int(min(int64(len(p)-n), w.limit-int64(len(w.buf))))
		if int64(cap(w.buf)) < w.limit && (w.sender != nil || len(w.buf)+more > smallFile) {
			w.buf = append(w.backend.parts.get(w.limit), w.buf...)
		}
		w.buf = append(w.buf, p[n:n+more]...)
		n += more
	}
	return n, w.err
}

// flush hands the buffer to the upload as its next part.
func (w *writer) flush() error {
	b := w.backend
	if w.sender == nil {
		err := b.policy.Do(w.ctx, func(ctx context.Context) error {
			u, err := b.service.StartUpload(ctx, w.target)
			if err == nil {
				w.sender = b.newSender(w.ctx, u)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	u, data := w.sender.upload, w.buf
	w.buf = nil
	err := w.sender.add(w.limit, func(ctx context.Context, number int) error {
		defer b.parts.put(data)
		return b.policy.Do(ctx, func(ctx context.Context) error { return u.SendPart(ctx, number, data) })
	})
	w.limit = partSize(b.parts.size, w.sender.parts)
	return err
}

// partSize returns the size of the next part, after sent parts. The file's size is unknown, so parts
// grow late, but fast enough to hold terabytes.
func partSize(first int64, sent int) int64 {
	const steady, step = MaxParts / 2, 500
	if sent < steady {
		return first
	}
	return min(first<<(1+(sent-steady)/step), MaxPartSize)
}

func (w *writer) commit() error {
	if w.err != nil {
		return w.err
	}
	if w.sender != nil {
		if err := w.flush(); err != nil {
			return err
		}
		return w.sender.finish(w.ctx)
	}
	b := w.backend
	return b.publish(w.ctx, w.target, b.policy, func(ctx context.Context) error { return b.service.PutObject(ctx, w.target, w.buf) })
}

func (w *writer) close() {
	if w.sender != nil {
		w.sender.close(w.ctx)
	}
	w.backend.parts.put(w.buf)
	w.backend.parts.leave()
	// A callback that kept the writer must not reach another file's buffer.
	w.buf, w.err = nil, fs.ErrClosed
}
