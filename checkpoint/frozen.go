package checkpoint

import (
	"maps"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
)

// A history is what a rank knows of its earlier saves, so that it can have the
// store clone the files of tensors that do not change.
type history struct {
	// sums holds the digest of each tensor that has never changed, and changed
	// the rest, which are not looked at again. Both go by item and tensor.
	sums    map[[2]string]xxh3.Uint128
	changed map[[2]string]bool
	// last and beforeLast hold the frozen files of two checkpoints, by content.
	last, beforeLast map[xxh3.Uint128]storedFile
}

type storedFile struct {
	id   catalog.ID
	file catalog.File
}

// A group is tensors that go into files of their own. It has their digests if
// they are all frozen.
type group struct {
	tensors Tensors
	sums    map[string]xxh3.Uint128
}

// divide sets an item's frozen tensors apart, if they are at least a quarter of
// it. A few constants are not worth a second file.
func (h *history) divide(item string, ts Tensors) []group {
	if h.sums == nil {
		h.sums, h.changed = make(map[[2]string]xxh3.Uint128), make(map[[2]string]bool)
	}
	frozen, live := maps.Clone(ts), maps.Clone(ts)
	maps.DeleteFunc(frozen, func(name string, _ Tensor) bool { return h.changed[[2]string{item, name}] })
	sums := frozen.sums()
	for name, sum := range sums {
		key := [2]string{item, name}
		if was, seen := h.sums[key]; seen && was != sum {
			h.changed[key] = true
			delete(frozen, name)
			continue
		}
		h.sums[key] = sum
		delete(live, name)
	}
	switch {
	case len(live) == 0:
		return []group{{frozen, sums}}
	case 4*frozen.size() < ts.size():
		return []group{{tensors: ts}}
	}
	return []group{{tensors: live}, {frozen, sums}}
}

func (ts Tensors) size() (n int) {
	for _, t := range ts {
		n += len(t.data)
	}
	return n
}

// source returns a file with that content for the next checkpoint to clone.
//
// Clones may share their bytes, so it is taken from the checkpoint before the
// last. Neighbours then never share, and one damaged file leaves every second
// checkpoint whole.
//
// If only the newest is kept, it has to be the last. Should the one before that
// have outlived its pruning, the file is written anew, so that the checkpoints to
// come do not all share with it.
func (w *writer) source(content xxh3.Uint128) (storedFile, bool) {
	older, ok := w.history.beforeLast[content]
	if w.keep.Last != 1 {
		return older, ok
	}
	if ok {
		if kept, err := catalog.Committed(w.ctx, w.backend, older.id); kept || err != nil {
			return storedFile{}, false
		}
	}
	last, ok := w.history.last[content]
	return last, ok
}

func (h *history) committed(frozen map[xxh3.Uint128]storedFile) {
	h.beforeLast, h.last = h.last, frozen
}
