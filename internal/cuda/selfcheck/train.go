package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/loader"
)

const (
	trainingData Data = 1 << 16
	saveEvery         = 4
)

// SaveModes names the ways in which a [Job] can save.
var SaveModes = map[string]cairn.SaveMode{"sync": cairn.Sync, "async": cairn.Async, "overlapped": cairn.Overlapped}

// A Job is a run whose weights live on the GPU.
type Job struct {
	Dir   string
	Mode  cairn.SaveMode
	Steps int64 // or zero for no end
}

// Train runs one attempt of the job, and returns the step after which it began. It verifies
// the weights when they are restored and at the end. Once a step is queued it
// calls inStep, whose error leaves that step unfinished.
func (j Job) Train(ctx context.Context, g *GPU, inStep func(step int64) error) (from int64, err error) {
	weights, err := device.Alloc[uint32](g.Device, int(trainingData))
	if err != nil {
		return 0, err
	}
	defer weights.Free()
	data, err := trainingData.Prefetch(g, loader.Options{Workers: 2, Prefetch: 3}, device.PrefetchOptions{})
	if err != nil {
		return 0, err
	}
	defer data.Close()
	run, err := cairn.Open(ctx, j.Dir, cairn.Options{
		World: 1, MaxSteps: j.Steps, SaveEvery: saveEvery, SaveMode: j.Mode, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	run.Track("model", checkpoint.Tensors{"weights": weights.Tensor()})

	if _, err := cairn.Start(ctx, run, data); err != nil {
		return 0, err
	}
	from = run.Step()
	if err := trainingData.Verify(ctx, weights, from); err != nil {
		return from, fmt.Errorf("as restored: %w", err)
	}
	for b, err := range cairn.Batches(ctx, run, data) {
		if err == nil {
			err = run.Fence(ctx)
		}
		if err == nil {
			err = g.Step(weights, b.Data)
		}
		if err == nil {
			err = inStep(b.Step)
		}
		if err != nil {
			return from, err
		}
	}
	return from, trainingData.Verify(ctx, weights, j.Steps)
}

func neverFail(int64) error { return nil }

// CheckCheckpoints abandons a new job in dir in the middle of a step, and has it
// resume from its last checkpoint and finish.
func CheckCheckpoints(ctx context.Context, g *GPU, dir string, mode cairn.SaveMode) error {
	const saved = 2 * saveEvery
	job, abandoned := Job{dir, mode, 2 * saved}, errors.New("abandoned")
	_, err := job.Train(ctx, g, func(step int64) error {
		if step == saved+2 {
			return abandoned
		}
		return nil
	})
	if !errors.Is(err, abandoned) {
		return errors.Join(errors.New("the first attempt has ended early"), err)
	}
	from, err := job.Train(ctx, g, neverFail)
	if err == nil && from != saved {
		err = fmt.Errorf("it resumed after step %d, not %d", from, saved)
	}
	return err
}
