// Package loadertest checks that a source resumes exactly. Use it on a
// [loader.Dataset], a [loader.Iterator] or a sequence of your own, before a long
// run depends on it.
package loadertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// limit is how many samples of a long or endless source are checked.
const limit = 240

// TestSource reads src many times, stopping and resuming it at every position
// and with other workers, batch sizes and world sizes. It returns an error about
// the first difference from an unbroken run, as [reflect.DeepEqual] sees it:
//
//	if err := loadertest.TestSource(t.Context(), src); err != nil {
//		t.Fatal(err)
//	}
//
// It checks the first 240 samples. Give it a source that ends before that, and has
// no stages, since only then can it check that lanes get each sample once. A source
// that is split by rank is checked at a world size of 1.
func TestSource[T any](ctx context.Context, src loader.Source[T]) error {
	c := &checker[T]{ctx: ctx, src: src}
	for _, check := range []func() error{c.readWhole, c.repeatable, c.resumes, c.shares, c.elastic} {
		if err := check(); err != nil {
			return fmt.Errorf("loadertest: %w", err)
		}
	}
	return nil
}

type checker[T any] struct {
	ctx  context.Context
	src  loader.Source[T]
	want []T // of an unbroken run
	// states holds the state after each number of samples, from 0.
	states []iterstate.State
}

func (c *checker[T]) whole() bool { return len(c.want) < limit }

// read returns what a new loader yields in some steps from the given states, and
// its state before each step and after the last.
func (c *checker[T]) read(opts loader.Options, steps int, from ...iterstate.State) (got []T, states []iterstate.State, err error) {
	l, err := loader.New(c.src, opts)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if len(from) > 0 {
		if err := l.Restore(from...); err != nil {
			return nil, nil, err
		}
	}
	for step := 0; ; step++ {
		var stored iterstate.State
		raw, err := l.State().MarshalBinary()
		if err = errors.Join(err, stored.UnmarshalBinary(raw)); err != nil {
			return nil, nil, err
		}
		states = append(states, stored)
		if step == steps {
			return got, states, nil
		}
		b, err := l.Next(c.ctx)
		if errors.Is(err, io.EOF) {
			return got, append(states[:step], l.State()), nil
		}
		if err != nil {
			return nil, nil, err
		}
		got = append(got, b.Data...)
	}
}

func (c *checker[T]) readWhole() (err error) {
	c.want, c.states, err = c.read(loader.Options{}, limit)
	if err == nil && len(c.want) < 2 {
		return fmt.Errorf("the source has %d samples, too few to show anything", len(c.want))
	}
	return err
}

// compare checks got against the n samples from a position on.
func (c *checker[T]) compare(got []T, from, n int) error {
	want := c.want[from:min(from+n, len(c.want))]
	if !c.whole() {
		got = got[:min(len(got), len(want))]
	}
	for i := range min(len(got), len(want)) {
		if !reflect.DeepEqual(got[i], want[i]) {
			return fmt.Errorf("position %d holds %.200s, but held %.200s in an unbroken run", from+i, fmt.Sprint(got[i]), fmt.Sprint(want[i]))
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("%d samples came from position %d on, but %d in an unbroken run", len(got), from, len(want))
	}
	return nil
}

func (c *checker[T]) repeatable() error {
	got, _, err := c.read(loader.Options{Batch: 6, Workers: 4, Prefetch: 3}, limit/6)
	if err == nil {
		err = c.compare(got, 0, limit)
	}
	if err != nil {
		return fmt.Errorf("reading from the start again, with workers: %w", err)
	}
	return nil
}

func (c *checker[T]) resumes() error {
	for stop, state := range c.states {
		// A second stop shows whether a resumed iterator knows where it is.
		got, states, err := c.read(loader.Options{Batch: 3, Prefetch: stop % 2}, 3, state)
		if err == nil {
			var rest []T
			rest, _, err = c.read(loader.Options{Batch: 5}, 3, states[len(states)-1])
			got = append(got, rest...)
		}
		if err == nil {
			err = c.compare(got, stop, 24)
		}
		if err != nil {
			return fmt.Errorf("resuming after %d samples, and again after 9 more: %w", stop, err)
		}
	}
	return nil
}

// shares checks a bare stream of the user's: stages may rightly depend on lanes.
func (c *checker[T]) shares() error {
	if start := c.states[0]; len(start.Pipeline) > 1 || start.LaneCount < 2 {
		return nil
	}
	all, _, err := c.read(loader.Options{Lanes: 1}, limit)
	if err != nil || len(all) == limit {
		return err
	}
	for _, lanes := range []int{3, c.states[0].LaneCount} {
		got, _, err := c.read(loader.Options{Lanes: lanes}, limit)
		if err == nil {
			err = compareAsSets(got, all)
		}
		if err != nil {
			return fmt.Errorf("with %d shares instead of one: %w; each must hold its own part of the samples", lanes, err)
		}
	}
	return nil
}

func compareAsSets[T any](got, want []T) error {
	left := slices.Clone(want)
	for _, sample := range got {
		i := slices.IndexFunc(left, func(other T) bool { return reflect.DeepEqual(sample, other) })
		if i < 0 {
			return fmt.Errorf("%.200s came more often than in an unbroken run", fmt.Sprint(sample))
		}
		left = slices.Delete(left, i, i+1)
	}
	if len(left) > 0 {
		return fmt.Errorf("%d samples came, but %d in an unbroken run", len(got), len(want))
	}
	return nil
}

// elastic takes one step each on 2 and on 3 ranks, and the rest on one.
func (c *checker[T]) elastic() error {
	if c.hasFixedWorldSize() {
		return nil
	}
	var got []T
	states := c.states[:1]
	for _, world := range []int{2, 3} {
		var after []iterstate.State
		for rank := range world {
			part, own, err := c.read(loader.Options{Batch: 6, Rank: rank, World: world, UnevenEnds: true}, 1, states...)
			if err != nil {
				return fmt.Errorf("rank %d of %d: %w", rank, world, err)
			}
			got, after = append(got, part...), append(after, own[len(own)-1])
		}
		states = after
	}
	rest, _, err := c.read(loader.Options{}, limit-len(got), states...)
	if err == nil {
		err = compareAsSets(append(got, rest...), c.want)
	}
	if err != nil {
		return fmt.Errorf("going from 2 ranks to 3, and to 1: %w", err)
	}
	return nil
}

func (c *checker[T]) hasFixedWorldSize() bool {
	_, states, err := c.read(loader.Options{World: 2, UnevenEnds: true}, 0)
	return err != nil || !slices.Equal(states[0].Pipeline, c.states[0].Pipeline)
}
