package loader

import (
	"context"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// FlatMap returns a stream of all that f makes of each sample of src. The results
// have the id of their sample. The rules of [Map] apply to f. In particular, a
// resume calls it again for a sample whose results were only partly consumed.
func FlatMap[T, U any](src Source[T], f func(Sample, T) ([]U, error)) Source[U] {
	return stage(src, inLanes, func(src node[T], _ setting) node[U] {
		if err := require(f != nil, "the function for FlatMap is nil"); err != nil {
			return invalid[U](err)
		}
		r := src.then(&fingerprint.FlatMap{}).keyedBy(flatMapTag, 0).uncounted().callingUser()
		r.sizes = nil
		return node[U]{spec: r, open: buffered(func(sh share, saved []byte) filler[U] {
			return &flatMapper[T, U]{openCounted(src, sh.thinning(replayOne), saved), sh.key(r.key), f}
		})}
	})
}

type flatMapper[T, U any] struct {
	counted[T]
	key uint64
	f   func(Sample, T) ([]U, error)
}

func (m *flatMapper[T, U]) fill(ctx context.Context) ([]item[U], error) {
	in, err := nextValue(ctx, m.input)
	if err != nil {
		return nil, err
	}
	g := &generator{seed: stablehash.Hash(m.key, uint64(m.n))}
	m.n++
	var values []U
	err = in.try(ctx, func() (err error) {
		values, err = m.f(in.sample(g), in.value)
		return err
	})
	if in.bad != nil {
		values = make([]U, 1)
	}
	items := make([]item[U], len(values))
	for i, value := range values {
		items[i] = item[U]{ref: in.ref, value: value}
	}
	return items, err
}

func (e *explainer) flatMap(s *storedStage, r *wire.Reader) {
	e.add(s, "%d samples into the result of input %d", readBufferState(r).offset, e.counted(s, r))
}
