// Package devicetest checks that a [device.Driver] keeps its contract.
//
// A driver that breaks the order of its streams can still win a race. The checks
// queue slow copies first to make that unlikely, and cannot rule it out.
package devicetest

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/internal/testutil/conformance"
)

type check struct {
	name string
	run  func(suite)
}

var checks = []check{
	{"RoundTrip", suite.roundTrip},
	{"PartialCopies", suite.partialCopies},
	{"AllocationsAreAlignedAndApart", suite.allocations},
	{"OutOfMemory", suite.outOfMemory},
	{"StreamKeepsItsOrder", suite.streamOrder},
	{"NewEventHasHappened", suite.newEvent},
	{"HappenedFollowsTheWork", suite.polling},
	{"AwaitOrdersStreams", suite.await},
	{"AwaitIgnoresLaterRecords", suite.awaitAndRecord},
	{"AwaitOutlivesItsEvent", suite.awaitAndDestroy},
	{"Do", suite.do},
	{"ConcurrentCalls", suite.concurrency},
}

// TestDriver runs all checks, each on a new driver that it gets from open, and
// begins none once ctx has ended. It returns an error that names those that
// failed, and why:
//
//	if err := devicetest.TestDriver(t.Context(), open); err != nil {
//		t.Fatal(err)
//	}
//
// A check uses less than 32 MiB of each kind of memory, frees all of it, and closes
// its driver.
func TestDriver(ctx context.Context, open func() (device.Driver, error)) error {
	var failures []error
	for _, c := range checks {
		if err := ctx.Err(); err != nil {
			return errors.Join(append(failures, err)...)
		}
		failures = append(failures, c.on(open))
	}
	return errors.Join(failures...)
}

func (c check) on(open func() (device.Driver, error)) error {
	return conformance.Run("devicetest: "+c.name, func(check *conformance.Check) {
		d, err := open()
		check.Must(err)
		s := suite{check, d, &held{streams: []device.Stream{0}}}
		defer s.cleanUp()
		c.run(s)
	})
}

func random(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(rand.Uint32())
	}
	return data
}

func (s suite) roundTrip() {
	for _, stream := range []device.Stream{0, s.stream()} {
		for _, size := range []int{1, 7, 4096, 1<<20 + 3} {
			data, p := random(size), s.alloc(size)
			s.upload(stream, p, data)
			s.wantMemory("a round trip", stream, p, data)
		}
	}
}

func (s suite) partialCopies() {
	want, p := random(1000), s.alloc(1000)
	s.upload(0, p, want)
	patch := s.pinned(random(100))
	s.Must(s.d.Upload(0, p+333, patch[11:28]))
	copy(want[333:], patch[11:28])
	s.wantMemory("an upload of a part", 0, p, want)

	got := s.pinned(make([]byte, 100))
	s.Must(s.d.Download(0, got[5:55], p+321))
	s.drain(0)
	s.wantBytes("a download of a part", got, slices.Concat(make([]byte, 5), want[321:371], make([]byte, 45)))
}

func (s suite) allocations() {
	const widest = 8
	held := make(map[device.Ptr][]byte)
	for size := 1; size < 1000; size += size/2 + 1 {
		data := random(size)
		p, pinned := s.alloc(size), s.pinned(data)
		if at := uintptr(unsafe.Pointer(&pinned[0])); p%widest != 0 || at%widest != 0 {
			s.Fatalf("%d bytes are at %#x on the device and %#x on the host, want multiples of %d", size, p, at, widest)
		}
		if _, taken := held[p]; taken || p == 0 {
			s.Fatalf("Alloc returned %#x, which is null or in use", p)
		}
		held[p] = data
		s.Must(s.d.Upload(0, p, pinned))
	}
	for p, data := range held {
		s.wantMemory("one of several allocations", 0, p, data)
	}
}

func (s suite) outOfMemory() {
	const size = min(1<<50, math.MaxInt)
	if _, err := s.d.Alloc(size); !errors.Is(err, device.ErrOutOfMemory) {
		s.Fatalf("Alloc(%d): got error %v, want ErrOutOfMemory", size, err)
	}
	if _, err := s.d.AllocPinned(size); !errors.Is(err, device.ErrOutOfMemory) {
		s.Fatalf("AllocPinned(%d): got error %v, want ErrOutOfMemory", size, err)
	}
	s.roundTrip()
}

