package device_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A timing says which streams of a simulated device do their work at once. The
// others do it at the last moment that the contract allows. Between them, the
// timings bring out any wait that is missing.
type timing func(device.Stream) bool

var timings = map[string]timing{
	"all slow":     func(device.Stream) bool { return false },
	"slow copies":  func(s device.Stream) bool { return s == 0 },
	"slow trainer": func(s device.Stream) bool { return s != 0 },
}

func withEachTiming(t *testing.T, test func(*testing.T, *sim)) {
	for name, p := range timings {
		t.Run(name, func(t *testing.T) { test(t, newSim(p)) })
	}
}

// A moment is the end of the first n pieces of work on a stream.
type moment struct {
	stream device.Stream
	n      int
}

type work struct {
	after moment
	do    func()
}

// A sim is a driver that keeps its queues in Go. Freed memory is overwritten.
type sim struct {
	eager timing
	// stall, if set, holds up Wait until it is closed.
	stall chan struct{}

	mu       sync.Mutex
	capacity int
	next     uintptr
	memory   map[device.Ptr][]byte
	pinned   map[*byte]bool
	queues   map[device.Stream][]work
	done     map[device.Stream]int
	events   map[device.Event]moment
	calls    map[string]int
	failAt   map[string]int // the number of the call that fails
	closed   bool
}

var errInjected = errors.New("INJECTED")

func newSim(p timing) *sim {
	return &sim{
		eager: p, capacity: 1 << 30, memory: map[device.Ptr][]byte{}, pinned: map[*byte]bool{},
		queues: map[device.Stream][]work{0: nil}, done: map[device.Stream]int{}, events: map[device.Event]moment{},
		calls: map[string]int{}, failAt: map[string]int{},
	}
}

// open returns a device on the simulator. By the end of the test, all that it
// has taken must be given back.
func (s *sim) open(t *testing.T, opts device.Options) *device.Device {
	t.Helper()
	d, err := device.New(s, opts)
	testutil.Must(t, err)
	t.Cleanup(func() {
		if err := d.Close(); !errors.Is(err, errInjected) {
			testutil.Must(t, err)
		}
		testutil.Equal(t, s.leaks(), "")
	})
	return d
}

func (s *sim) leaks() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed && len(s.memory)+len(s.pinned)+len(s.events) == 0 && len(s.queues) == 1 {
		return ""
	}
	return fmt.Sprintf("closed: %t, blocks: %d, pinned: %d, events: %d, streams: %d", s.closed, len(s.memory), len(s.pinned), len(s.events), len(s.queues)-1)
}

func (s *sim) count(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[name]
}

func (s *sim) call(name string, f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		panic(name + " after Close")
	}
	if s.calls[name]++; s.calls[name] == s.failAt[name] {
		return errInjected
	}
	err := f()
	for moved := true; moved; {
		moved = false
		for _, stream := range slices.Sorted(maps.Keys(s.queues)) {
			if n := s.done[stream]; s.eager(stream) && n < len(s.queues[stream]) && s.passed(s.queues[stream][n].after) {
				s.reach(moment{stream, n + 1})
				moved = true
			}
		}
	}
	return err
}

func (s *sim) passed(m moment) bool { return s.done[m.stream] >= m.n }

func (s *sim) reach(m moment) {
	for !s.passed(m) {
		w := s.queues[m.stream][s.done[m.stream]]
		s.reach(w.after)
		if s.done[m.stream]++; w.do != nil {
			w.do()
		}
	}
}

// finish does all the work that is queued.
func (s *sim) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream, queue := range s.queues {
		s.reach(moment{stream, len(queue)})
	}
}

func (s *sim) queue(name string, stream device.Stream, do func()) error {
	return s.call(name, func() error {
		s.queues[stream] = append(s.queues[stream], work{do: do})
		return nil
	})
}

// at returns device memory, for work that is being done.
func (s *sim) at(p device.Ptr, size int) []byte {
	for start, b := range s.memory {
		if start <= p && p+device.Ptr(size) <= start+device.Ptr(len(b)) {
			return b[p-start:][:size]
		}
	}
	panic(fmt.Sprintf("%#x is not allocated", p))
}

