package devicetest

import (
	"bytes"
	"errors"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil/conformance"
)

// A suite is the driver of one check. What the check gets through it is freed
// when the check ends, after all queued work.
type suite struct {
	*conformance.Check
	d device.Driver
	*held
}

type held struct {
	streams []device.Stream
	frees   []func() error
}

func (s suite) cleanUp() {
	var errs []error
	for _, stream := range s.streams {
		errs = append(errs, drain(s.d, stream))
	}
	for _, free := range s.frees {
		errs = append(errs, free())
	}
	if err := errors.Join(append(errs, s.d.Close())...); err != nil {
		s.Errorf("cleaning up: %w", err)
	}
}

// keep returns v, to be freed in the end.
func keep[V any](s suite, v V, err error, free func(V) error) V {
	s.Must(err)
	s.frees = append(s.frees, func() error { return free(v) })
	return v
}

func (s suite) alloc(size int) device.Ptr {
	p, err := s.d.Alloc(size)
	return keep(s, p, err, s.d.Free)
}

// pinned returns a copy of data in pinned memory.
func (s suite) pinned(data []byte) []byte {
	b, err := s.d.AllocPinned(len(data))
	keep(s, b, err, s.d.FreePinned)
	if len(b) != len(data) {
		s.Fatalf("AllocPinned(%d) returned %d bytes", len(data), len(b))
	}
	copy(b, data)
	return b
}

func (s suite) stream() device.Stream {
	stream, err := s.d.NewStream()
	s.streams = append(s.streams, keep(s, stream, err, s.d.DestroyStream))
	return stream
}

func (s suite) event() device.Event {
	e, err := s.d.NewEvent()
	return keep(s, e, err, s.d.DestroyEvent)
}

func (s suite) happened(e device.Event) bool {
	happened, err := s.d.Happened(e)
	s.Must(err)
	return happened
}

func (s suite) upload(stream device.Stream, to device.Ptr, data []byte) {
	s.Must(s.d.Upload(stream, to, s.pinned(data)))
}

// delay keeps a stream busy for a while.
func (s suite) delay(stream device.Stream) {
	const size = 4 << 20
	p, pinned := s.alloc(size), s.pinned(make([]byte, size))
	for range 4 {
		s.Must(s.d.Upload(stream, p, pinned))
	}
}

func drain(d device.Driver, stream device.Stream) error {
	e, err := d.NewEvent()
	if err != nil {
		return err
	}
	return errors.Join(d.Record(stream, e), d.Wait(e), d.DestroyEvent(e))
}

func (s suite) drain(stream device.Stream) {
	s.Must(drain(s.d, stream))
}

func (s suite) wantBytes(what string, got, want []byte) {
	if !bytes.Equal(got, want) {
		s.Fatalf("%s has the wrong bytes: got %.16x…, want %.16x…", what, got, want)
	}
}

func (s suite) wantMemory(what string, stream device.Stream, p device.Ptr, want []byte) {
	got := s.pinned(make([]byte, len(want)))
	s.Must(s.d.Download(stream, got, p))
	s.drain(stream)
	s.wantBytes(what, got, want)
}
