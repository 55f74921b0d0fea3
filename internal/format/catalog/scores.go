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

// A contest is a metric and its direction. Scores compete only within one.
type contest struct {
	by     string
	higher bool
}

// A Score is that of a checkpoint.
type Score struct {
	contest
	value float64
}

// Scores remembers the score of each checkpoint, which is nil if it has none.
type Scores map[ID]*Score

// Score returns that of a checkpoint which is saved under the retention.
func (r Retention) Score(value *float64) *Score {
	if value == nil {
		return nil
	}
	return &Score{contest{r.By, r.Higher}, *value}
}

// best returns the best checkpoints of each contest.
func (r Retention) best(ctx context.Context, b storage.Backend, lineage []ID, scores Scores) (best []ID, err error) {
	if r.Best == 0 {
		return nil, nil
	}
	entrants := make(map[contest][]ID)
	for _, id := range lineage {
		if _, known := scores[id]; !known {
			score, err := r.readScore(ctx, b, id)
			if err == nil {
				scores[id] = score
			} else if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrGone) {
				return nil, err
			}
		}
		if s := scores[id]; s != nil {
			entrants[s.contest] = append(entrants[s.contest], id)
		}
	}
	for c, ids := range entrants {
		slices.SortStableFunc(ids, func(x, y ID) int {
			if c.higher {
				x, y = y, x
			}
			return cmp.Compare(scores[x].value, scores[y].value)
		})
		best = append(best, ids[:min(r.Best, len(ids))]...)
	}
	return best, nil
}

// readScore takes the contest from the retention of the attempt that saved.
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
	then := record.Keep
	if then.By == "" && r.By != "" {
		// Format 1 names no metric, but the checkpoint shows whether it was this one.
		if then.By, err = c.metricIfScore(ctx, r.By); err != nil {
			return nil, err
		}
	}
	if then.By != "" && then.By == r.By {
		return r.Score(c.Score), nil // whose direction may have been corrected since
	}
	return then.Score(c.Score), nil
}

// metricIfScore returns the name if the checkpoint's score is that metric's value.
func (c *Checkpoint) metricIfScore(ctx context.Context, name string) (string, error) {
	item, ok := c.Item(MetricsItem)
	if !ok {
		return "", nil
	}
	data, err := c.ReadAll(ctx, item.File)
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
