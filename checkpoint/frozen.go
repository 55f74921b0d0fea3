package checkpoint

import (
	"context"
	"errors"
	"io/fs"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
)

// A history is what a rank knows of its earlier saves, so that it can have the
// store clone the files of tensors that do not change.
type history struct {
	// sums holds a digest of each tensor that has never changed, and 0 for the rest, which
	// are not looked at again. It only decides which tensors share a file.
	sums map[tensorKey]uint64
	// last and beforeLast hold the frozen files of two checkpoints, by content.
	last, beforeLast map[xxh3.Uint128]storedFile
}

type storedFile struct {
	id   catalog.ID
	file catalog.File
}

// A group is tensors that go into files of their own.
type group struct {
	tensors []*outgoing
	frozen  bool
}

// hasChanged reports whether a tensor is known to change.
func (h *history) hasChanged(item string, t *namedTensor) bool {
	sum, seen := h.sums[keyOf(item, t)]
	return seen && sum == 0
}

// divide sets an item's frozen tensors apart, if they are at least a quarter of
// it. A few constants are not worth a second file.
func (h *history) divide(item string, own []outgoing) []group {
	if h.sums == nil {
		h.sums = make(map[tensorKey]uint64, len(own))
	}
	frozen, live := make([]*outgoing, 0, len(own)), make([]*outgoing, 0, len(own))
	var frozenSize, size int
	for i := range own {
		t, key := &own[i], keyOf(item, own[i].namedTensor)
		size += len(t.data)
		if was, seen := h.sums[key]; seen && (was == 0 || was != t.sum.Lo) {
			h.sums[key], live = 0, append(live, t)
			continue
		}
		h.sums[key], frozen, frozenSize = t.sum.Lo, append(frozen, t), frozenSize+len(t.data)
	}
	if 4*frozenSize < size {
		return []group{{append(live, frozen...), false}}
	}
	return []group{{live, false}, {frozen, true}}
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
//
// The tier always takes the last, since the durable store makes up for damage there.
func (s *Store) source(ctx context.Context, to destination, content xxh3.Uint128) (storedFile, bool) {
	older, ok := to.history.beforeLast[content]
	if s.keep.Last != 1 && !to.local {
		return older, ok
	}
	if ok && !to.local {
		if kept, err := catalog.Committed(ctx, to, older.id); kept || err != nil {
			return storedFile{}, false
		}
	}
	last, ok := to.history.last[content]
	return last, ok
}

// reuse gives a checkpoint a clone of an earlier file with that content, if it can.
func (s *Store) reuse(ctx context.Context, to destination, content xxh3.Uint128, id catalog.ID, name string) (catalog.File, bool) {
	from, ok := s.source(ctx, to, content)
	if !ok {
		return catalog.File{}, false
	}
	file, err := catalog.CloneFile(ctx, to.Backend, from.id, from.file, id, name)
	// In the tier, a failed try at this step may have left the file.
	expected := errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrNotExist) || to.local && errors.Is(err, fs.ErrExist)
	if err != nil && !expected && ctx.Err() == nil {
		s.log.WarnContext(ctx, "cannot reuse an unchanged file, so it is written again", "from", from.id, "error", err)
	}
	return file, err == nil
}

func (h *history) committed(frozen map[xxh3.Uint128]storedFile) {
	h.beforeLast, h.last = h.last, frozen
}
