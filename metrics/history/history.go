// Package history reads the values that a run has logged, without being that run.
//
// The history has one value for each metric and step. A step that was repeated after a crash
// comes once, and one that was rolled back not at all. Reading it writes nothing, and is
// safe beside a live job, whose values arrive within a few seconds.
package history

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/metriclog"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

const (
	// pollInterval is how often Follow looks for more.
	pollInterval = time.Second
	// scanInterval is how often a reader looks for values that only a checkpoint holds.
	scanInterval = 5 * time.Second
)

// A Query selects values. The zero value selects all.
type Query struct {
	// Names holds names of metrics, or patterns as [path.Match] takes them, in which * also matches a slash.
	Names []string
	// First and Last are steps. A Last of zero is no bound.
	First, Last int64
}

// Selects reports whether the query asks for a metric.
func (q Query) Selects(name string) bool {
	return len(q.Names) == 0 || slices.ContainsFunc(q.Names, func(pattern string) bool {
		matches, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
		return matches || pattern == name
	})
}

// An Entry is the value of a metric in a step, or else a withdrawal.
type Entry struct {
	Step  int64
	Name  string
	Value float64
	// Withdrawn says that the values after Step which the reader has yielded no longer count, since
	// the run has gone back to that step. Those that take their place follow.
	Withdrawn bool
}

// A Reader goes through a history in the order of its steps, in bounded memory. It is
// not safe for concurrent use, and holds nothing that needs closing.
type Reader struct {
	query Query
	store storage.Backend

	// The values up to the step done have been yielded, as of an attempt of the run with that id.
	id      string
	attempt int
	done    int64
	// nextScan is when to look into the newest checkpoint again. It is zero unless the last read came to its end.
	nextScan time.Time
	finished bool
}

// Open returns a reader of the run in a folder or a store, as from [storage.Open]. Given the folder of
// a run that keeps its checkpoints elsewhere, it opens that store.
func Open(ctx context.Context, run storage.Backend, q Query) (*Reader, error) {
	if q.First < 0 || q.Last < 0 || q.Last != 0 && q.Last < q.First {
		return nil, fmt.Errorf("history: there are no steps from %d to %d", q.First, q.Last)
	}
	store, _, err := rundir.StoreOf(ctx, run)
	if err != nil {
		return nil, fmt.Errorf("history: %w", err)
	}
	return &Reader{query: q, store: store}, nil
}

// errStopped is the end of a loop over the entries.
var errStopped = errors.New("the loop has ended")

// Read yields the values that the run has stored and the reader has not yielded yet. An error is the last
// element, and a further call tries again. If the loop is left within a step, that step comes again.
func (r *Reader) Read(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		err := r.read(ctx, func(e Entry) bool { return yield(e, nil) })
		if err != nil && !errors.Is(err, errStopped) {
			yield(Entry{}, fmt.Errorf("history: %w", err))
		}
	}
}

// Follow is like [Reader.Read], but waits for more, also through restarts of the job. It ends once the run
// has finished, or with ctx and its error. After any other error it goes on, unless the loop is left.
func (r *Reader) Follow(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for {
			for e, err := range r.Read(ctx) {
				if !yield(e, err) || err != nil && ctx.Err() != nil {
					return
				}
			}
			if r.finished {
				return
			}
			select {
			case <-ctx.Done():
				yield(Entry{}, ctx.Err())
				return
			case <-time.After(pollInterval):
			}
		}
	}
}

// Finished reports whether the last read has come to the end of a run that has no step left to do.
func (r *Reader) Finished() bool { return r.finished }

