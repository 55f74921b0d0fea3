package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// A ZipMode says what [Zip] does when one of its sources ends before the other.
type ZipMode int

const (
	// Shortest ends with the shorter source.
	Shortest ZipMode = iota
	// Cycle repeats the shorter source until the longer has ended.
	Cycle
	// Longest goes on without the shorter source; see [Pair].
	Longest
)

func (m ZipMode) String() string {
	if m < Shortest || m > Longest {
		return fmt.Sprintf("ZipMode(%d)", int(m))
	}
	return [...]string{"Shortest", "Cycle", "Longest"}[m]
}

// A Pair is a sample of a [Zip]. Under [Longest], the side whose source has
// ended is zero, and is not marked as present.
type Pair[A, B any] struct {
	First               A
	Second              B
	HasFirst, HasSecond bool
}

// Zip returns the samples of two sources side by side. A pair has the id of its
// first sample, or else of its second. Nest calls for more sources, and see
// [Concat] for one after another.
//
// If either is a stream they run as one lane, since lanes would pair other
// samples, and end at different places. Endless streams that are split by rank
// are zipped within each rank.
func Zip[A, B any](mode ZipMode, first Source[A], second Source[B]) Source[Pair[A, B]] {
	return Source[Pair[A, B]]{func(set setting) node[Pair[A, B]] {
		return zip(mode, first.node(reordering(set)), second.node(reordering(set)))
	}}
}

func zip[A, B any](mode ZipMode, first node[A], second node[B]) node[Pair[A, B]] {
	if err := cmp.Or(
		first.err, second.err,
		require(mode >= Shortest && mode <= Longest, "%v is not a mode of Zip", mode),
		require(mode != Cycle || first.length != 0 && second.length != 0, "a source without samples cannot be cycled"),
	); err != nil {
		return invalid[Pair[A, B]](err)
	}
	r := spec{}.withInput("first", first.spec).withInput("second", second.spec)
	r = r.withRepeatCounts().then(&fingerprint.Zip{Mode: mode.String()})
	r.sizes, r.tokens, r.sampleBytes = nil, anyLength, first.sampleBytes+second.sampleBytes
	if mode == Cycle {
		r.traits |= repeated
	}
	if r.has(repeated) {
		r.traits |= unstableIDs // A pair has the id of its first sample, whose partner varies.
	}
	z := zipper[A, B]{mode, first, second}
	lengths := []int64{first.length, second.length}
	finite := slices.DeleteFunc(slices.Clone(lengths), func(n int64) bool { return n == unbounded })
	indexed := first.indexed() && second.indexed()
	switch {
	case len(finite) == 0, len(finite) == 1 && mode != Shortest:
		r.length = unbounded
	case !indexed:
		r.length = unknown
	case mode == Shortest:
		r.length = slices.Min(finite)
	default:
		r.length = slices.Max(finite)
	}
	if indexed {
		return node[Pair[A, B]]{spec: r, read: z.read}
	}
	if len(finite) > 0 || !r.has(rankLanes) {
		r.traits |= oneLane
	}
	return node[Pair[A, B]]{spec: r.needingValues(), open: z.open}
}

type zipper[A, B any] struct {
	mode   ZipMode
	first  node[A]
	second node[B]
}

// pair joins two samples, either of which may be absent.
func pair[A, B any](a item[A], hasA bool, b item[B], hasB bool) item[Pair[A, B]] {
	r := a.ref
	if !hasA {
		r = b.ref
	}
	r.digest, r.bad = stablehash.Hash(a.digest, b.digest), cmp.Or(a.bad, b.bad)
	if hasA && hasB && (a.members != nil || b.members != nil || a.name() != b.name()) {
		r.members = new(slices.Concat(a.all(), b.all()))
	}
	return item[Pair[A, B]]{ref: r, value: Pair[A, B]{a.value, b.value, hasA, hasB}}
}

func (z zipper[A, B]) read(l *load, refs []ref, out []Pair[A, B]) {
	as, aRefs := readSide(l, z.first, z.mode, 0, refs)
	bs, bRefs := readSide(l, z.second, z.mode, 1, refs)
	l.then(func(context.Context) error {
		for i, r := range refs {
			it := pair(item[A]{ref: aRefs[i], value: as[i]}, reaches(z.first, z.mode, r.index),
				item[B]{ref: bRefs[i], value: bs[i]}, reaches(z.second, z.mode, r.index))
			refs[i], out[i] = it.ref, it.value
		}
		return nil
	})
}

