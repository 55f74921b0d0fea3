package loader

import "context"

// Digest returns a source whose journal also holds digest(sample) for each sample. When a run
// repeats steps after a resume, it compares those values. It does the same by itself for plain
// data, so Digest is for samples whose content lies behind pointers.
func (s Source[T]) Digest(digest func(T) uint64) Source[T] {
	return stage(s, sameSetting, func(s node[T], _ setting) node[T] {
		if err := require(digest != nil, "the function for Digest is nil"); err != nil {
			return invalid[T](err)
		}
		r := s.deferringCall()
		r.traits |= digested
		if !s.indexed() {
			return node[T]{spec: r, open: func(sh share, saved []byte) lane[T] {
				return digestLane[T]{s.open(sh, saved), digest}
			}}
		}
		return node[T]{spec: r, read: func(l *load, refs []ref, out []T) {
			s.read(l, refs, out)
			l.then(func(ctx context.Context) error {
				return each(ctx, refs, func(i int) error {
					refs[i].digest = digest(out[i])
					return nil
				})
			})
		}}
	})
}

// A digestLane adds nothing to the state, so a Digest may be added or removed at a resume.
type digestLane[T any] struct {
	lane[T]
	digest func(T) uint64
}

func (l digestLane[T]) next(ctx context.Context) (item[T], error) {
	in, err := l.lane.next(ctx)
	return deferCall(in, func(r *ref, value T) (T, error) {
		r.digest = l.digest(value)
		return value, nil
	}), err
}
