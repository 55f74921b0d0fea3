package loader

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A pass yields the job of each batch from some state on. It hides the type of the samples.
type pass[D any] struct {
	next  func(ctx context.Context, run runner) (*batchJob[D], error)
	close func() error
}

// A passStarter starts a pass after a state.
type passStarter[D any] func(layout, iterstate.State) pass[D]

// A batchJob turns a draft into a batch: first its parts load the samples, and then finish
// sets jobResult, batch and loan.
type batchJob[D any] struct {
	jobWork
	finish func() error
	jobResult
	batch    Batch[D]
	loan     *loan // nil unless the batch is lent
	hook     endHook
	released atomic.Bool
}

// jobWork and jobResult do not depend on the type of the batch, so [Lend] passes them on whole.
type jobWork struct {
	last bool // no batch follows
	size int  // in samples
	// plan adds the samples from lo up to hi to a load.
	plan func(l *load, lo, hi int)
	// parts share out the samples. Different parts may be loaded concurrently.
	parts []load
}

// split divides the job into up to n parts, unless it has been divided, and returns their number.
func (j *jobWork) split(n int) int {
	if j.parts == nil {
		j.parts = make([]load, max(min(n, j.size), 1))
	}
	return len(j.parts)
}

// part returns the load of a part.
func (j *jobWork) part(i int) *load {
	l, n := &j.parts[i], len(j.parts)
	if lo, hi := i*j.size/n, (i+1)*j.size/n; !l.planned && lo < hi {
		l.planned = true
		j.plan(l, lo, hi)
	}
	return l
}

func (j *jobWork) loadAll(ctx context.Context) error {
	return runSerially(j.split(1), func(i int) error { return j.part(i).finish(ctx) })
}

type jobResult struct {
	entry iterstate.Entry
	// collated is the hash of what the user's collate function has returned, or zero.
	collated uint64
}

// An assembler makes batches of D out of samples of T.
type assembler[T, D any] struct {
	src Source[T]
	// collate gets the data of a released batch, or zero.
	collate        func(released D, samples []T) (D, error)
	collatesByUser bool
	// If D is the slice of the samples, those of a released batch go back to the data set by
	// way of rooms. Otherwise the data goes back to collate by way of released.
	rooms    chan room[T]
	released chan D
}

// A room is the memory of a batch's samples.
type room[T any] struct {
	samples []T
	// block is what the samples are cut from, if they are tokens of one length.
	block []int32
}

func (a *assembler[T, D]) roomFor(r *spec, n int) (m room[T]) {
	// Behind a function, old samples could be far larger than what the plan for reading ahead allows for.
	if !r.has(readsOwn) || !r.has(callsUser) || r.tokens > 0 {
		m, _ = reuse(a.rooms)
	}
	if cap(m.samples) < n {
		m.samples = make([]T, n)
	}
	m.samples = m.samples[:n]
	if rows, ok := any(&m.samples).(*[][]int32); ok && r.tokens > 0 && !r.has(streamed) {
		m.block = cutRows(*rows, m.block, r.tokens)
	}
	return m
}

func reuse[V any](free chan V) (v V, ok bool) {
	select {
	case v = <-free:
		return v, true
	default:
		return v, false
	}
}

func recycle[V any](free chan V, v V) {
	select {
	case free <- v:
	default:
	}
}

func (a *assembler[T, D]) startPass(l layout, from iterstate.State) pass[D] {
	set, _ := settingOf(from) // The loader has checked it.
	src := a.src.whole(set)
	c := newCutter(src, l, from)
	return pass[D]{close: c.close, next: func(ctx context.Context, run runner) (*batchJob[D], error) {
		if src.firstBatchErr != nil {
			return nil, src.firstBatchErr
		}
		d, err := c.cut(ctx, run)
		if err != nil {
			return nil, err
		}
		return a.newJob(&l, &src.spec, d), nil
	}}
}

