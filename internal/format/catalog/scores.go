package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"

	"github.com/cairn/cairn/storage"
)

// MetricsItem holds the latest value of each metric, in a run's checkpoints.
const MetricsItem = OwnPrefix + "metrics"

// A criterion is a metric and its direction. Only scores of the same criterion are compared.
type criterion struct {
	by     string
	higher bool
}

// A Score ranks a checkpoint among those that are kept as the best.
type Score struct {
	criterion
	value float64
}

// Scores remembers the score of each checkpoint, which is nil if it has none.
type Scores map[ID]*Score

// Score returns the score of a checkpoint that is saved under the retention, or nil for a nil value.
func (r Retention) Score(value *float64) *Score {
	if value == nil {
		return nil
	}
	return &Score{criterion{r.By, r.Higher}, *value}
}

// best returns the best checkpoints of each criterion.
func (r Retention) best(ctx context.Context, b storage.Backend, lineage []ID, scores Scores) (best []ID, err error) {
	if r.Best == 0 {
		return nil, nil
	}
	rivals, _, err := r.rank(ctx, b, lineage, scores)
	for _, ids := range rivals {
		best = append(best, ids[:min(r.Best, len(ids))]...)
	}
	return best, err
}

// Ranking returns the checkpoints of the lineage from the best to the worst. It leaves
// out those without a score, and those that were scored by another metric than the newest.
func (s *Listing) Ranking(ctx context.Context, b storage.Backend) ([]ID, error) {
	rivals, newest, err := s.Newest.Keep.rank(ctx, b, s.Lineage, make(Scores))
	return rivals[newest], err
}

// rank returns the checkpoints of each criterion, the best first, and the criterion of the newest.
func (r Retention) rank(ctx context.Context, b storage.Backend, lineage []ID, scores Scores) (rivals map[criterion][]ID, newest criterion, _ error) {
	rivals = make(map[criterion][]ID)
	for _, id := range lineage {
		if _, known := scores[id]; !known {
			score, err := r.readScore(ctx, b, id)
			if err == nil {
				scores[id] = score
			} else if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrGone) {
				return nil, newest, err
			}
		}
		if s := scores[id]; s != nil {
			rivals[s.criterion], newest = append(rivals[s.criterion], id), s.criterion
		}
	}
	for c, ids := range rivals {
		slices.SortStableFunc(ids, func(x, y ID) int {
			if c.higher {
				x, y = y, x
			}
			return cmp.Compare(scores[x].value, scores[y].value)
		})
	}
	return rivals, newest, nil
}

// readScore takes the criterion from the retention of the attempt that saved.
func (r Retention) readScore(ctx context.Context, b storage.Backend, id ID) (*Score, error) {
	c, err := OpenValues(ctx, b, id)
	if err != nil || c.Score == nil {
		return nil, err
	}
	record, err := ReadAttempt(ctx, b, id.Attempt)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged) {
		return r.Score(c.Score), nil
	}
	if err != nil {
		return nil, err
	}
	recorded := record.Keep
	if recorded.By == "" && r.By != "" {
		// Format 1 names no metric, but the checkpoint shows whether it was r.By.
		if recorded.By, err = c.metricIfScore(ctx, r.By); err != nil {
			return nil, err
		}
	}
	if recorded.By != "" && recorded.By == r.By {
		return r.Score(c.Score), nil // The direction may have been corrected since.
	}
	return recorded.Score(c.Score), nil
}

// metricIfScore returns the name if the checkpoint's score is that metric's value.
func (c *Checkpoint) metricIfScore(ctx context.Context, name string) (string, error) {
	data, err := c.ReadItem(ctx, MetricsItem)
	if err != nil {
		return "", err
	}
	var metrics map[string]struct{ Value json.RawMessage }
	var value float64
	if json.Unmarshal(data, &metrics) != nil || json.Unmarshal(metrics[name].Value, &value) != nil || value != *c.Score {
		return "", nil //nolint:nilerr // The metric is absent or not finite, so it is not the score.
	}
	return name, nil
}
