package loader

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/iterstate"
)

// Fetching
//
// A pass goes through the source from one state on. Restore, Skip and any error end it, and the
// next call of Next starts another from the loader's state. Each batch of a pass goes through
// these steps:
//
//  1. A cutter picks the rank's samples, and works out the state after them: a draft.
//  2. A batchJob loads the samples, and collates them.
//  3. commit counts the bad samples, and tells the Recorder.
//  4. Next hands the batch out, and only then does the loader's state move.
//
// Steps 1, 3 and 4 take the batches in order. A prefetcher runs step 2 for several at once.
//
// cairn's own work always runs ahead, and the user's code only if asked. So without any such code,
// one prefetcher does steps 1 to 3. Otherwise a first one does step 1, and the reads of cairn's own
// sets within step 2. Its batches are the pass of a second prefetcher, or of a directFetcher.

// A fetcher turns a pass into batches that are loaded and recorded.
type fetcher[D any] interface {
	// take returns the next batch. alive is false if the fetcher cannot go on, as after any
	// error other than the end of ctx.
	take(ctx context.Context) (j *batchJob[D], alive bool, err error)
	// hasReady reports whether take would return at once.
	hasReady() bool
	stop()
}

// fetching is what both kinds of fetcher work with.
type fetching[D any] struct {
	pass pass[D]
	opts Options
	// fetched and closePass report to the loader.
	fetched, closePass func()
	loans              *loanSet
	// ctx is the pipeline's context. It outlives a call of Next, because a user's iterator may
	// be bound to it.
	ctx    context.Context
	cancel func()

	step    int64 // of the last batch begun
	leftOut int64 // bad samples in the batches committed
}

// fetch reads again if a read has failed that may have been made long ago, during a fault that has passed.
func (l *Loader[D]) fetch(ctx context.Context) (*batchJob[D], error) {
	readAhead := l.fetcher != nil && l.spec.has(readsOwn)
	j, err := l.fetchOnce(ctx)
	if readAhead && errors.Is(err, guard.ErrUnread) && ctx.Err() == nil && l.ctx.Err() == nil {
		return l.fetchOnce(ctx)
	}
	return j, err
}

func (l *Loader[D]) fetchOnce(ctx context.Context) (*batchJob[D], error) {
	if l.fetcher == nil {
		l.exiting.Wait() // Calls of a user's function must not overlap with those of old workers.
		if job := l.job; len(l.identity.sets) > 0 && (job == nil || !job.Evaluation) {
			l.identity.prepare(ctx, job != nil && job.Rank == 0)
		}
		l.fetcher = l.startFetching(ctx)
	}
	j, alive, err := l.fetcher.take(ctx)
	if err == nil {
		err = l.deliverLoan(j)
		alive = alive && err == nil
	}
	if !alive || err == nil && j.batch.Last {
		l.stopFetching()
	}
	return j, err
}