func (a *assembler[T, D]) newJob(l *layout, r *spec, d *draft[T]) *batchJob[D] {
	j := &batchJob[D]{jobWork: jobWork{size: len(d.refs), last: d.last}}
	memory := a.roomFor(r, j.size)
	samples := memory.samples
	j.plan = func(l *load, lo, hi int) {
		l.presized = memory.block != nil
		d.read(l, lo, hi, samples[lo:hi])
	}
	j.finish = func() error {
		b := &j.batch
		var kept []T
		kept, b.Bad, j.entry = dropBad(r.traits, d, samples)
		if l.hashContents {
			j.entry.Contents = contents(kept)
		}
		b.IDs, b.Sources = slices.Clone(j.entry.IDs), slices.Clone(j.entry.Sources)
		b.positions, b.seed, b.block = j.entry.Positions, l.origin.salt, memory.block
		b.Step, b.Last, b.Micro = d.after.Step, d.last, l.schedule.Micro
		b.Epoch, b.EpochEnds = d.epoch, d.endsEpoch(*l)
		if l.tail == PadTail && (d.short || d.hasOmitted || len(kept) < len(samples)) {
			b.Pads = max(d.full-len(kept), 0)
			kept = append(kept, slices.Repeat([]T{padSample(d, samples, kept)}, b.Pads)...)
		}
		// Padding and dropping leave a sample in two elements, so such a slice cannot be reused.
		if len(kept) == len(samples) && b.Pads == 0 {
			b.release = func() {
				if !j.released.Swap(true) {
					recycle(a.rooms, memory)
					recycle(a.released, b.Data)
				}
			}
		}
		released, reused := reuse(a.released)
		err := guard.Call(func() (err error) { b.Data, err = a.collate(released, kept); return err })
		// The user's function need not cope with a batch whose samples were all omitted.
		if err != nil && (len(samples) > 0 || !d.hasOmitted) {
			return fmt.Errorf("collating the samples %v: %w", b.IDs, err)
		}
		// Reused memory may hold anything where collate has not written.
		if l.hashContents && a.collatesByUser && b.Pads == 0 && !reused {
			j.collated = stablehash.Content(b.Data)
		}
		return nil
	}
	return j
}

func contents[T any](samples []T) []uint64 {
	sums := make([]uint64, len(samples))
	for i, sample := range samples {
		sums[i] = stablehash.Content(sample)
	}
	return sums
}

// dropBad moves the good samples to the front, and returns them with their entry.
func dropBad[T any](t traits, d *draft[T], samples []T) (kept []T, bad []*SampleError, e iterstate.Entry) {
	n := len(samples)
	e = iterstate.Entry{Start: d.start, State: d.after, Positions: make([]int64, 0, n), IDs: make([]int64, 0, n)}
	kept = samples[:0]
	if d.spare {
		return kept, nil, e
	}
	for i := range d.refs {
		r := &d.refs[i]
		report := func(failure *SampleError) {
			failure.Position = r.position
			bad = append(bad, failure)
		}
		if r.members != nil {
			for _, m := range *r.members {
				if m.bad != nil {
					report(m.bad)
				} else if r.bad == nil {
					e.Members = append(e.Members, iterstate.Member{Of: len(kept), Sample: m.Sample})
				}
			}
		}
		if r.bad != nil {
			if r.bad != errSkipped {
				report(r.bad)
			}
			continue
		}
		kept, e.Positions, e.IDs = append(kept, samples[i]), append(e.Positions, r.position), append(e.IDs, r.id)
		if t.has(named) {
			e.Sources = append(e.Sources, r.source)
		}
		if t.has(digested) {
			e.Digests = append(e.Digests, r.digest)
		}
	}
	return kept, bad, e
}

// padSample returns what a batch is padded with.
func padSample[T any](d *draft[T], samples, kept []T) (pad T) {
	if len(kept) > 0 {
		return kept[len(kept)-1]
	}
	if d.spare && d.refs[0].bad == nil {
		return samples[0]
	}
	return pad
}

// countBad adds the job's bad samples to leftOut, and completes the job's state. It is called
// for the jobs in order.
func (j *batchJob[D]) countBad(leftOut *int64, limit int) error {
	bad := j.batch.Bad
	if over := *leftOut + int64(len(bad)) - int64(limit); over > 0 && len(bad) > 0 {
		return fmt.Errorf("more than %d bad samples: %w", limit, bad[max(int64(len(bad))-over, 0)])
	}
	*leftOut += int64(len(bad))
	j.entry.State.LeftOut = *leftOut
	j.batch.State = j.entry.State
	return nil
}

func record(r iterstate.Recorder, entries ...iterstate.Entry) error {
	if r == nil || len(entries) == 0 {
		return nil
	}
	return guard.Call(func() error { return r.Record(entries) })
}
