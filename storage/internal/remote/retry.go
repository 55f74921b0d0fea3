// Package remote holds what all back ends that speak HTTP have in common: which
// failures may pass, how a request is repeated, when a connection counts as broken,
// and a file that is read in ranges without mixing two of its versions.
//
// A back end turns off its SDK's own retries, sends through a [Transport], and makes
// each request inside [Policy.Do].
package remote

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cairn/cairn/internal/guard"
)

// A Policy says how requests are repeated. It has no state, so an outage does not use up
// the retries of later requests.
type Policy struct {
	Attempts             int
	FirstPause, MaxPause time.Duration
	// Stall is the longest silence within an attempt.
	Stall time.Duration
	// Describe classifies an error of a request that is not an [Error] yet.
	Describe func(error) *Error
}

// NewPolicy returns a policy of ten attempts in about half a minute. Without an SDK,
// describe is [Describe].
func NewPolicy(describe func(error) *Error) Policy {
	return Policy{Attempts: 10, FirstPause: 100 * time.Millisecond, MaxPause: 10 * time.Second, Stall: time.Minute, Describe: describe}
}

// LongRunning is for requests during which the service may silently move gigabytes.
func (p Policy) LongRunning() Policy {
	p.Stall *= 15
	return p
}

// Do calls request until it succeeds or fails for good. The error is that of
// ctx or wraps an [*Error]. The context given to request ends with the call,
// so request must read the whole answer.
func (p Policy) Do(ctx context.Context, request func(context.Context) error) error {
	pause := p.FirstPause
	for attempt := 1; ctx.Err() == nil; attempt++ {
		// Bytes that are sent again are no progress.
		err := watch(ctx, p.Stall, attempt == 1, request)
		if err == nil {
			guard.Moved(ctx)
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		failure := As(err)
		if failure == nil {
			failure = p.Describe(err)
		}
		if !failure.Transient {
			return failure
		}
		if attempt >= p.Attempts {
			return fmt.Errorf("gave up after %d attempts: %w", attempt, failure)
		}
		guard.Retrying(ctx, failure)
		select {
		case <-ctx.Done():
		case <-time.After(max(failure.Wait, 0) + pause/2 + rand.N(pause)): // The jitter keeps ranks from retrying together.
		}
		pause = min(2*pause, p.MaxPause)
	}
	return ctx.Err()
}
