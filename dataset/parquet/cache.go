package parquet

import (
	"context"
	"sync/atomic"

	"github.com/cairn/cairn/dataset/parquet/internal/page"
	"github.com/cairn/cairn/internal/datafile"
)

// partOverhead is about what a part and its place in the memo take, besides its slices.
const partOverhead = 512

// A cache keeps the most recently decoded layouts and pages of a set. It finds them by address, which is
// their offset if all files were laid end to end. It is safe for concurrent use.
type cache struct {
	memo *datafile.Memo[key, part]
	// latest has two slots for each leaf, for a page and a dictionary. They are kept
	// beyond MemoryBytes, or large pages would push each other out at every batch.
	latest []atomic.Pointer[latestPage]
}

// A key includes the slot, because a damaged footer may give two columns the same page.
type key struct {
	address int64
	slot    int
}

const layoutSlot = -1

// A part is either a layout or a page.
type part struct {
	layout *layout
	page   *page.Page
}

type latestPage struct {
	address int64
	page    *page.Page
}

// shareCache gives the files of a set one cache, and each file its address.
func shareCache(g *datafile.Group, files []*file) {
	c := &cache{memo: datafile.NewMemo[key, part](g)}
	var leaves int
	var address int64
	for _, f := range files {
		f.cache, f.address = c, address
		leaves, address = max(leaves, len(f.plan.leaves)), address+f.Size
	}
	c.latest = make([]atomic.Pointer[latestPage], 2*leaves)
}

// layout returns a cached layout, or calls read. samples is as in [datafile.Memo.Get].
func (c *cache) layout(ctx context.Context, address int64, samples int, read func() (*layout, error)) (*layout, error) {
	p, err := c.memo.Get(ctx, key{address, layoutSlot}, samples, func() (part, int64, error) {
		l, err := read()
		if err != nil {
			return part{}, 0, err
		}
		return part{layout: l}, l.size(), nil
	})
	return p.layout, err
}

// page returns a cached page, or calls read. samples is as in [datafile.Memo.Get].
func (c *cache) page(ctx context.Context, address int64, slot, samples int, read func() (*page.Page, error)) (*page.Page, error) {
	p, err := c.memo.Get(ctx, key{address, slot}, samples, func() (part, int64, error) {
		kept := c.latest[slot].Load()
		if kept == nil || kept.address != address {
			p, err := read()
			if err != nil {
				return part{}, 0, err
			}
			kept = &latestPage{address, p}
			c.latest[slot].Store(kept)
		}
		return part{page: kept.page}, partOverhead + kept.page.Size(), nil
	})
	return p.page, err
}
