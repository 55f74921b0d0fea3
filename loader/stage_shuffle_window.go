package loader

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// ShuffleWindow returns a stream in which each lane reads size samples, yields
// them in a random order, and then reads the next. A loader thus holds size
// samples for each lane that it runs, and a resume reads each lane's window again.
// A window that holds the end of an epoch yields that epoch's samples first.
func (s Source[T]) ShuffleWindow(size int, seed uint64) Source[T] {
	return stage(s, inLanes, func(s node[T], set setting) node[T] {
		if err := require(size > 0, "a window of %d samples cannot be shuffled", size); err != nil {
			return invalid[T](err)
		}
		r := s.withRepeatCounts().then(&fingerprint.ShuffleWindow{Size: size, Seed: seed}).keyedBy(windowTag, seed)
		if set.format1 || len(s.mixes) > 0 || s.has(rankLanes) { // A mix may withdraw samples.
			r = r.uncounted()
		}
		return node[T]{spec: r, open: buffered(func(sh share, saved []byte) filler[T] {
			sh.replay = max(sh.replay, replayMany)
			return &window[T]{openCounted(s, sh.scattered(), saved), size, sh.key(r.key), !set.format1}
		})}
	})
}

type window[T any] struct {
	counted[T]
	size int
	key  uint64
	// byEpoch keeps the epochs in a window apart.
	byEpoch bool
}

func (w *window[T]) fill(ctx context.Context) (items []item[T], err error) {
	for len(items) < w.size {
		it, err := w.input.next(ctx)
		if errors.Is(err, errEnd) && len(items) > 0 {
			break
		}
		if err != nil {
			return nil, err
		}
		items = append(items, it)
	}
	stablehash.Shuffle(stablehash.Hash(w.key, uint64(w.n)), items)
	if w.byEpoch {
		sortEpochs(items)
	}
	w.n++
	return items, nil
}

func (e *explainer) window(s *storedStage, r *wire.Reader) {
	e.add(s, "%d samples into window %d", readBufferState(r).offset, e.counted(s, r))
}

// sortEpochs puts the samples of each source in the order of their epochs, within the
// places that the source has among items.
func sortEpochs[T any](items []item[T]) {
	if !slices.ContainsFunc(items, func(it item[T]) bool { return it.epoch != items[0].epoch }) {
		return
	}
	places := make(map[string][]int)
	for i := range items {
		places[items[i].source] = append(places[items[i].source], i)
	}
	shuffled := slices.Clone(items)
	for _, own := range places {
		sorted := slices.SortedStableFunc(slices.Values(own), func(a, b int) int { return cmp.Compare(shuffled[a].epoch, shuffled[b].epoch) })
		for i, from := range sorted {
			items[own[i]] = shuffled[from]
		}
	}
}