func (s *sim) handle() uintptr {
	s.next += 1 << 32
	return s.next
}

func (s *sim) Alloc(size int) (p device.Ptr, err error) {
	err = s.call("Alloc", func() error {
		if size > s.capacity {
			return fmt.Errorf("%w: FULL", device.ErrOutOfMemory)
		}
		p, s.capacity = device.Ptr(s.handle()), s.capacity-size
		s.memory[p] = slices.Repeat([]byte{0xAB}, size)
		return nil
	})
	return p, err
}

func (s *sim) AllocPinned(size int) (b []byte, err error) {
	err = s.call("AllocPinned", func() error {
		b = slices.Repeat([]byte{0xCD}, size)
		s.pinned[&b[0]] = true
		return nil
	})
	return b, err
}

func (s *sim) Free(p device.Ptr) error {
	return s.call("Free", func() error {
		s.capacity += len(s.memory[p])
		delete(s.memory, p)
		return nil
	})
}

func (s *sim) FreePinned(b []byte) error {
	return s.call("FreePinned", func() error {
		clear(b)
		delete(s.pinned, &b[0])
		return nil
	})
}

func (s *sim) NewStream() (stream device.Stream, err error) {
	err = s.call("NewStream", func() error {
		stream = device.Stream(s.handle())
		s.queues[stream] = nil
		return nil
	})
	return stream, err
}

func (s *sim) DestroyStream(stream device.Stream) error {
	return s.call("DestroyStream", func() error {
		s.reach(moment{stream, len(s.queues[stream])})
		delete(s.queues, stream)
		return nil
	})
}

func (s *sim) Upload(stream device.Stream, to device.Ptr, from []byte) error {
	return s.queue("Upload", stream, func() { copy(s.at(to, len(from)), from) })
}

func (s *sim) Download(stream device.Stream, to []byte, from device.Ptr) error {
	return s.queue("Download", stream, func() { copy(to, s.at(from, len(to))) })
}

func (s *sim) NewEvent() (e device.Event, err error) {
	err = s.call("NewEvent", func() error {
		e = device.Event(s.handle())
		s.events[e] = moment{}
		return nil
	})
	return e, err
}

func (s *sim) onEvent(name string, e device.Event, f func(moment)) error {
	return s.call(name, func() error {
		m, ok := s.events[e]
		if !ok {
			panic(name + " of an event that does not exist")
		}
		f(m)
		return nil
	})
}

func (s *sim) DestroyEvent(e device.Event) error {
	return s.onEvent("DestroyEvent", e, func(moment) { delete(s.events, e) })
}

func (s *sim) Record(stream device.Stream, e device.Event) error {
	return s.onEvent("Record", e, func(moment) { s.events[e] = moment{stream, len(s.queues[stream])} })
}

func (s *sim) Await(stream device.Stream, e device.Event) error {
	return s.onEvent("Await", e, func(m moment) { s.queues[stream] = append(s.queues[stream], work{after: m}) })
}

func (s *sim) Happened(e device.Event) (happened bool, err error) {
	err = s.onEvent("Happened", e, func(m moment) { happened = s.passed(m) })
	return happened, err
}

func (s *sim) Wait(e device.Event) error {
	if s.stall != nil {
		<-s.stall
	}
	return s.onEvent("Wait", e, s.reach)
}

func (*sim) Do(f func() error) error { return f() }

func (*sim) String() string { return "sim" }

func (s *sim) Close() error {
	return s.call("Close", func() error {
		s.closed = true
		return nil
	})
}

// launch queues a kernel on the trainer's stream, which gets the arrays' memory.
func (s *sim) launch(kernel func(arrays ...[]byte), arrays ...*device.Array[uint8]) {
	ptrs := make([]device.Ptr, len(arrays))
	for i, a := range arrays {
		ptrs[i] = a.Ptr()
	}
	_ = s.queue("launch", 0, func() {
		memory := make([][]byte, len(arrays))
		for i, a := range arrays {
			memory[i] = s.at(ptrs[i], a.Len())
		}
		kernel(memory...)
	})
}
