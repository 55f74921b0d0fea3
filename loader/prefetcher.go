package loader

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cairn/cairn/internal/event"
	"github.com/cairn/cairn/internal/foreign"
)

var errGoexit = errors.New("a function of the pipeline called runtime.Goexit")

// A prefetcher loads groups of batches in the background and delivers them in order:
//
//	permits → dispatch → tasks → work (several)
//	             ↓                 ↓
//	           begun    →      sequence → ready
//
// A group needs a permit from the consumer to begin, which bounds them all and
// means that no send on begun or ready can block.
type prefetcher[D any] struct {
	fetching[D]
	pace
	goroutines *sync.WaitGroup
	permits    chan struct{}
	tasks      chan func()
	begun      chan *group[D]
	ready      chan *group[D]
	// permitted counts the permits for groups not yet taken from ready.
	permitted int
	// inHand is what is left of the last one taken.
	inHand *group[D]
}

// A group is some consecutive jobs, and any error that comes after them. Both
// may be read once loaded is closed.
type group[D any] struct {
	jobs   []*job[D]
	err    error
	loaded chan struct{}
}

func startPrefetcher[D any](base fetching[D], p pace, goroutines *sync.WaitGroup) *prefetcher[D] {
	room := max(p.depth, 1)
	f := &prefetcher[D]{
		fetching:   base,
		pace:       p,
		goroutines: goroutines,
		permits:    make(chan struct{}, room),
		tasks:      make(chan func(), room+p.workers),
		begun:      make(chan *group[D], room),
		ready:      make(chan *group[D], room),
		inHand:     new(group[D]),
	}
	// Batches are split only as far as it takes to give every worker a part.
	goroutines.Go(func() { f.dispatch((p.workers + room - 1) / room) })
	for range p.workers {
		goroutines.Go(f.work)
	}
	goroutines.Go(f.sequence)
	return f
}

func (f *prefetcher[D]) take(ctx context.Context) (j *job[D], alive bool, err error) {
	if len(f.inHand.jobs) == 0 && f.inHand.err == nil {
		f.permit(max(f.depth, 1))
		select {
		case <-ctx.Done():
			return nil, true, ctx.Err()
		case <-f.ctx.Done():
			return nil, false, errClosed
		case g, ok := <-f.ready:
			if !ok {
				return nil, false, errGoexit
			}
			if f.inHand = g; g.err == nil {
				f.permitted--
				f.permit(f.depth)
			}
		}
	}
	g := f.inHand
	if len(g.jobs) == 0 {
		return nil, false, g.err
	}
	j, g.jobs[0], g.jobs = g.jobs[0], nil, g.jobs[1:]
	return j, true, nil
}

func (f *prefetcher[D]) atHand() bool { return len(f.inHand.jobs) > 0 || len(f.ready) > 0 }

func (f *prefetcher[D]) stop() { f.cancel() }

// permit lets n groups be under way.
func (f *prefetcher[D]) permit(n int) {
	for ; f.permitted < n; f.permitted++ {
		f.permits <- struct{}{}
	}
}

func (f *prefetcher[D]) dispatch(split int) {
	defer f.closePass()
	defer close(f.tasks)
	defer close(f.begun)
	// Groups start small, so that the first batch need not wait for others.
	for size, more := 1, true; more; size = min(2*size, f.stride) {
		select {
		case <-f.ctx.Done():
			return
		case <-f.permits:
		}
		g := &group[D]{jobs: make([]*job[D], 0, size), loaded: make(chan struct{})}
		parts := 1
		for more && len(g.jobs) < size {
			j, err := f.begin(f.run)
			if g.err, more = err, err == nil && !j.last; err == nil {
				g.jobs, parts = append(g.jobs, j), max(parts, min(split, j.size))
			}
		}
		f.begun <- g
		f.load(g, parts)
	}
}

// load has the workers load and end a group's jobs, each in so many parts. The
// group is cut off at the first that fails.
func (f *prefetcher[D]) load(g *group[D], parts int) {
	jobs, after := g.jobs, g.err
	errs := slices.Repeat([]error{errGoexit}, len(jobs)*parts)
	f.spread(parts, func(part int) {
		for i, j := range jobs {
			errs[i*parts+part] = j.load(f.ctx, part*j.size/parts, (part+1)*j.size/parts)
		}
	}, func() {
		defer close(g.loaded)
		for i, j := range jobs {
			g.jobs, g.err = jobs[:i], errGoexit
			if g.err = f.end(j, cmp.Or(errs[i*parts:][:parts]...)); g.err != nil {
				return
			}
		}
		g.jobs, g.err = jobs, after
	})
}

// spread has the workers call part(0) to part(n-1). The last to finish calls then.
func (f *prefetcher[D]) spread(n int, part func(i int), then func()) {
	var finished atomic.Int64
	for i := range n {
		f.tasks <- func() {
			defer func() {
				if finished.Add(1) == int64(n) {
					then()
				}
			}()
			part(i)
		}
	}
}

// run is a runner on the workers.
func (f *prefetcher[D]) run(n int, part func(i int) error) error {
	errs, done := slices.Repeat([]error{errGoexit}, n), make(chan struct{})
	f.spread(n, func(i int) { errs[i] = foreign.Call(func() error { return part(i) }) }, func() { close(done) })
	<-done
	return cmp.Or(errs...)
}

func (f *prefetcher[D]) work() {
	exited := true
	defer func() {
		if exited { // through a user's Goexit; the remaining tasks still need a worker
			f.goroutines.Go(f.work)
		}
	}()
	for task := range f.tasks {
		task()
	}
	exited = false
}

// sequence commits the groups that are loaded, as many at once as it can, and
// passes them on. It ends at the first failure.
func (f *prefetcher[D]) sequence() {
	defer close(f.ready)
	var loaded []*group[D]
	flush := func() bool {
		ok := f.deliver(loaded)
		loaded = nil
		return ok
	}
	for len(f.begun) > 0 || flush() {
		g, ok := <-f.begun
		if !ok || !event.Happened(g.loaded) && !flush() {
			return
		}
		<-g.loaded
		if loaded = append(loaded, g); g.err != nil {
			flush()
			return
		}
	}
}

func (f *prefetcher[D]) deliver(groups []*group[D]) bool {
	if f.ctx.Err() != nil {
		return false
	}
	var jobs []*job[D]
	for _, g := range groups {
		jobs = append(jobs, g.jobs...)
	}
	n, err := f.commit(jobs...)
	for _, g := range groups {
		if n < len(g.jobs) {
			f.ready <- &group[D]{jobs: g.jobs[:n], err: err}
			break
		}
		n -= len(g.jobs)
		f.ready <- g
	}
	return err == nil
}
