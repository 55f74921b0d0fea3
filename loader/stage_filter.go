package loader

import (
	"context"
	"fmt"
	"math"

	"github.com/cairn/cairn/internal/format/fingerprint"
)

// Filter returns a stream of the samples that keep accepts. With several workers
// keep is called concurrently.
func (s Source[T]) Filter(keep func(T) bool) Source[T] {
	return stage(s, inLanes, func(s node[T], _ setting) node[T] {
		if err := require(keep != nil, "the function for Filter is nil"); err != nil {
			return invalid[T](err)
		}
		return filtered(s, s.then(&fingerprint.Filter{}).callingUser(), func(ctx context.Context, it *item[T], _ share) (kept bool, err error) {
			err = it.use(ctx, func(value T) { kept = keep(value) })
			return kept || it.bad != nil, err
		})
	})
}

func filtered[T any](src node[T], r spec, keep func(context.Context, *item[T], share) (bool, error)) node[T] {
	// A filter that keeps nothing of data that is repeated forever must fail rather than hang.
	maxRejected := int64(math.MaxInt64)
	if r.length == unbounded && !r.has(userStream) {
		maxRejected = max(32*min(r.pool, math.MaxInt32), 1<<20)
	}
	r.sizes = nil
	return node[T]{spec: r.uncounted(), open: func(sh share, saved []byte) lane[T] {
		return filterLane[T]{src.lane(sh.thinning(noReplay), saved), sh, keep, maxRejected}
	}}
}

type filterLane[T any] struct {
	lane[T]
	share       share
	keep        func(context.Context, *item[T], share) (bool, error)
	maxRejected int64
}

func (l filterLane[T]) next(ctx context.Context) (it item[T], err error) {
	for range l.maxRejected {
		if it, err = l.lane.next(ctx); err != nil {
			return it, err
		}
		if kept, err := l.keep(ctx, &it, l.share); kept || err != nil {
			return it, err
		}
	}
	return it, fmt.Errorf("a filter or split has kept none of the last %d samples of data that is repeated forever", l.maxRejected)
}
