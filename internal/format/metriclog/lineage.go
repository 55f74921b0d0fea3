package metriclog

import (
	"context"
	"errors"
	"io/fs"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// Shared returns the last step up to which the history of an attempt is also that of the query.
// That can lie before the checkpoint that the query's attempt has resumed, as after an undone rollback.
func (q Query) Shared(ctx context.Context, b storage.Backend, attempt int) (_ int64, err error) {
	newer, older := iterstate.StepID{Step: q.last(), Attempt: q.Attempt}, iterstate.StepID{Step: q.last(), Attempt: attempt}
	for err == nil && newer.Attempt != older.Attempt {
		if newer.Attempt < older.Attempt {
			newer, older = older, newer
		}
		newer, err = before(ctx, b, newer, q.ByCursor)
	}
	return min(newer.Step, older.Step), err
}

// SharedWithPrevious is [Query.Shared] for the last attempt that has trained before the query's.
func (q Query) SharedWithPrevious(ctx context.Context, b storage.Backend) (int64, error) {
	for n := q.Attempt - 1; n > 0; n-- {
		switch record, err := catalog.ReadAttempt(ctx, b, n); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return 0, err
		case record.Trains():
			return q.Shared(ctx, b, n)
		}
	}
	return q.last(), nil
}

// before returns the last step that counts of the attempt from which at's attempt resumed.
func before(ctx context.Context, b storage.Backend, at iterstate.StepID, byCursor bool) (iterstate.StepID, error) {
	record, err := catalog.ReadAttempt(ctx, b, at.Attempt)
	// A resume, too, takes an attempt without a record to follow the attempt before.
	if errors.Is(err, fs.ErrNotExist) || err == nil && byCursor && record.Rollback == nil {
		return iterstate.StepID{Step: at.Step, Attempt: at.Attempt - 1}, nil
	}
	return record.Predecessor(at.Step), err
}
