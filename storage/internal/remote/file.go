package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
)

// HeadSize is how much [Open] fetches. Records that fit cost one request, and
// are read whole however often they are replaced.
const HeadSize = 256 << 10

var errReplaced = &Error{Text: "the file was replaced after it was opened"}

// A Range is some bytes of an object. The zero value is all of them.
type Range struct{ Start, Length int64 }

// Header returns the value of the HTTP header Range, which is empty for all bytes.
func (r Range) Header() string {
	if r.Length == 0 {
		return ""
	}
	return fmt.Sprintf("bytes=%d-%d", r.Start, r.Start+r.Length-1)
}

// A Get sends one request for a range of an object. Unless version is empty, it asks
// the service to answer 412 if the object has another.
type Get func(ctx context.Context, r Range, version string) (Reply, error)

// A Reply is the successful answer to a [Get].
type Reply struct {
	Body          io.ReadCloser
	ContentRange  string // the header
	ContentLength int64  // negative if unknown
	Version       string // such as an ETag
	Nonce         string // by which a writer knows its own object
}

// ObjectSize returns the whole object's size, given that the body starts at off.
func (r Reply) ObjectSize(off int64) (int64, error) {
	if r.ContentRange == "" && off == 0 && r.ContentLength >= 0 {
		return r.ContentLength, nil
	}
	var first, last, size int64
	_, err := fmt.Sscanf(r.ContentRange, "bytes %d-%d/%d", &first, &last, &size)
	if err != nil || first != off || size < 0 {
		return 0, fmt.Errorf("asked for the bytes from %d, but the service sent the range %q", off, r.ContentRange)
	}
	return size, nil
}

// An object is a file as one request saw it.
type object struct {
	size    int64
	version string
	head    []byte
}

// peek returns the current version of an object with its first bytes.
func peek(ctx context.Context, p Policy, get Get) (o object, err error) {
	span := Range{Length: HeadSize}
	request := func(ctx context.Context) error {
		reply, err := get(ctx, span, "")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		size, err := reply.ObjectSize(0)
		if err != nil {
			return err
		}
		o = object{size: size, version: reply.Version, head: make([]byte, min(HeadSize, size))}
		_, err = readBody(reply.Body, o.head)
		return err
	}
	err = p.Do(ctx, request)
	if Answered(err, http.StatusRequestedRangeNotSatisfiable) {
		span = Range{} // An empty object has no range.
		err = p.Do(ctx, request)
	}
	return o, err
}

// A File is a storage.File and a storage.Versioned. It reads under the context that it
// was opened with. It never mixes two versions: once the object is replaced, reads
// beyond the first [HeadSize] bytes fail.
type File struct {
	ctx    context.Context // ReadAt takes none
	policy Policy
	name   string
	get    Get
	object object
}

// Open opens the object that get reads. Errors call it name.
func Open(ctx context.Context, p Policy, name string, get Get) (*File, error) {
	o, err := peek(ctx, p, get)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", name, err)
	}
	return &File{ctx: ctx, policy: p, name: name, get: get, object: o}, nil
}

// Size implements storage.File.
func (f *File) Size() int64 { return f.object.size }

// Version implements storage.Versioned.
func (f *File) Version() string { return f.object.version }

// DropHead frees the first bytes, for a reader that keeps many files open. It reports false, and does
// nothing, if they are all that can be read. It must not overlap with a read.
func (f *File) DropHead() bool {
	if f.Version() == "" || f.Size() <= HeadSize {
		return false
	}
	f.object.head = nil
	return true
}

// Close implements storage.File.
func (f *File) Close() error { return nil }

// ReadAt implements storage.File.
func (f *File) ReadAt(p []byte, off int64) (n int, err error) {
	if off < 0 {
		return 0, fmt.Errorf("reading %s: offset %d: %w", f.name, off, fs.ErrInvalid)
	}
	want := int(min(int64(len(p)), max(f.Size()-off, 0)))
	if off < int64(len(f.object.head)) {
		n = copy(p, f.object.head[off:])
	}
	for n < want {
		err := f.policy.Do(f.ctx, func(ctx context.Context) error {
			got, err := f.fetch(ctx, p[n:want], off+int64(n))
			n += got
			if got > 0 {
				return nil // A body that made progress uses up no attempt.
			}
			return err
		})
		if Answered(err, http.StatusPreconditionFailed) || Answered(err, http.StatusRequestedRangeNotSatisfiable) {
			err = errReplaced
		}
		if err != nil {
			return n, fmt.Errorf("reading %s: %w", f.name, err)
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// fetch reads into p with one request.
func (f *File) fetch(ctx context.Context, p []byte, off int64) (int, error) {
	if f.Version() == "" {
		return 0, errors.New("the service sends no ETag, so its versions of a file cannot be told apart")
	}
	reply, err := f.get(ctx, Range{off, int64(len(p))}, f.Version())
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	size, err := reply.ObjectSize(off)
	if err != nil {
		return 0, err
	}
	// The service may have ignored the condition.
	if size != f.Size() || strings.Trim(reply.Version, `"`) != strings.Trim(f.Version(), `"`) {
		return 0, errReplaced
	}
	return readBody(reply.Body, p)
}

func readBody(body io.Reader, p []byte) (int, error) {
	n, err := io.ReadFull(body, p)
	if err != nil {
		return n, &Error{Text: "the answer broke off: " + err.Error(), Transient: true}
	}
	return n, nil
}
