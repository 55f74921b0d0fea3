package loader_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// A lender counts its loans, and refuses to deliver while it is told to.
type lender struct {
	out    atomic.Int64
	refuse atomic.Bool
}

func (n *lender) lend(_ context.Context, b loader.Batch[[]int]) (loader.Loan[[]int], error) {
	n.out.Add(1)
	return loader.Loan[[]int]{Data: b.Data, Release: func() { n.out.Add(-1) }, Deliver: func() error {
		if n.refuse.Load() {
			return errors.New("not now")
		}
		return nil
	}}, nil
}

func TestEveryLoanIsReleasedOnce(t *testing.T) {
	ctx, samples := t.Context(), []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}
	host, err := loader.New(loader.FromSlice(samples), loader.Options{Workers: 3, Prefetch: 4})
	testutil.Must(t, err)
	_, err = host.Next(ctx)
	testutil.Must(t, err)
	testutil.Must(t, host.Skip(5, 7))

	var n lender
	l, err := loader.Lend(host, n.lend)
	testutil.Must(t, err)
	_, err = host.Next(ctx)
	testutil.WantError(t, err, "closed")
	_, err = loader.Lend(l, n.lend)
	testutil.WantError(t, err, "lent already")

	kept, err := l.Next(ctx)
	testutil.Must(t, err)
	n.refuse.Store(true)
	_, err = l.Next(ctx)
	testutil.WantError(t, err, "batch 3: not now")
	n.refuse.Store(false)
	var seen []int
	for b, err := range l.All(ctx) {
		testutil.Must(t, err)
		seen = append(seen, b.Data...)
		testutil.Must(t, l.Restore(b.State))
	}
	testutil.Equal(t, seen, slices.Concat(samples[2:5], samples[7:]))
	testutil.Must(t, l.Reset())
	testutil.Equal(t, kept.Data, []int{1})
	testutil.Equal(t, n.out.Load(), 1)

	_, err = l.Next(ctx)
	testutil.Must(t, err)
	testutil.Must(t, l.Close())
	kept.Release()
	testutil.Equal(t, n.out.Load(), 0)
}
