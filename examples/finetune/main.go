// Finetune trains an adapter on a frozen base model, which the pretrain example
// has made. It validates after each epoch, and keeps the best checkpoint.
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
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

var (
	dir      = flag.String("dir", "runs/finetune", "the run's folder")
	steps    = flag.Int64("steps", 100, "the step to end at")
	baseDir  = flag.String("base", "runs/base", "the folder that holds the base model as model.safetensors")
	dataPath = flag.String("data", "examples/finetune/numbers.jsonl", "prompts and responses")
)

type example struct {
	Prompt   string `json:"prompt"`
	Response string `json:"response"`
}

func main() {
	flag.Parse()
	if err := train(context.Background()); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	run, err := cairn.Open(ctx, *dir, cairn.Options{MaxSteps: *steps, Keep: 2, KeepBest: 1, BestBy: "val/loss"})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return errors.New("this program does not all-reduce its gradients, so it runs on one rank: see examples/dataparallel")
	}

	m := newModel()
	base := checkpoint.Tensors{"logits": checkpoint.TensorVar(&m.base, vocab, vocab).Frozen()}
	run.Configure(flag.CommandLine)
	run.Track("base", base)
	run.Track("adapter", checkpoint.Tensors{"delta": checkpoint.TensorVar(&m.delta, vocab, vocab)})

	examples, err := dataset.JSONLines[example](ctx, *dataPath, dataset.JSONOptions{})
	if err != nil {
		return err
	}
	defer examples.Close()
	trainSrc, valSrc := loader.From(examples).Split(0.2, 1)
	data, err := loader.New(trainSrc.Shuffle(42).Repeat(loader.Forever), loader.Options{Batch: 4})
	if err != nil {
		return err
	}
	defer data.Close()
	val, err := loader.New(valSrc, loader.Options{Batch: 4})
	if err != nil {
		return err
	}
	defer val.Close()

	// Start restores the newest checkpoint. Only a new run needs the base model's file.
	if _, err := cairn.Start(ctx, run, data); err != nil {
		return err
	}
	if run.Step() == 0 {
		if err := importBase(ctx, base); err != nil {
			return err
		}
	}

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for _, e := range batch.Data {
			run.LogWeighted("loss", m.pass(e, learningRate), float64(len(e.Response)))
		}
		if batch.EpochEnds {
			if _, err := cairn.Evaluate(ctx, run, "val", val, m.validate); err != nil {
				return err
			}
		}
	}
	loss, _ := run.Metric("val/loss")
	fmt.Println("last val/loss", loss.Value)
	return nil
}

func importBase(ctx context.Context, into checkpoint.Tensors) error {
	folder, err := storage.Dir(*baseDir)
	if err != nil {
		return err
	}
	return checkpoint.Import(ctx, folder, "model.safetensors", into)
}

func (m *model) validate(batch loader.Batch[[]example], scores *metrics.Averager) error {
	for _, e := range batch.Data {
		scores.Add("loss", m.pass(e, 0), float64(len(e.Response)))
	}
	return nil
}
