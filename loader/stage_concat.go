package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
)

// Concat returns the samples of the sources, one source after another. Only the
// last may be endless. [Batch.Sources] names them "0", "1" and so on.
//
// If the length of a stream is unknown, each lane moves on to the next source when its
// own share has ended, so the sources overlap where they meet, unless there is one lane.
//
// If a [Mix] follows another that [Source.Take] has cut short, the parts that they have
// in common go on where they were. To change weights, [Part.Schedule] is simpler, and works for streams.
func Concat[T any](sources ...Source[T]) Source[T] {
	sources = slices.Clone(sources)
	return Source[T]{func(set setting) node[T] {
		var taken map[partID]int64
		nodes, indexed := inputsOf(set, sources, func(i int, src Source[T], set setting) node[T] {
			if i > 0 && !set.format1 {
				set.taken = taken
			}
			s := src.node(set.within(strconv.Itoa(i)))
			taken = s.takenAfter(set.taken)
			return s
		})
		return concat(nodes, indexed, set.format1)
	}}
}

func concat[T any](sources []node[T], indexed, format1 bool) node[T] {
	if len(sources) == 0 {
		return invalid[T](errors.New("there are no sources to concatenate"))
	}
	r := spec{traits: named}
	var starts []int64 // as far as they are known
	for i, s := range sources {
		last := i == len(sources)-1
		if err := cmp.Or(
			s.err,
			require(last || s.length != unbounded, "source %d of a Concat is endless, so those after it would never come", i),
			require(s.length <= math.MaxInt64-max(r.length, 0), "a Concat has too many samples"),
		); err != nil {
			return invalid[T](err)
		}
		r = r.withInput(strconv.Itoa(i), s.spec)
		if !last {
			r = r.withRepeatCounts()
		}
		inStep := r.length >= 0 && (indexed || !format1 && !s.has(rankLanes))
		if inStep {
			starts = append(starts, r.length)
		}
		switch {
		case s.length == unbounded:
			r.length = unbounded
		case inStep && s.length >= 0:
			r.length += s.length
		default:
			r.length = unknown
		}
	}
	r = r.then(&fingerprint.Concat{Sources: len(sources)})
	if len(r.mixes) > 0 {
		r.traits |= sequenced
	}

	if !indexed {
		return node[T]{spec: r, open: func(sh share, saved []byte) lane[T] {
			current, input := readCounted(wire.NewReader(saved))
			l := &concatLane[T]{counted[T]{n: current}, sources, starts, sh}
			l.openSource(input)
			return l
		}}
	}
	r.countParts = func(n int64) (t partCounts) {
		for i, s := range sources {
			count := max(n-starts[i], 0)
			if s.length != unbounded {
				count = min(count, s.length)
			}
			t.add(strconv.Itoa(i), s.spec, count)
		}
		return t
	}
	return node[T]{spec: r, read: func(l *load, refs []ref, out []T) {
		readRouted(l, readers(sources), refs, out, func(r *ref) int {
			after, _ := slices.BinarySearch(starts, r.index+1)
			r.index -= starts[after-1]
			r.enter(strconv.Itoa(after-1), uint64(after-1))
			return after - 1
		})
	}}
}

// A concatLane counts the sources that it has finished.
type concatLane[T any] struct {
	counted[T]
	sources []node[T]
	starts  []int64
	share   share
}

func (l *concatLane[T]) openSource(saved []byte) {
	sh := l.share.scattered()
	sh.fresh = false
	if int(l.n) < len(l.starts) {
		sh = sh.after(l.starts[l.n])
	}
	sh.origin.enter(fmt.Sprint(l.n), uint64(l.n))
	l.input = l.sources[l.n].lane(sh, saved)
}

func (l *concatLane[T]) next(ctx context.Context) (item[T], error) {
	for {
		it, err := l.input.next(ctx)
		if !errors.Is(err, errEnd) || int(l.n) == len(l.sources)-1 {
			return it, err
		}
		err = l.input.close()
		l.n++
		l.openSource(nil)
		if err != nil {
			return it, err
		}
	}
}

func (e *explainer) concat(s *storedStage, r *wire.Reader) {
	current, input := readCounted(r)
	if current < 0 || current >= int64(len(s.inputs)) {
		r.Fail()
		return
	}
	e.stage(s.inputs[current], input)
	e.add(s, "in source %d", current)
}
