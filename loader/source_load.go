package loader

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// A reader adds to a load the steps that set out[i] to the sample at refs[i]. It reads nothing
// itself. On the way down to the data, each stage rewrites the refs in terms of the stage before it.
type reader[T any] func(l *load, refs []ref, out []T)

// A load is the work of getting some samples. It has two halves, so that cairn's own reading
// can run ahead while the user's functions wait for their turn.
type load struct {
	// own holds the reads of cairn's data sets, which may run at any time, on any goroutine.
	own []step
	// rest runs after those, in order.
	rest []step
	// remote is set if an own step may wait for a store.
	remote bool
	// presized is set if each sample already has room, which any of the data sets can fill.
	presized bool
	// planned is set once a job has added its steps.
	planned bool
	// err is that of the own steps, once they have run.
	err error
}

type step func(context.Context) error

func (l *load) then(s step) { l.rest = append(l.rest, s) }

// readOwn runs the own steps, and keeps their error for finish.
func (l *load) readOwn(ctx context.Context) {
	if l.remote && len(l.own) > 1 {
		var reads errgroup.Group
		for _, s := range l.own {
			reads.Go(func() error { return s(ctx) })
		}
		l.err = reads.Wait()
	} else {
		l.run(ctx, l.own)
	}
	l.own = nil
}

// finish runs all the steps that are left.
func (l *load) finish(ctx context.Context) error {
	l.readOwn(ctx)
	l.run(ctx, l.rest)
	l.rest = nil
	return l.err
}

func (l *load) run(ctx context.Context, steps []step) {
	for _, s := range steps {
		if l.err == nil {
			l.err = s(ctx)
		}
	}
}

// readRouted has each sample read by the input whose index route returns. route also rewrites
// the ref for that input. An index of -1 leaves the sample zero.
func readRouted[T any](l *load, inputs []reader[T], refs []ref, out []T, route func(*ref) int) {
	chosen := make([][]int, len(inputs))
	for i := range refs {
		if k := route(&refs[i]); k >= 0 {
			chosen[k] = append(chosen[k], i)
		}
	}
	for k, places := range chosen {
		if len(places) == 0 {
			continue
		}
		part, values := make([]ref, len(places)), make([]T, len(places))
		for j, i := range places {
			part[j] = refs[i]
			if l.presized {
				values[j] = out[i]
			}
		}
		inputs[k](l, part, values)
		l.then(func(context.Context) error {
			for j, i := range places {
				refs[i], out[i] = part[j], values[j]
			}
			return nil
		})
	}
}

func readers[T any](sources []node[T]) []reader[T] {
	reads := make([]reader[T], len(sources))
	for i, s := range sources {
		reads[i] = s.read
	}
	return reads
}
