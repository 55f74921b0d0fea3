package loader

import (
	"context"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
)

// Take returns the first n samples, or all if there are fewer. After a shuffle
// and under a later Repeat, they differ in each epoch; for a fixed part of
// the data use [Source.Split].
//
// An endless stream becomes one whose end all ranks know. A finite stream is
// run as one lane, so that the samples are the first of its input.
func (s Source[T]) Take(n int64) Source[T] {
	return stage(s, sameSetting, func(s node[T], set setting) node[T] {
		if err := require(n >= 0, "cannot take %d samples", n); err != nil {
			return invalid[T](err)
		}
		r := s.then(&fingerprint.Take{Samples: n})
		if s.length == unknown || s.length >= 0 && !s.indexed() && !s.has(userStream) && !set.format1 {
			r.traits |= oneLane
		}
		if s.length == unbounded || s.length > n {
			r.length = n
		}
		if s.indexed() {
			return node[T]{spec: r, read: s.read}
		}
		return node[T]{spec: r, open: func(sh share, saved []byte) lane[T] {
			sh.thinned = false // Each lane has to fill its quota.
			return &takeLane[T]{openCounted(s, sh, saved), sh.quota(n), sh.replay != noReplay}
		}}
	})
}

type takeLane[T any] struct {
	counted[T]
	quota    int64
	replayed bool // by a later buffer
}

func (l *takeLane[T]) next(ctx context.Context) (item[T], error) {
	if l.n >= l.quota {
		return item[T]{}, errEnd
	}
	it, err := l.input.next(ctx)
	if err == nil && (it.bad != errWithdrawn || l.replayed) {
		l.n++
	}
	return it, err
}

func (e *explainer) take(s *storedStage, r *wire.Reader) {
	e.add(s, "has passed %d samples", e.counted(s, r))
}
