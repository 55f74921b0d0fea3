package inspect

import (
	"context"
	"fmt"
	"math"

	"github.com/dustin/go-humanize/english"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
)

// PartText says how much a part of a mix has given.
func PartText(p iterstate.Part) string {
	samples := english.Plural(int(p.Samples), "sample", "")
	if p.Size == 0 {
		return fmt.Sprintf("%s, in epoch %d", samples, p.Epoch)
	}
	// Rounding up would claim an epoch that is not complete.
	return fmt.Sprintf("%s, %.3f epochs of %d", samples, math.Floor(1000*float64(p.Samples)/float64(p.Size))/1000, p.Size)
}

// partsAt returns how much each part had given at a checkpoint, or nil if the checkpoint
// cannot be read.
func (r *Run) partsAt(ctx context.Context, id catalog.ID) []iterstate.Part {
	c, err := catalog.Open(ctx, r.store, id)
	if err != nil {
		return nil
	}
	item, ok := c.Item(rundir.DataItem)
	if !ok {
		return nil
	}
	it, err := readIterator(ctx, c, item.File)
	if err != nil {
		return nil
	}
	return it.Parts
}
