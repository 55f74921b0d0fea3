package loader

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/guard"
)

var errGoexit = errors.New("a function of the pipeline called runtime.Goexit")

// A prefetcher loads groups of batches in the background and delivers them in order:
//
//	permits → dispatch → tasks → work (several)
//	             ↓                 ↓
//	           begun    →      sequence → ready
//
// A group needs a permit from the consumer to begin, which bounds the groups under way and
// means that no send on begun or ready can block.
type prefetcher[D any] struct {
	*fetching[D]
	prefetchPlan
	finisher   finisher[D]
	goroutines *sync.WaitGroup
	permits    chan struct{}
	tasks      chan func()
	begun      chan *jobGroup[D]
	ready      chan *jobGroup[D]
	// permitted counts the permits for groups not yet taken from ready.
	permitted int
	// current is what is left of the last group taken.
	current *jobGroup[D]
}

func startPrefetcher[D any](base *fetching[D], finisher finisher[D], p prefetchPlan, goroutines *sync.WaitGroup) *prefetcher[D] {
	room := max(p.depth, 1)
	f := &prefetcher[D]{
		fetching:     base,
		prefetchPlan: p,
		finisher:     finisher,
		goroutines:   goroutines,
		permits:      make(chan struct{}, room),
		tasks:        make(chan func(), room+p.workers),
		begun:        make(chan *jobGroup[D], room),
		ready:        make(chan *jobGroup[D], room*p.groupSize),
		current:      new(jobGroup[D]),
	}
	goroutines.Go(f.dispatch)
	for range p.workers {
		goroutines.Go(f.work)
	}
	goroutines.Go(f.sequence)
	return f
}

func (f *prefetcher[D]) take(ctx context.Context) (_ *batchJob[D], alive bool, err error) {
	if len(f.current.jobs) > 0 || f.current.err != nil {
		return f.current.pop()
	}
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
		if g.err == nil && g.rest == nil {
			f.permitted--
			f.permit(f.depth)
		}
		f.current = g
		return g.pop()
	}
}

func (f *prefetcher[D]) hasReady() bool { return len(f.current.jobs) > 0 || len(f.ready) > 0 }

func (f *prefetcher[D]) stop() { f.cancel() }

// permit lets n groups be under way.
func (f *prefetcher[D]) permit(n int) {
	for ; f.permitted < n; f.permitted++ {
		f.permits <- struct{}{}
	}
}

func (f *prefetcher[D]) dispatch() {
	defer f.closePass()
	defer close(f.tasks)
	defer close(f.begun)
	for more := true; more; {
		select {
		case <-f.ctx.Done():
			return
		case <-f.permits:
		}
		var jobs []*batchJob[D]
		var failure error
		for more && len(jobs) < f.groupSize {
			j, err := f.begin(f.runParallel)
			if err == nil {
				jobs = append(jobs, j)
			}
			more, failure = err == nil && !j.last, err
		}
		g := newGroup[D]()
		f.begun <- g
		f.load(g, jobs, failure)
	}
}

// load has the workers fill a group. One worker loads several jobs in turn, whereas a single
// job is split among workers. after is the error that follows the jobs, if any.
func (f *prefetcher[D]) load(g *jobGroup[D], jobs []*batchJob[D], after error) {
	if len(jobs) != 1 {
		f.tasks <- func() {
			g.fill(jobs, after, func(j *batchJob[D]) error {
				return f.finisher.end(j, runSerially(j.split(f.parts), func(i int) error { return f.finisher.loadPart(j, i) }))
			})
		}
		return
	}
	j := jobs[0]
	f.spread(j.split(f.parts), func(i int) error { return f.finisher.loadPart(j, i) }, func(err error) {
		g.fill(jobs, after, func(j *batchJob[D]) error { return f.finisher.end(j, err) })
	})
}

