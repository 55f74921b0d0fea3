package loader

import (
	"context"
	"math/rand/v2"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// A Sample tells a user's function which sample it has been given.
type Sample struct {
	ID     int64  // in the data set
	Source string // as in [Batch.Sources]
	Epoch  int64  // counted from 0
	// Position is the place in the global order. It is -1 if a later stage of
	// a stream has yet to decide the position.
	Position int64

	generator *generator
}

func (r *ref) sample(g *generator) Sample { return Sample{r.id, r.source, r.epoch, r.position, g} }

// A generator is seeded on first use.
type generator struct {
	seed uint64
	pcg  rand.PCG
	rand *rand.Rand
}

// Rand returns the sample's own random generator, the same one on each call.
// Its numbers depend on the seeds, the stage, and the sample's place in that
// stage's input: never on workers, ranks, batch size or where a run resumed.
func (s Sample) Rand() *rand.Rand {
	g := s.generator
	if g == nil { // a Sample literal, as in a user's test
		g = &generator{seed: stablehash.Hash(uint64(s.ID), uint64(s.Epoch), uint64(s.Position))}
	}
	if g.rand == nil {
		g.pcg.Seed(g.seed, stablehash.Hash(g.seed))
		g.rand = rand.New(&g.pcg)
	}
	return g.rand
}

// Map returns the results of f on the samples of src. With several workers f is
// called concurrently. It must give the same result each time that it sees the
// same sample, so it takes its randomness from [Sample.Rand].
//
// A run refuses to resume if f has come to give other results. For a loader that
// works alone, change [Options.Version] when f changes.
func Map[T, U any](src Source[T], f func(Sample, T) (U, error)) Source[U] {
	return stage(src, sameSetting, func(src node[T], _ setting) node[U] {
		if err := require(f != nil, "the function for Map is nil"); err != nil {
			return invalid[U](err)
		}
		r := src.deferringCall().then(&fingerprint.Map{}).keyedBy(mapTag, 0)
		r.blocks, r.tokens = src.blocks, anyLength
		if !src.indexed() {
			return node[U]{spec: r, open: func(sh share, saved []byte) lane[U] {
				return &mapLane[T, U]{openCounted(src, sh, saved), sh.key(r.key), f}
			}}
		}
		return node[U]{spec: r, read: func(l *load, refs []ref, out []U) {
			generators := make([]generator, len(refs))
			for i := range refs {
				generators[i].seed = stablehash.Hash(r.key, refs[i].salt, uint64(refs[i].epoch), uint64(refs[i].index))
			}
			in := make([]T, len(refs))
			src.read(l, refs, in)
			l.then(func(ctx context.Context) error {
				return each(ctx, refs, func(i int) (err error) {
					out[i], err = f(refs[i].sample(&generators[i]), in[i])
					return err
				})
			})
		}}
	})
}

type mapLane[T, U any] struct {
	counted[T]
	key uint64
	f   func(Sample, T) (U, error)
}

func (l *mapLane[T, U]) next(ctx context.Context) (item[U], error) {
	in, err := l.input.next(ctx)
	if err != nil {
		return item[U]{}, err
	}
	seed := stablehash.Hash(l.key, uint64(l.n))
	l.n++
	return deferCall(in, func(r *ref, value T) (U, error) { return l.f(r.sample(&generator{seed: seed}), value) }), nil
}

func (e *explainer) mapped(s *storedStage, r *wire.Reader) {
	e.add(s, "has passed %d samples", e.counted(s, r))
}

// deferCall returns an item whose value f will compute from in's value.
func deferCall[T, U any](in item[T], f func(*ref, T) (U, error)) item[U] {
	value, compute := in.value, in.compute
	return item[U]{ref: in.ref, compute: func(ctx context.Context, r *ref) (out U, err error) {
		input := value
		if compute != nil {
			if input, err = compute(ctx, r); err != nil {
				return out, err
			}
		}
		err = r.try(ctx, func() (err error) {
			out, err = f(r, input)
			return err
		})
		return out, err
	}}
}
