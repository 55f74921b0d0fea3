package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
)

// Grouping by length
//
// Bucket and PackBestFit know every sample's length in advance, so their result is indexed: all
// ranks know how many groups an epoch has, and a state is one position.
//
// The samples are sorted into classes of nearly equal length, and the groups are planned once, as
// places in that sorted list. Each epoch then shuffles the samples within their classes, and the
// order of the groups. So groups are drawn anew while their number stays the same.

// A grouper makes a G of some samples of a source.
type grouper[T, G any] struct {
	src    Source[T]
	length func(T) int
	byUser bool // length is the user's function
	// lengths holds that of each sample, or unreadable. It is nil until they are measured.
	lengths         []int
	workers, maxBad int
	longest         int // that fits a group
	dropLong        bool

	// classOf rounds a length up. arrange returns the groups of a falling list of such
	// lengths, as indexes into that list.
	classOf func(length int) int
	arrange func(classes []int32) groupList
	join    func(Group[T]) G
}

// A groupList holds groups end to end.
type groupList struct{ places, ends []int32 }

func (l *groupList) at(i int64) []int32 {
	if i == 0 {
		return l.places[:l.ends[0]]
	}
	return l.places[l.ends[i-1]:l.ends[i]]
}

// A groupPlan is the groups of every epoch.
type groupPlan struct {
	groupList
	lengths []int32 // by the samples' indexes
	// sorted holds the indexes of the samples, the longest class first. A class begins at each of classStarts.
	sorted, classStarts []int32
}

// unreadable is the length of a sample that failed when it was measured. It keeps a place, and
// fails again there, where Options.MaxBad applies.
const unreadable = -1

// source returns the groups. line is the stage's line, but for what the lengths decide.
func (g grouper[T, G]) source(ctx context.Context, line fingerprint.Grouping) (_ Source[G], err error) {
	in := g.src.node(reordering(setting{}))
	if err := cmp.Or(
		in.err,
		require(in.indexed(), "a stream cannot be grouped by length: filter or unpack the data beforehand, or read it into a slice for FromSlice"),
		require(in.length != unbounded, "an endless source cannot be grouped by length: call Repeat later"),
		require(in.length <= math.MaxInt32, "%d samples are too many to group by length", in.length),
		require(g.lengths == nil || int64(len(g.lengths)) == in.length, "there are %d Lengths for %d samples", len(g.lengths), in.length),
		require(!slices.ContainsFunc(g.lengths, func(n int) bool { return n < 0 }), "Lengths cannot be negative"),
	); err != nil {
		return Source[G]{}, fmt.Errorf("loader: %w", err)
	}
	if g.lengths == nil {
		if g.lengths, err = g.measure(ctx, in.length); err != nil {
			return Source[G]{}, err
		}
	}
	plan, err := g.plan()
	if err != nil {
		return Source[G]{}, fmt.Errorf("loader: %w", err)
	}
	g.lengths, line.Count, line.Lengths = nil, int64(len(plan.ends)), stablehash.All(plan.lengths)

	return stage(g.src, reordering, func(s node[T], set setting) node[G] {
		if s.length != in.length {
			return invalid[G](fmt.Errorf("the source had %d samples when it was measured, but has %d in this run", in.length, s.length))
		}
		r := s.withRepeatCounts().then(&line).keyedBy(groupTag, line.Seed).rearranged()
		r.length, r.tokens, r.traits = line.Count, anyLength, r.traits|unstableIDs
		r.sampleBytes = (r.sampleBytes + sampleOverhead) * max(int64(len(plan.places))/max(line.Count, 1), 1)
		if g.byUser {
			r = r.callingUser()
		}
		return node[G]{spec: r, read: (&groupReader[T, G]{g, plan, s, set, r.key}).read}
	}), nil
}

// measure reads all samples once.
func (g grouper[T, G]) measure(ctx context.Context, samples int64) ([]int, error) {
	asPlanned := stage(g.src, reordering, func(s node[T], _ setting) node[T] {
		return node[T]{spec: s.spec, read: func(l *load, refs []ref, out []T) {
			for i := range refs {
				refs[i].firstEpochOrder = true
			}
			s.read(l, refs, out)
		}}
	})
	measured := Map(asPlanned, func(_ Sample, sample T) (int, error) { return g.lengthOf(sample) })
	data, err := New(measured, Options{Batch: 256, Workers: g.workers, Prefetch: g.workers, MaxBad: g.maxBad})
	if err != nil {
		return nil, err
	}
	lengths := slices.Repeat([]int{unreadable}, int(samples))
	for b, err := range data.All(ctx) {
		if err != nil {
			return nil, errors.Join(fmt.Errorf("loader: measuring the lengths: %w", cmp.Or(errors.Unwrap(err), err)), data.Close())
		}
		for i, n := range b.Data {
			lengths[b.positions[i]] = n
		}
	}
	return lengths, data.Close()
}