func (l *Loader[D]) startFetching(ctx context.Context) fetcher[D] {
	l.prefetched = new(loanSet)
	f := &fetching[D]{
		pass: l.startPass(l.layout, l.state), opts: l.opts, fetched: func() { l.counters.fetched.Add(1) },
		loans: l.prefetched, step: l.state.Step, leftOut: l.state.LeftOut,
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(l.ctx, cancel)
	f.ctx, f.cancel = ctx, func() { detach(); cancel() }
	closePass := f.pass.close
	f.closePass = func() {
		if err := closePass(); !errors.Is(err, context.Canceled) {
			l.closeErr = cmp.Or(l.closeErr, err)
		}
	}
	reads, calls := l.planReads(), l.planCalls()
	if !l.callsUser() {
		return startPrefetcher(f, f, reads, &l.exiting)
	}
	if l.cutsAhead() {
		reads.parts = max(reads.parts, calls.parts)
		reader := startPrefetcher(&fetching[D]{pass: f.pass, closePass: f.closePass, ctx: f.ctx}, readingOnly[D]{f.ctx}, reads, &l.exiting)
		f.closePass = func() {}
		f.pass.next = func(ctx context.Context, _ runner) (*batchJob[D], error) {
			j, _, err := reader.take(ctx)
			return j, err
		}
	}
	if calls.workers > 0 {
		return startPrefetcher(f, f, calls, &l.exiting)
	}
	return &directFetcher[D]{f}
}

func (l *Loader[D]) stopFetching() {
	if l.fetcher != nil {
		l.fetcher.stop()
		l.fetcher = nil
		l.prefetched.releaseAll()
	}
}

// begin cuts the next batch. Unless that fails, the caller loads it, and passes
// the outcome to end.
func (f *fetching[D]) begin(run runner) (j *batchJob[D], err error) {
	f.step++
	var hook endHook
	err = guard.Call(func() (err error) {
		if f.opts.OnFetch != nil {
			hook = f.opts.OnFetch(f.step)
		}
		j, err = f.pass.next(f.ctx, run)
		return err
	})
	if err != nil {
		return nil, hook.report(err)
	}
	j.hook = hook
	return j, nil
}

func (f *fetching[D]) loadPart(j *batchJob[D], i int) error { return j.part(i).finish(f.ctx) }

// end finishes a job, unless loading it has failed.
func (f *fetching[D]) end(j *batchJob[D], err error) error {
	if err == nil {
		err = guard.Call(func() error { return f.finish(j) })
	}
	if err == nil {
		f.fetched()
	}
	return j.hook.report(err)
}

// An endHook is what [Options.OnFetch] has returned, if anything.
type endHook func(error)

// report passes the outcome of a job through the hook.
func (h endHook) report(err error) error {
	if h == nil {
		return err
	}
	outcome := err
	if errors.Is(err, errEnd) {
		outcome = io.EOF
	}
	return cmp.Or(err, guard.Call(func() error { h(outcome); return nil }))
}

func (f *fetching[D]) finish(j *batchJob[D]) error {
	err := j.finish()
	if j.loan != nil {
		f.loans.add(j.loan)
	}
	return err
}

// commit counts the jobs' bad samples and records the jobs, in order. It returns how many may
// be handed out, and why the next may not.
func (f *fetching[D]) commit(jobs ...*batchJob[D]) (n int, err error) {
	entries := make([]iterstate.Entry, 0, len(jobs))
	for _, j := range jobs {
		if err = j.countBad(&f.leftOut, f.opts.MaxBad); err != nil {
			break
		}
		entries = append(entries, j.entry)
	}
	if err := record(f.opts.Recorder, entries...); err != nil {
		return 0, err
	}
	return len(entries), err
}

// A finisher does steps 2 and 3 for a prefetcher. [fetching] is one, and explains the methods.
type finisher[D any] interface {
	loadPart(j *batchJob[D], i int) error
	end(j *batchJob[D], err error) error
	commit(jobs ...*batchJob[D]) (n int, err error)
}

// readingOnly is the finisher that reads cairn's own sets, and leaves the rest of each job to another
// fetcher. A read's error stays with its job, since that may never be asked for.
type readingOnly[D any] struct{ ctx context.Context }

func (r readingOnly[D]) loadPart(j *batchJob[D], i int) error {
	j.part(i).readOwn(r.ctx)
	return nil
}

func (readingOnly[D]) end(_ *batchJob[D], err error) error { return err }

func (readingOnly[D]) commit(jobs ...*batchJob[D]) (int, error) { return len(jobs), nil }

// A directFetcher does all the work on the caller's goroutine.
type directFetcher[D any] struct{ *fetching[D] }

func (f *directFetcher[D]) take(ctx context.Context) (_ *batchJob[D], alive bool, err error) {
	uninterrupted := context.AfterFunc(ctx, f.cancel)
	j, err := f.begin(runSerially)
	if err == nil {
		err = f.end(j, j.loadAll(f.ctx))
	}
	if err == nil {
		_, err = f.commit(j)
	}
	return j, uninterrupted() && err == nil, err
}

func runSerially(n int, f func(i int) error) error {
	for i := range n {
		if err := f(i); err != nil {
			return err
		}
	}
	return nil
}

func (*directFetcher[D]) hasReady() bool { return false }

func (f *directFetcher[D]) stop() {
	f.cancel()
	f.closePass()
}
