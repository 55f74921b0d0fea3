package inspect

import (
	"context"
	"errors"

	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/storeurl"
)

// An Overview is all that `cairn report` draws of a run.
type Overview struct {
	Path string
	*Status
	Checkpoints []Listed
	// Curves is empty if the history is damaged. The status then has a warning.
	Curves map[string]*series.Curve
}

// Overviews returns those of the runs that can be read, and the errors of the rest. A further call
// reads only what the histories have gained, and changes the curves of the last.
func (f *Fleet) Overviews(ctx context.Context) (overviews []*Overview, _ error) {
	members := f.Look(ctx)
	for i, m := range members {
		if m.Run == nil {
			continue
		}
		o, err := m.overview(ctx)
		if err != nil {
			members[i].Error = storeurl.Conceal(err.Error())
			continue
		}
		overviews = append(overviews, o)
	}
	return overviews, Errors(members)
}

func (m Member) overview(ctx context.Context) (_ *Overview, err error) {
	o := &Overview{Path: m.Path, Status: m.Status}
	if o.Checkpoints, err = m.Run.List(ctx); err != nil {
		return nil, err
	}
	o.Curves, err = m.Run.Curves(ctx)
	if errors.Is(err, catalog.ErrDamaged) {
		o.Warnings, err = append(o.Warnings, "the metrics cannot be drawn: "+err.Error()), nil
	}
	return o, err
}

// Curves reads the history. A further call reads only what that has gained. Calls must not overlap.
func (r *Run) Curves(ctx context.Context) (map[string]*series.Curve, error) {
	return r.sketch.Update(ctx, r.store)
}