// spread has the workers call part(0) to part(n-1). The last to finish calls
// then with the first error.
func (f *prefetcher[D]) spread(n int, part func(i int) error, then func(error)) {
	errs := make([]error, n)
	var finished atomic.Int64
	for i := range n {
		f.tasks <- func() {
			defer func() {
				if finished.Add(1) == int64(n) {
					then(cmp.Or(errs...))
				}
			}()
			errs[i] = errGoexit
			errs[i] = part(i)
		}
	}
}

// quickPart is the time for which it does not pay to wake a worker.
const quickPart = 500 * time.Microsecond

// runParallel is a runner that uses the workers. Lanes without the user's code mostly take samples that are read
// already, so those run right here until one turns out slow, as when it fills a window.
func (f *prefetcher[D]) runParallel(n int, part func(i int) error) error {
	done := 0
	for began := time.Now(); f.ownLanes && done < n && time.Since(began) < quickPart; done++ {
		if err := part(done); err != nil {
			return err
		}
	}
	if done == n {
		return nil
	}
	result := make(chan error, 1)
	f.spread(n-done, func(i int) error { return guard.Call(func() error { return part(done + i) }) }, func(err error) { result <- err })
	return <-result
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
	var loaded []*jobGroup[D]
	flush := func() bool {
		ok := f.deliver(loaded)
		loaded = nil
		return ok
	}
	for len(f.begun) > 0 || flush() {
		g, ok := <-f.begun
		if !ok {
			return
		}
		for ; g != nil; g = g.rest {
			if !guard.IsClosed(g.loaded) && !flush() {
				return
			}
			<-g.loaded
			loaded = append(loaded, g)
			if g.err != nil {
				flush()
				return
			}
		}
	}
}

func (f *prefetcher[D]) deliver(groups []*jobGroup[D]) bool {
	if f.ctx.Err() != nil {
		return false
	}
	var jobs []*batchJob[D]
	for _, g := range groups {
		jobs = append(jobs, g.jobs...)
	}
	n, err := f.finisher.commit(jobs...)
	for _, g := range groups {
		if n < len(g.jobs) {
			f.ready <- &jobGroup[D]{jobs: g.jobs[:n], err: err}
			break
		}
		n -= len(g.jobs)
		f.ready <- g
	}
	return err == nil
}

// maxGroupDelay is how long a loaded batch may wait for the rest of its group, beyond the job
// in progress. On slow storage, a trainer would otherwise seem to hang.
const maxGroupDelay = 2 * time.Millisecond

// A jobGroup is some consecutive jobs that are passed on together. Its other fields may be
// read once loaded is closed.
type jobGroup[D any] struct {
	loaded chan struct{}
	jobs   []*batchJob[D]
	// After the jobs comes an error, or the rest of a group that was slow, or nothing.
	err  error
	rest *jobGroup[D]
}

// newGroup returns a group whose error stands if a Goexit keeps fill from returning.
func newGroup[D any]() *jobGroup[D] { return &jobGroup[D]{loaded: make(chan struct{}), err: errGoexit} }

// fill loads the jobs and adds them to the group, up to the first failure. If none fails, the
// group's error is after.
func (g *jobGroup[D]) fill(jobs []*batchJob[D], after error, load func(*batchJob[D]) error) {
	defer func() { close(g.loaded) }()
	start := time.Now()
	for _, j := range jobs {
		if len(g.jobs) > 0 && time.Since(start) > maxGroupDelay {
			rest := newGroup[D]()
			g.err, g.rest = nil, rest
			close(g.loaded)
			g, start = rest, time.Now()
		}
		if err := load(j); err != nil {
			g.err = err
			return
		}
		g.jobs = append(g.jobs, j)
	}
	g.err = after
}

// pop is the take of a [fetcher], for a group that has a job or an error left.
func (g *jobGroup[D]) pop() (_ *batchJob[D], alive bool, err error) {
	if len(g.jobs) == 0 {
		return nil, false, g.err
	}
	j := g.jobs[0]
	g.jobs[0] = nil // The group must not keep the batch alive.
	g.jobs = g.jobs[1:]
	return j, true, nil
}
