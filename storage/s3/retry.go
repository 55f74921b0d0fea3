package s3

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn/cairn/internal/guard"
)

// A retryPolicy has no state, so an outage does not use up the retries of later requests.
type retryPolicy struct {
	attempts             int
	firstPause, maxPause time.Duration
	stall                time.Duration // the longest silence within an attempt
}

var defaultRetry = retryPolicy{attempts: 10, firstPause: 100 * time.Millisecond, maxPause: 10 * time.Second, stall: time.Minute}

// longRunning is for requests during which the service may silently move gigabytes.
func (p retryPolicy) longRunning() retryPolicy {
	p.stall *= 15
	return p
}

// send is [retryPolicy.do] for a method of the client that has no body to rewind or to read.
func send[In, Out any](ctx context.Context, p retryPolicy, method func(context.Context, In, ...func(*s3.Options)) (Out, error), in In) (out Out, err error) {
	err = p.do(ctx, func(ctx context.Context) error {
		out, err = method(ctx, in)
		return err
	})
	return out, err
}

// do calls request until it succeeds or fails for good. The error is that of
// ctx or wraps a *requestError. The context given to request ends with the call,
// so request must read the whole answer.
func (p retryPolicy) do(ctx context.Context, request func(context.Context) error) error {
	pause := p.firstPause
	for attempt := 1; ctx.Err() == nil; attempt++ {
		// Bytes that are sent again are no progress.
		err := watch(ctx, p.stall, attempt == 1, request)
		if err == nil {
			guard.Moved(ctx)
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		failure := describe(err)
		if !failure.transient {
			return failure
		}
		if attempt == p.attempts {
			return fmt.Errorf("gave up after %d attempts: %w", attempt, failure)
		}
		guard.Retrying(ctx, failure)
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause)): // The jitter keeps ranks from retrying together.
		}
		pause = min(2*pause, p.maxPause)
	}
	return ctx.Err()
}
