package ranks

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// answersFolder, within a round's folder, holds a message from rank 0 for each other rank.
const answersFolder = "/answers"

// Scatter is a round in which each rank gets an answer of its own. Unless a rank has failed,
// rank 0 calls prepare, and then the function that it returns for each rank, concurrently.
//
// It costs a write and a read more for each rank than [Decide], whose verdict all ranks
// read. So it is for answers that together grow with the world size.
func Scatter[In, Out any](ctx context.Context, g *Group, label string, in In, failure error, prepare func([]In) (func(rank int) Out, error)) (own Out, _ error) {
	folder := g.nextRound(label)
	_, err := Decide(ctx, g, label, in, failure, func(all []In, err error) (none struct{}, _ error) {
		if err != nil {
			return none, err
		}
		answer, err := prepare(all)
		if err != nil {
			return none, err
		}
		own = answer(0)
		return none, answerAll(ctx, g, folder, answer, nil)
	})
	if err != nil || g.Leads() {
		return own, err
	}
	return await[Out](ctx, g, folder, g.Own(folder+answersFolder), label)
}

// answerAll sends each other rank its answer, and the failure.
func answerAll[Out any](ctx context.Context, g *Group, folder string, answer func(rank int) Out, failure error) error {
	ctx, done := g.sending(ctx)
	defer done()
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(parallelRequests)
	for rank := 1; rank < g.World; rank++ {
		writes.Go(func() error {
			return put(ctx, g, nameOf(folder+answersFolder, rank), message[Out]{answer(rank), FaultOf(failure)})
		})
	}
	return writes.Wait()
}