func reaches[T any](s node[T], mode ZipMode, index int64) bool {
	return mode == Cycle || s.length == unbounded || index < s.length
}

func readSide[T any](l *load, s node[T], mode ZipMode, side uint64, refs []ref) ([]T, []ref) {
	refs, values := slices.Clone(refs), make([]T, len(refs))
	readRouted(l, []reader[T]{s.read}, refs, values, func(r *ref) int {
		if !reaches(s, mode, r.index) {
			return -1
		}
		if mode == Cycle && s.length != unbounded {
			r.epoch, r.index = innerEpoch(r.epoch, Forever, r.index/s.length), r.index%s.length
		}
		r.enter("", side)
		return 0
	})
	return values, refs
}

// A zipSide is one input of a zipLane.
type zipSide[T any] struct {
	lane[T]
	cycle *repeatLane[T] // the same lane, under Cycle
}

func openSide[T any](s node[T], mode ZipMode, side uint64, sh share, saved []byte) zipSide[T] {
	sh.origin.enter("", side)
	if mode != Cycle {
		return zipSide[T]{lane: s.lane(sh, saved)}
	}
	cycle := openRepeat(s, Forever, sh, saved)
	return zipSide[T]{cycle, cycle}
}

// pull returns the next sample if there is one, and whether the source has been
// read to its end at least once.
func (s zipSide[T]) pull(ctx context.Context) (it item[T], has, exhausted bool, err error) {
	it, err = nextValue(ctx, s.lane)
	if errors.Is(err, errEnd) {
		return item[T]{}, false, true, nil
	}
	return it, true, s.cycle != nil && s.cycle.n > 0, err
}

type zipLane[A, B any] struct {
	mode   ZipMode
	ended  bool
	first  zipSide[A]
	second zipSide[B]
}

func (z zipper[A, B]) open(sh share, saved []byte) lane[Pair[A, B]] {
	ended, sides := readZipState(wire.NewReader(saved))
	return &zipLane[A, B]{z.mode, ended, openSide(z.first, z.mode, 0, sh, sides[0]), openSide(z.second, z.mode, 1, sh, sides[1])}
}

func (l *zipLane[A, B]) next(ctx context.Context) (none item[Pair[A, B]], err error) {
	if l.ended {
		return none, errEnd
	}
	a, hasA, exhaustedA, err := l.first.pull(ctx)
	if err != nil {
		return none, err
	}
	b, hasB, exhaustedB, err := l.second.pull(ctx)
	if err != nil {
		return none, err
	}
	l.ended = exhaustedA && exhaustedB || l.mode == Shortest && (exhaustedA || exhaustedB)
	if l.ended {
		return none, errEnd
	}
	return pair(a, hasA, b, hasB), nil
}

func (l *zipLane[A, B]) save(b []byte) ([]byte, error) {
	b, err := appendLane(wire.AppendBool(b, l.ended), l.first.lane)
	if err != nil {
		return nil, err
	}
	return appendLane(b, l.second.lane)
}

// appendLane appends the state of one of several inputs, after its length.
func appendLane[T any](b []byte, l lane[T]) ([]byte, error) {
	state, err := l.save(nil)
	return wire.AppendBytes(b, state), err
}

func readZipState(r *wire.Reader) (ended bool, sides [2][]byte) {
	return r.Bool(), [2][]byte{r.Bytes(), r.Bytes()}
}

func (e *explainer) zip(s *storedStage, r *wire.Reader) {
	ended, sides := readZipState(r)
	for i, input := range s.inputs {
		if repeats(s.Stage) { // openSide adds a Repeat that the fingerprint does not show.
			line := fingerprint.Line{Prefix: input.Prefix, Stage: &fingerprint.Repeat{}}
			input = &storedStage{Line: line, inputs: []*storedStage{input}, stream: true}
		}
		e.stage(input, sides[i])
	}
	if ended {
		e.add(s, "has ended")
	}
}

func (l *zipLane[A, B]) close() error { return errors.Join(l.first.close(), l.second.close()) }
