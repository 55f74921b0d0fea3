package inspect

import (
	"context"
	"errors"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/metrics"
)

// An Overview is all that `cairn report` draws of a run.
type Overview struct {
	Path string
	*Status
	Checkpoints []Listed
	// Curves is empty if the history is damaged. The status then has a warning.
	Curves map[string][]metrics.Point
}

// Overview reads the run's status, its checkpoints and the history of its metrics.
func (r *Run) Overview(ctx context.Context) (_ *Overview, err error) {
	s := &Overview{Path: r.path}
	if s.Status, err = r.Status(ctx); err != nil {
		return nil, err
	}
	if s.Checkpoints, err = r.List(ctx); err != nil {
		return nil, err
	}
	s.Curves, err = despitePruning(func() (map[string][]metrics.Point, error) { return r.curves(ctx, s.Status) })
	if errors.Is(err, catalog.ErrDamaged) {
		s.Warnings, err = append(s.Warnings, "the metrics cannot be drawn: "+err.Error()), nil
	}
	return s, err
}

// curves includes the points that only the newest checkpoint holds.
func (r *Run) curves(ctx context.Context, s *Status) (map[string][]metrics.Point, error) {
	q := metriclog.Query{Attempt: s.newest, ByCursor: s.ByCursor}
	c, err := r.Checkpoint(ctx, AnyStep)
	if err != nil {
		return nil, err
	}
	if c != nil {
		q.Attempt = max(q.Attempt, c.Attempt) // An attempt may have begun since the status was read.
		data, err := c.ReadItem(ctx, rundir.HistoryItem)
		if err == nil && data != nil {
			err = q.Unstored.UnmarshalBinary(data)
		}
		if err != nil {
			return nil, err
		}
	}
	return metriclog.Read(ctx, r.store, q)
}