func (s suite) streamOrder() {
	stream, p := s.stream(), s.alloc(64)
	var sent, got [8][]byte
	for i := range sent {
		sent[i], got[i] = s.pinned(random(64)), s.pinned(make([]byte, 64))
	}
	s.delay(stream)
	for i := range sent {
		s.Must(s.d.Upload(stream, p, sent[i]))
		s.Must(s.d.Download(stream, got[i], p))
	}
	s.drain(stream)
	for i := range sent {
		s.wantBytes("a download between two uploads", got[i], sent[i])
	}
}

func (s suite) newEvent() {
	e := s.event()
	if !s.happened(e) {
		s.Fatalf("a new event has not happened")
	}
	s.Must(s.d.Wait(e))
	s.Must(s.d.Await(0, e))
	s.drain(0)
}

func (s suite) polling() {
	stream, e, p := s.stream(), s.event(), s.alloc(64)
	for range 2 { // An event that has happened can be used again.
		sent, got := s.pinned(random(64)), s.pinned(make([]byte, 64))
		s.delay(stream)
		s.Must(s.d.Upload(stream, p, sent))
		s.Must(s.d.Download(stream, got, p))
		s.Must(s.d.Record(stream, e))
		for deadline := time.Now().Add(time.Minute); !s.happened(e); time.Sleep(100 * time.Microsecond) {
			if time.Now().After(deadline) {
				s.Fatalf("an event has not happened after a minute")
			}
		}
		s.wantBytes("a download whose event has happened", got, sent)
	}
}

func (s suite) await() {
	a, b := s.stream(), s.stream()
	for _, pair := range [][2]device.Stream{{a, 0}, {0, a}, {a, b}} {
		s.handOver(pair[0], pair[1], s.event(), func(device.Event) error { return nil })
	}
}

func (s suite) awaitAndRecord() {
	idle := s.stream()
	s.handOver(s.stream(), s.stream(), s.event(), func(e device.Event) error { return s.d.Record(idle, e) })
}

func (s suite) awaitAndDestroy() {
	e, err := s.d.NewEvent()
	s.Must(err)
	s.handOver(s.stream(), s.stream(), e, s.d.DestroyEvent)
}

// handOver uploads late on one stream and downloads on another, with an event
// between them, which it passes to then after the Await.
func (s suite) handOver(from, to device.Stream, e device.Event, then func(device.Event) error) {
	// Allocating can wait for queued work, so it all comes first.
	p, sent, got := s.alloc(64), s.pinned(random(64)), s.pinned(make([]byte, 64))
	s.delay(from)
	s.Must(s.d.Upload(from, p, sent))
	s.Must(s.d.Record(from, e))
	s.Must(s.d.Await(to, e))
	s.Must(then(e))
	s.Must(s.d.Download(to, got, p))
	s.drain(to)
	s.wantBytes("a download that awaits an upload", got, sent)
}

func (s suite) do() {
	calls, failure := 0, errors.New("f has failed")
	err := s.d.Do(func() error {
		calls++
		s.Must(s.d.Do(func() error { return nil }))
		s.newEvent()
		return failure
	})
	if calls != 1 || !errors.Is(err, failure) {
		s.Fatalf("Do called f %d times and returned %v, want one call and f's error", calls, err)
	}
	if s.d.String() == "" {
		s.Fatalf("the driver has no name")
	}
}

func (s suite) concurrency() {
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		stream := s.stream()
		wg.Go(func() {
			for n := 0; n < 20 && errs[i] == nil; n++ {
				errs[i] = echo(s.d, stream, random(100+n))
			}
		})
	}
	wg.Wait()
	s.Must(errors.Join(errs...))
}

// echo sends data to the device and back, with memory and an event of its own.
func echo(d device.Driver, s device.Stream, data []byte) error {
	p, allocErr := d.Alloc(len(data))
	pinned, pinErr := d.AllocPinned(2 * len(data))
	e, eventErr := d.NewEvent()
	if err := errors.Join(allocErr, pinErr, eventErr); err != nil {
		return err
	}
	sent, got := pinned[:len(data)], pinned[len(data):]
	copy(sent, data)
	err := errors.Join(d.Upload(s, p, sent), d.Download(s, got, p), d.Record(s, e), d.Wait(e))
	if err == nil && !bytes.Equal(got, data) {
		err = errors.New("a round trip beside others has the wrong bytes")
	}
	return errors.Join(err, d.DestroyEvent(e), d.FreePinned(pinned), d.Free(p))
}
