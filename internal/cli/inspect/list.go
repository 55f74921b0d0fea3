package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
)

// A Summary describes a checkpoint by its manifest and its metrics.
type Summary struct {
	Name string `json:"name"`
	iterstate.StepID
	Created time.Time `json:"created,omitzero"`
	World   int       `json:"world,omitempty"`
	Bytes   int64     `json:"bytes"`
	Score   *float64  `json:"score,omitempty"`
	// Metrics holds numbers, or the strings "NaN", "+Inf" and "-Inf".
	Metrics map[string]json.RawMessage `json:"metrics,omitempty"`
	// MetricSteps holds the step in which each metric was logged.
	MetricSteps map[string]int64 `json:"metric_steps,omitempty"`
}

// Listed is a checkpoint as `cairn ls` shows it.
type Listed struct {
	Summary
	// Abandoned is set if a rollback or a fallback has left it behind.
	Abandoned bool `json:"abandoned"`
	Pinned    bool `json:"pinned"`
	// Best is set for the checkpoint with the best score.
	Best bool `json:"best,omitempty"`
	// Local is set if it is only in the local tier, and so is lost with a machine. Only its
	// step and time are known then.
	Local bool `json:"local,omitempty"`
	// Damage says what is wrong with the manifest or the metrics. No other file is checked.
	Damage string `json:"damage,omitempty"`
}

// List returns the run's checkpoints in step order.
func (r *Run) List(ctx context.Context) ([]Listed, error) {
	return despitePruning(func() ([]Listed, error) { return r.list(ctx) })
}

func (r *Run) list(ctx context.Context) ([]Listed, error) {
	listing, err := catalog.Scan(ctx, r.store)
	if err != nil {
		return nil, err
	}
	if err := listing.Loss(r.store); err != nil && len(listing.Committed) == 0 {
		return nil, err
	}
	pins, err := catalog.Pins(ctx, r.store)
	if err != nil {
		return nil, err
	}
	list, err := readEach(ctx, listing.Committed, func(ctx context.Context, id catalog.ID) (Listed, error) {
		entry, err := r.listed(ctx, id)
		if errors.Is(err, catalog.ErrGone) && id != listing.Head() {
			return Listed{}, nil
		}
		entry.Abandoned, entry.Pinned = !listing.Counts(id), pins[id]
		return entry, err
	})
	if err == nil && slices.ContainsFunc(list, func(l Listed) bool { return l.Score != nil }) {
		var ranking []catalog.ID
		ranking, err = listing.Ranking(ctx, r.store)
		for i := range list {
			list[i].Best = len(ranking) > 0 && list[i].StepID == ranking[0].StepID()
		}
	}
	var progress *rundir.Progress
	if listing.Newest.Tier != "" {
		progress, _ = rundir.Read[rundir.Progress](ctx, r.store, rundir.ProgressName(listing.Newest.Number))
	}
	for _, c := range unpromoted(listing, progress) {
		list = append(list, Listed{Summary: Summary{Name: catalog.ID(c.StepID).String(), StepID: c.StepID, Created: c.Created}, Local: true})
	}
	slices.SortStableFunc(list, func(a, b Listed) int { return cmp.Compare(a.Step, b.Step) })
	return slices.DeleteFunc(list, func(l Listed) bool { return l.Name == "" }), err
}

func (r *Run) listed(ctx context.Context, id catalog.ID) (Listed, error) {
	entry := Listed{Summary: Summary{Name: id.String(), StepID: id.StepID()}}
	c, err := catalog.OpenValues(ctx, r.store, id)
	if err == nil {
		entry.Summary, err = summarize(ctx, c)
	}
	if errors.Is(err, catalog.ErrDamaged) {
		entry.Damage, err = err.Error(), nil
	}
	return entry, err
}

func summarize(ctx context.Context, c *catalog.Checkpoint) (Summary, error) {
	s := Summary{Name: c.ID().String(), StepID: c.StepID, Created: c.Created, World: c.World, Bytes: c.Size(), Score: c.Score}
	data, err := c.ReadItem(ctx, rundir.MetricsItem)
	if err != nil || data == nil {
		return s, err
	}
	var metrics map[string]struct {
		Step  int64
		Value json.RawMessage
	}
	err = json.Unmarshal(data, &metrics)
	s.Metrics, s.MetricSteps = make(map[string]json.RawMessage), make(map[string]int64)
	for name, m := range metrics {
		s.Metrics[name], s.MetricSteps[name] = m.Value, m.Step
	}
	return s, err
}