func (g grouper[T, G]) lengthOf(sample T) (int, error) {
	n := g.length(sample)
	if n < 0 {
		return 0, fmt.Errorf("its length is %d", n)
	}
	return n, nil
}

func (g grouper[T, G]) plan() (*groupPlan, error) {
	p := &groupPlan{lengths: make([]int32, len(g.lengths)), sorted: make([]int32, 0, len(g.lengths))}
	classes := make([]int32, len(g.lengths))
	for i, n := range g.lengths {
		p.lengths[i] = int32(min(n, math.MaxInt32))
		if n <= g.longest {
			p.sorted, classes[i] = append(p.sorted, int32(i)), int32(g.classOf(max(n, 0)))
		}
	}
	if long := len(g.lengths) - len(p.sorted); long > 0 && (!g.dropLong || len(p.sorted) == 0) {
		return nil, fmt.Errorf("%d of the %d samples are longer than %d, and the longest has %d: truncate them in an earlier Map, allow more tokens, or set DropLong",
			long, len(g.lengths), g.longest, slices.Max(g.lengths))
	}
	slices.SortFunc(p.sorted, func(a, b int32) int { return cmp.Or(cmp.Compare(classes[b], classes[a]), cmp.Compare(a, b)) })
	falling := make([]int32, len(p.sorted))
	for place, i := range p.sorted {
		falling[place] = classes[i]
		if place == 0 || falling[place] != falling[place-1] {
			p.classStarts = append(p.classStarts, int32(place))
		}
	}
	p.classStarts, p.groupList = append(p.classStarts, int32(len(p.sorted))), g.arrange(falling)
	return p, nil
}

// sampleAt returns the index of the sample that takes a place in the epoch of a key.
func (p *groupPlan) sampleAt(key uint64, place int32) int64 {
	next, _ := slices.BinarySearch(p.classStarts, place+1)
	start, end := int64(p.classStarts[next-1]), int64(p.classStarts[next])
	return int64(p.sorted[start+stablehash.Permute(stablehash.Hash(key, uint64(start)), end-start, int64(place)-start)])
}

// A groupReader reads the groups of a plan.
type groupReader[T, G any] struct {
	grouper[T, G]
	*groupPlan
	input node[T]
	setting
	key uint64
}

func (g *groupReader[T, G]) read(l *load, refs []ref, out []G) {
	var all []ref
	var planned []int32
	starts := make([]int, 1, len(refs)+1)
	for _, r := range refs {
		key := stablehash.Hash(g.key, uint64(r.epoch))
		if r.firstEpochOrder {
			key = stablehash.Hash(g.key, 0)
		}
		for _, place := range g.at(stablehash.Permute(key, int64(len(g.ends)), r.index)) {
			r.index, r.firstEpochOrder = g.sampleAt(key, place), true
			all, planned = append(all, r), append(planned, g.groupPlan.lengths[r.index])
		}
		starts = append(starts, len(all))
	}
	samples := make([]T, len(all))
	g.input.read(l, all, samples)
	l.then(func(ctx context.Context) error {
		err := each(ctx, all, func(i int) error { return g.checkLength(samples[i], int(planned[i])) })
		for i := 0; i < len(refs) && err == nil; i++ {
			lo, hi := starts[i], starts[i+1]
			out[i] = g.join(g.gather(&refs[i], all[lo:hi], samples[lo:hi], planned[lo:hi]))
		}
		return err
	})
}

func (g grouper[T, G]) checkLength(sample T, planned int) error {
	switch n, err := g.lengthOf(sample); {
	case err != nil || n == planned:
		return err
	case planned == unreadable:
		return errors.New("it failed when the lengths were measured, so no group has room for it")
	default:
		return fmt.Errorf("its length is %d, but its group was planned for %d: a Map that changes lengths at random must come after the grouping", n, planned)
	}
}

// gather returns the good samples of a group, and has its ref stand for all of them.
func (g *groupReader[T, G]) gather(group *ref, refs []ref, samples []T, lengths []int32) (good Group[T]) {
	var members, bad []member
	group.id, group.source = refs[0].id, refs[0].source
	for i := range refs {
		switch r := &refs[i]; {
		case r.bad == errSkipped || r.bad == errWithdrawn || containsSample(g.skippedSamples, r.name()):
		case r.bad != nil:
			bad = append(bad, member{Sample: r.name(), epoch: r.epoch, bad: r.bad})
		default:
			// A buffer of a lane has to find the same ids again, whatever has been skipped since.
			if len(members) == 0 && group.position != unplaced {
				group.id, group.source = r.id, r.source
			}
			members, group.digest = append(members, r.all()...), stablehash.Hash(group.digest, r.digest)
			good.Samples, good.IDs, good.Length = append(good.Samples, samples[i]), append(good.IDs, r.id), max(good.Length, int(lengths[i]))
			if g.input.has(named) {
				good.Sources = append(good.Sources, r.source)
			}
		}
	}
	if len(members) == 0 {
		group.bad = errSkipped
	}
	group.members = new(append(members, bad...))
	return good
}
