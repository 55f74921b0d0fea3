// Dataparallel trains a small network on several ranks, which exchange their gradients
// through Open MPI. However often it is killed, and on however many ranks it goes on, it
// ends with the same bits as an unbroken run on one rank. That takes three things:
//
//   - Gradients are summed as integers, so the order of the sum does not matter (fixed.go).
//   - Dropout draws from [loader.Batch.Rand], which depends on the sample's position alone.
//   - Each rank keeps a shard of the optimizer, which a resume can cut anew (adam.go).
//
// Build it with the tag mpi:
//
//	go build -tags mpi && mpirun -n 4 ./dataparallel
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

// batchSize is global, and a multiple of each world size from 1 to 4.
const batchSize = 96

func main() {
	dir := flag.String("dir", "runs/dataparallel", "the run's folder")
	steps := flag.Int64("steps", 3000, "the step to end at")
	flag.Parse()

	comm := joinMPI()
	err := train(context.Background(), comm, *dir, *steps)
	if err != nil && !errors.Is(err, cairn.ErrPreempted) {
		// The other ranks may be in a collective, so comm.leave would wait for ever. mpirun ends them.
		log.Fatal(err)
	}
	comm.leave()
	if err != nil {
		os.Exit(cairn.ExitPreempted)
	}
}

func train(ctx context.Context, comm communicator, dir string, steps int64) error {
	run, err := cairn.Open(ctx, dir, cairn.Options{
		MaxSteps: steps, SaveEvery: 100, SaveMode: cairn.Async,
		// With this, a signal to any rank stops all of them after the same step.
		Agree: func(_ context.Context, request int) (int, error) { return comm.max(request), nil },
	})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() != comm.size {
		return fmt.Errorf("the launcher has started %d ranks, but MPI sees %d: build with -tags mpi, and start with Open MPI's mpirun", run.World(), comm.size)
	}

	weights := initialWeights()
	shards := split(len(weights), comm.size)
	optimizer := newAdam(len(weights), shards[comm.rank])
	run.Track("model", checkpoint.Tensors{"weights": checkpoint.TensorOf(weights)})
	run.Track("optimizer", optimizer.tensors())

	data, err := loader.New(loader.FromSlice(spirals()).Shuffle(42).Repeat(loader.Forever), loader.Options{Batch: batchSize})
	if err != nil {
		return err
	}
	defer data.Close()

	gradient := make([]float32, len(weights))
	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		lossSum, gradientSum := make(fixedSums, 1), make(fixedSums, len(weights))
		for i, p := range batch.Data {
			loss := backpropagate(weights, gradient, p, batch.Rand(i))
			if err := errors.Join(lossSum.add(loss), gradientSum.add(gradient...)); err != nil {
				return fmt.Errorf("sample %d: %w", batch.IDs[i], err)
			}
		}
		// Each rank updates its own shard of the weights, and then gets those of the others.
		optimizer.update(weights, comm.reduceScatter(gradientSum, shards).means(batchSize), batch.Step)
		comm.allGather(weights, shards)
		run.Log("loss", float64(comm.allReduce(lossSum).means(batchSize)[0]))
	}
	if comm.rank == 0 {
		loss, _ := run.Metric("loss")
		fmt.Printf("loss %.4f, accuracy %.3f, weights sha256:%.8x\n", loss.Smoothed.Value(), accuracy(weights, spirals()), digest(weights))
	}
	return nil
}
