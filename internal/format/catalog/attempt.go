package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// An Attempt is the record that an attempt stores before it trains.
type Attempt struct {
	Number  int       `json:"attempt"`
	Started time.Time `json:"started"`
	World   int       `json:"world"`
	// Keep is the retention that the attempt was given.
	Keep Retention `json:"keep"`
	// Inherits lists the earlier checkpoints that still count, oldest first.
	// The last is the base, from which the attempt resumes, unless that is in the local tier.
	Inherits []ID `json:"inherits"`
	// Local lists those that count in the local tier, and in the store once they are promoted.
	// It is empty unless the base is the last of them.
	Local []ID `json:"inherits_local,omitempty"`
	// Tier is a nonce, which the attempt's checkpoints in the local tier repeat. Without
	// it, no checkpoint there counts.
	Tier string `json:"tier,omitempty"`
	// HasSaved is set once the lineage has held a checkpoint. From then on,
	// finding none is a loss rather than a fresh start.
	HasSaved bool `json:"has_saved"`
	// Rollback is set if the record stands for a rollback, which trains nothing. It
	// holds the lineage from before the rollback.
	Rollback []ID `json:"rollback_from,omitempty"`
	// Parent is set in the first record of a fork, which trains nothing either. Its one checkpoint is a copy.
	Parent *Parent `json:"parent,omitempty"`
}

// A Parent is the run that another was forked from, and the checkpoint that was copied.
type Parent struct {
	Run string `json:"run"`
	ID  string `json:"id,omitempty"`
	iterstate.StepID
}

// Trains reports whether the record is that of a job, rather than of a command.
func (a Attempt) Trains() bool { return len(a.Rollback) == 0 && a.Parent == nil }

// Base returns the zero ID if the attempt inherits nothing.
func (a Attempt) Base() ID { return cmp.Or(Last(a.Local), Last(a.Inherits)) }

// Predecessor follows the lineage back by one attempt. If this attempt's steps count up
// to last, it returns the last step that counts of the attempt from which it resumed.
func (a Attempt) Predecessor(last int64) iterstate.StepID {
	base := a.Base()
	return iterstate.StepID{Step: min(last, base.Step), Attempt: min(base.Attempt, a.Number-1)}
}

// AttemptPath is the name of an attempt's record within its store.
func AttemptPath(number int) string { return fmt.Sprintf("%s/%06d.json", AttemptsDir, number) }

// Claim stores the record unless another process has taken its number.
func (a Attempt) Claim(ctx context.Context, b storage.Backend) error {
	return b.Create(ctx, AttemptPath(a.Number), checkedjson.Write(a))
}

// Update replaces the stored record.
func (a Attempt) Update(ctx context.Context, b storage.Backend) error {
	return b.Put(ctx, AttemptPath(a.Number), checkedjson.Write(a))
}

// Superseded reports whether a later attempt has begun.
func (a Attempt) Superseded(ctx context.Context, b storage.Backend) (bool, error) {
	return exists(ctx, b, AttemptPath(a.Number+1))
}

// ReadAttempt returns the record of an attempt.
func ReadAttempt(ctx context.Context, b storage.Backend, number int) (Attempt, error) {
	return checkedjson.Read[Attempt](ctx, b, AttemptPath(number))
}

// Attempts returns, in order, the numbers of the attempts that left any file.
func Attempts(ctx context.Context, b storage.Backend) ([]int, error) {
	return Numbers(ctx, b, AttemptsDir)
}

// Numbers returns, in order and once each, the numbers that begin the names in a folder.
func Numbers(ctx context.Context, b storage.Backend, dir string) ([]int, error) {
	entries, err := b.List(ctx, dir)
	return numbersIn(entries), err
}

func numbersIn(entries []storage.Entry) (numbers []int) {
	for _, e := range entries {
		digits, _, _ := strings.Cut(e.Name, ".")
		if n, err := strconv.Atoi(digits); err == nil && n > 0 {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// newestAttempt returns the newest record there is, or the zero Attempt.
func newestAttempt(ctx context.Context, b storage.Backend, numbers []int) (Attempt, error) {
	for _, n := range slices.Backward(numbers) {
		a, err := ReadAttempt(ctx, b, n)
		if errors.Is(err, ErrDamaged) {
			// Guessing could undo a rollback, so a person has to ask for it.
			return a, fmt.Errorf("%w; it says which checkpoints count: remove it to go on from the newest", err)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return a, err
		}
	}
	return Attempt{}, nil
}
