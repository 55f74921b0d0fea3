package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
)

// A job is a training run whose steps do nothing but log a value.
type job struct {
	Dir string
	// Tokens is a file of them. Without one there are so many Samples, which are their own ids.
	Tokens  string
	Samples int64

	Steps, SaveEvery, KeepEvery int64
	// Resumes, if set, is the step that the first batch must have. The job ends with that.
	Resumes int64
}

// train returns the seconds from before anything is opened until the last batch, and the memory.
func (j job) train() (outcome, error) {
	start := time.Now()
	if j.Tokens == "" {
		return train(j, start, ids(j.Samples))
	}
	tokens, err := dataset.Tokens(j.Tokens, dataset.TokenOptions{SeqLen: seqLen})
	if err != nil {
		return outcome{}, err
	}
	defer tokens.Close()
	return train(j, start, tokens)
}

func train[T any](j job, start time.Time, set loader.Dataset[T]) (o outcome, _ error) {
	ctx := context.Background()
	run, err := cairn.Open(ctx, j.Dir, cairn.Options{MaxSteps: j.Steps, SaveEvery: j.SaveEvery, KeepEvery: j.KeepEvery, Logger: testutil.Quiet})
	if err != nil {
		return o, err
	}
	defer run.Close()
	weights := make([]float32, 1024)
	run.Track("model", checkpoint.Tensors{"w": checkpoint.TensorOf(weights)})
	data, err := loader.New(loader.From(set).Shuffle(1).Repeat(loader.Forever), plain)
	if err != nil {
		return o, err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		switch o.Seconds = time.Since(start).Seconds(); {
		case err != nil:
			return o, err
		case j.Resumes == batch.Step:
			o.MiB, err = peakMemory()
			return o, err
		case j.Resumes != 0:
			return o, fmt.Errorf("the run has resumed with step %d, not %d", batch.Step, j.Resumes)
		}
		weights[0]++
		run.Log("loss", float64(batch.IDs[0]))
		batch.Release()
	}
	o.MiB, err = peakMemory()
	return o, errors.Join(err, run.Close())
}

type ids int64

func (n ids) Len() int64 { return int64(n) }

func (ids) Get(_ context.Context, i int64) (int64, error) { return i, nil }
