package checkpoint

import (
	"context"
	"slices"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/iterstate"
)

// A scope says how the ranks' copies of an item relate.
type scope int

const (
	replicated scope = iota // equal on all, apart from tensors that are shards
	perRank
	rankZero
)

// A marked item is one with a scope or a mark of its own.
type marked struct {
	Item
	scope    scope
	optional bool
	// dropped holds the prefixes of the stored tensors that a load passes over.
	dropped []string
}

func marksOf(item Item) marked {
	if m, ok := item.(marked); ok {
		return m
	}
	return marked{Item: item}
}

// PerRank marks an item of which each rank has its own, such as a generator for
// dropout. A load at another world size is then refused.
//
// Without a mark, an item must be equal on all ranks, which each save checks,
// and it is written once. For a tensor that is divided, see [Tensor.ShardOf].
func PerRank(item Item) Item {
	m := marksOf(item)
	m.scope = perRank
	return m
}

// FromRankZero marks an item that may differ among the ranks, but of which rank
// 0's is good enough for all, such as running statistics.
func FromRankZero(item Item) Item {
	m := marksOf(item)
	m.scope = rankZero
	return m
}

// Optional marks an item that a load leaves as it is if the checkpoint lacks it.
// For single tensors, see [Tensor.Optional].
func Optional(item Item) Item {
	m := marksOf(item)
	m.optional = true
	return m
}

// Drop marks an item of [Tensors] that no longer has some of the checkpoint's, such as those of a
// head. A load passes over the tensors that the item lacks and whose names start with one of the prefixes.
// Drop(Tensors{}, "") passes over a whole item of any kind.
func Drop(item Item, prefixes ...string) Item {
	m := marksOf(item)
	m.dropped = slices.Concat(m.dropped, prefixes)
	return m
}

// Iterator returns an [Item] for a loader's state. A save merges those of all
// ranks into one, and a load sets *p to that, for a loader of any world size to restore.
func Iterator(p *iterstate.State) Item { return iterator{p} }

type iterator struct{ state *iterstate.State }

func (iterator) kind() catalog.Kind { return catalog.Binary }

func (it iterator) check() error {
	if it.state == nil {
		return errNilPointer
	}
	return nil
}

func (it iterator) capture(p *part) (err error) {
	p.data, err = it.state.MarshalBinary()
	p.merged = true
	return err
}

func (it iterator) prepare(ctx context.Context, r *restore, entry catalog.Item) error {
	return Binary(it.state).prepare(ctx, r, entry)
}