func (r *Reader) read(ctx context.Context, yield func(Entry) bool) error {
	r.finished = false
	at, err := r.locate(ctx)
	for tries := 1; errors.Is(err, catalog.ErrGone) && tries < 100; tries++ { // A live job has pruned a checkpoint.
		at, err = r.locate(ctx)
	}
	nextScan := r.nextScan
	r.nextScan = time.Time{}
	if err != nil {
		return err
	}
	withdrawn := at.kept < r.done
	r.id, r.attempt, r.done = at.id, at.Attempt, min(r.done, at.kept)
	if withdrawn && !yield(Entry{Step: r.done, Withdrawn: true}) {
		return errStopped
	}
	// An attempt stores its end after its last values.
	end, err := rundir.Read[rundir.End](ctx, r.store, rundir.EndName(r.attempt))
	if err != nil && !errors.Is(err, catalog.ErrDamaged) {
		return err
	}
	at.First = max(r.done+1, r.query.First)
	if r.query.Last > 0 {
		at.Last = &r.query.Last
	}
	selected := make(map[string]bool)
	err = metriclog.Walk(ctx, r.store, at.Query, func(es metriclog.Entries) error {
		for _, e := range es {
			r.done = max(r.done, e.Step-1)
			wanted, known := selected[e.Name]
			if !known {
				wanted = r.query.Selects(e.Name)
				selected[e.Name] = wanted
			}
			if wanted && !yield(Entry{Step: e.Step, Name: e.Name, Value: e.Value}) {
				return errStopped
			}
		}
		r.done = es[len(es)-1].Step
		return nil
	})
	if err != nil {
		return err
	}
	r.nextScan, r.finished = nextScan, end != nil && end.Outcome.Complete()
	if at.scanned {
		r.nextScan = time.Now().Add(scanInterval)
	} else if r.finished {
		r.nextScan = time.Time{}
		return r.read(ctx, yield)
	}
	return nil
}

// A position is the history that counts now.
type position struct {
	metriclog.Query
	id string
	// kept is the last step that it shares with what the reader has yielded.
	kept int64
	// scanned is set if it includes what only a checkpoint holds.
	scanned bool
}

func (r *Reader) locate(ctx context.Context) (at position, _ error) {
	identity, err := rundir.Read[rundir.Identity](ctx, r.store, rundir.IdentityName)
	if err != nil {
		return at, err
	}
	at = position{Query: metriclog.Query{Attempt: r.attempt, ByCursor: identity.FromCursor()}, kept: math.MaxInt64}
	if identity != nil {
		at.id = identity.ID
	}
	// While one attempt lasts, most looks cost a few requests, however many checkpoints there are.
	numbers, err := catalog.Attempts(ctx, r.store)
	if err != nil || time.Now().Before(r.nextScan) && at.id == r.id && len(numbers) > 0 && slices.Max(numbers) == r.attempt {
		return at, err
	}
	listing, err := catalog.Scan(ctx, r.store)
	if err != nil {
		return at, err
	}
	if at.Unstored, err = r.unstored(ctx, listing.Head()); err != nil {
		return at, err
	}
	at.Attempt, at.scanned = listing.LastAttempt, true
	if at.id != r.id || at.Attempt < r.attempt { // Another run has taken the folder.
		at.kept = 0
	}
	for n := r.attempt + 1; n <= at.Attempt && r.done > 0; n++ {
		from, known, err := r.startOf(ctx, n, at.ByCursor)
		switch {
		case err != nil:
			return at, err
		case known:
			at.kept = min(at.kept, from)
		case n == at.Attempt:
			at.Attempt-- // It has yet to say where it goes on.
		}
	}
	if min(r.done, at.kept) == 0 {
		return at, nil
	}
	shared, err := at.Shared(ctx, r.store, r.attempt)
	at.kept = min(at.kept, shared)
	return at, err
}

// startOf returns the step after which an attempt has gone on.
func (r *Reader) startOf(ctx context.Context, attempt int, byCursor bool) (step int64, known bool, _ error) {
	record, err := catalog.ReadAttempt(ctx, r.store, attempt)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return 0, false, nil
	case err != nil || !byCursor || !record.Trains():
		return record.Base().Step, true, err
	}
	progress, err := rundir.Read[rundir.Progress](ctx, r.store, rundir.ProgressName(attempt))
	if progress == nil {
		return 0, false, err
	}
	return progress.From, true, nil
}

// unstored returns the entries that only a checkpoint may hold.
func (r *Reader) unstored(ctx context.Context, id catalog.ID) (es metriclog.Entries, _ error) {
	if id == (catalog.ID{}) {
		return nil, nil
	}
	c, err := catalog.OpenValues(ctx, r.store, id)
	if err != nil {
		return nil, err
	}
	return metriclog.Unstored(ctx, c)
}
