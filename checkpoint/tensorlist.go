package checkpoint

import (
	"slices"

	"github.com/zeebo/xxh3"
)

// A namedTensor is a tensor of a snapshot.
type namedTensor struct {
	name string
	Tensor
}

// A tensorList holds tensors of one item, sorted by name. Lists share their tensors, since a
// state may have so many that copies of them would outweigh their data.
type tensorList []*namedTensor

// list returns the tensors with the memory that they have now.
func (ts Tensors) list() tensorList {
	all, list := make([]namedTensor, len(ts)), make(tensorList, len(ts))
	for i, name := range ts.names() {
		all[i], list[i] = namedTensor{name, ts[name].current()}, &all[i]
	}
	return list
}

func (l tensorList) where(keep func(*namedTensor) bool) tensorList {
	return slices.DeleteFunc(slices.Clone(l), func(t *namedTensor) bool { return !keep(t) })
}

func (l tensorList) size() (n int) {
	for _, t := range l {
		n += len(t.data)
	}
	return n
}

// sums returns a digest of the data of each tensor that is chosen, and zero for the others.
func (l tensorList) sums(chosen func(*namedTensor) bool) []xxh3.Uint128 {
	sums := make([]xxh3.Uint128, len(l))
	inParallel(len(l), func(i int) {
		if chosen(l[i]) {
			sums[i] = xxh3.Hash128(l[i].data)
		}
	})
	return sums
}

// A tensorKey stands for the names of an item and a tensor, in maps that outlive a save.
type tensorKey uint64

func keyOf(item string, t *namedTensor) tensorKey {
	return tensorKey(xxh3.HashStringSeed(t.name, xxh3.HashString(item)))
}
