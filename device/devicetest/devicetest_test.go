package devicetest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil"
)

// A lazy is a driver that does work only when it must, with one flaw or none.
type lazy struct {
	flaw string

	mu      sync.Mutex
	memory  map[device.Ptr][]byte // by the upper half of an address
	streams []*job                // the last job of each
	events  []*job
}

// A job runs once, after the one before it in its stream.
type job struct {
	before *job
	work   func()
}

func (j *job) run() {
	if j != nil && j.work != nil {
		j.before.run()
		work := j.work
		j.work = nil
		work()
	}
}

func newLazy(flaw string) *lazy {
	return &lazy{flaw: flaw, memory: make(map[device.Ptr][]byte), streams: make([]*job, 1)}
}

func (l *lazy) locked(f func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	return nil
}

func (l *lazy) queue(s device.Stream, work func()) error {
	return l.locked(func() { l.streams[s] = &job{l.streams[s], work} })
}

func (l *lazy) at(p device.Ptr) []byte {
	if l.flaw == "ignores offsets" {
		return l.memory[p>>32]
	}
	return l.memory[p>>32][uint32(p):]
}

func (l *lazy) AllocPinned(size int) ([]byte, error) {
	switch {
	case size > 1<<30 && l.flaw == "does not say that memory has run out":
		return nil, errors.New("error 2")
	case size > 1<<30:
		return nil, device.ErrOutOfMemory
	case l.flaw == "misaligns":
		return make([]byte, size+16)[1:][:size], nil
	}
	return make([]byte, size, size+16), nil // Go aligns tiny allocations less.
}

func (l *lazy) Alloc(size int) (p device.Ptr, err error) {
	b, err := l.AllocPinned(size)
	if err != nil {
		return 0, err
	}
	err = l.locked(func() {
		p = device.Ptr(len(l.memory)+1) << 32
		l.memory[p>>32] = b
	})
	return p, err
}

func (l *lazy) Upload(s device.Stream, to device.Ptr, from []byte) error {
	if l.flaw == "uploads out of turn" {
		return l.locked(func() { copy(l.at(to), from) })
	}
	return l.queue(s, func() { copy(l.at(to), from) })
}

func (l *lazy) Download(s device.Stream, to []byte, from device.Ptr) error {
	return l.queue(s, func() { copy(to, l.at(from)) })
}

func (l *lazy) NewStream() (s device.Stream, err error) {
	err = l.locked(func() { s, l.streams = device.Stream(len(l.streams)), append(l.streams, nil) })
	return s, err
}

func (l *lazy) NewEvent() (e device.Event, err error) {
	err = l.locked(func() { e, l.events = device.Event(len(l.events)), append(l.events, nil) })
	return e, err
}

func (l *lazy) DestroyEvent(e device.Event) error {
	return l.locked(func() {
		if j := l.events[e]; j != nil && l.flaw == "drops the work of a destroyed event" {
			j.work = nil
		}
	})
}

func (l *lazy) Record(s device.Stream, e device.Event) error {
	return l.locked(func() { l.events[e] = l.streams[s] })
}

func (l *lazy) Await(s device.Stream, e device.Event) error {
	switch l.flaw {
	case "does not await":
		return nil
	case "looks at the event too late":
		return l.queue(s, func() { l.events[e].run() })
	}
	return l.locked(func() { l.streams[s] = &job{l.streams[s], l.events[e].run} })
}

func (l *lazy) Happened(e device.Event) (bool, error) {
	if l.flaw == "says that all has happened" {
		return true, nil
	}
	return true, l.Wait(e)
}

func (l *lazy) Wait(e device.Event) error {
	if l.flaw == "does not wait" {
		return nil
	}
	return l.locked(func() { l.events[e].run() })
}

func (l *lazy) Do(f func() error) error {
	if err := f(); l.flaw != "drops errors" {
		return err
	}
	return nil
}

func (*lazy) Free(device.Ptr) error             { return nil }
func (*lazy) FreePinned([]byte) error           { return nil }
func (*lazy) DestroyStream(device.Stream) error { return nil }
func (*lazy) String() string                    { return "lazy" }
func (*lazy) Close() error                      { return nil }

func openLazy(flaw string) func() (device.Driver, error) {
	return func() (device.Driver, error) { return newLazy(flaw), nil }
}

func TestSoundDriverPasses(t *testing.T) {
	testutil.Must(t, TestDriver(t.Context(), openLazy("")))
}

func TestAnEndedContextStopsTheChecks(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testutil.WantIs(t, TestDriver(ctx, openLazy("")), context.Canceled)
}

func TestFlawsAreFound(t *testing.T) {
	for flaw, want := range map[string]struct{ check, says string }{
		"does not wait":                        {"RoundTrip", "wrong bytes"},
		"ignores offsets":                      {"PartialCopies", "wrong bytes"},
		"misaligns":                            {"AllocationsAreAlignedAndApart", "multiples of 8"},
		"does not say that memory has run out": {"OutOfMemory", "want ErrOutOfMemory"},
		"uploads out of turn":                  {"StreamKeepsItsOrder", "wrong bytes"},
		"says that all has happened":           {"HappenedFollowsTheWork", "wrong bytes"},
		"does not await":                       {"AwaitOrdersStreams", "wrong bytes"},
		"looks at the event too late":          {"AwaitIgnoresLaterRecords", "wrong bytes"},
		"drops the work of a destroyed event":  {"AwaitOutlivesItsEvent", "wrong bytes"},
		"drops errors":                         {"Do", "f's error"},
	} {
		t.Run(flaw, func(t *testing.T) {
			c := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == want.check })]
			testutil.WantError(t, c.on(openLazy(flaw)), want.check, want.says)
		})
	}
}
