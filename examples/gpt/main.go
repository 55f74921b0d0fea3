// Gpt trains a small transformer in GoMLX, from raw text. Kill it at any time and run
// it again: it ends with the same weights. docs/recipes/gpt.md walks through it.
//
//	go run . -prose tinyshakespeare.txt -questions gsm8k_prompts.jsonl
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"

	"github.com/gomlx/compute/gobackend"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

// A config is what the run records of each attempt.
type config struct {
	architecture
	Steps        int64   `json:"steps"`
	Rows         int     `json:"rows"`
	Accumulate   int     `json:"accumulate"`
	LearningRate float64 `json:"lr"`
	RemixAt      int64   `json:"remix_at"`
	EvalEvery    int64   `json:"eval_every"`
}

func main() {
	var c config
	dir := flag.String("dir", "runs/gpt", "the run's folder")
	prose := flag.String("prose", "", "a text `file` whose paragraphs are documents")
	questions := flag.String("questions", "", `JSON Lines with a "prompt" in each, as a path, a pattern or a URL`)
	flag.IntVar(&c.Vocabulary, "vocabulary", 1024, "how many of GPT-2's 50257 tokens to use")
	flag.IntVar(&c.Context, "context", 64, "the tokens in a row")
	flag.IntVar(&c.Width, "width", 64, "the size of an embedding")
	flag.IntVar(&c.Layers, "layers", 2, "the number of blocks")
	flag.IntVar(&c.Heads, "heads", 4, "the heads of attention")
	flag.Int64Var(&c.Steps, "steps", 1000, "the step to train up to")
	flag.IntVar(&c.Rows, "rows", 8, "the rows in a batch")
	flag.IntVar(&c.Accumulate, "accumulate", 2, "the batches in a step")
	flag.Float64Var(&c.LearningRate, "lr", 5e-3, "the highest learning rate")
	flag.Int64Var(&c.RemixAt, "remix-at", 500_000, "after how many `tokens` the questions' share rises")
	flag.Int64Var(&c.EvalEvery, "eval-every", 100, "the `steps` between evaluations")
	flag.Parse()

	switch err := pretrain(context.Background(), *dir, *prose, *questions, c); {
	case errors.Is(err, cairn.ErrPreempted):
		os.Exit(cairn.ExitPreempted)
	case err != nil:
		log.Fatal(err)
	}
}

func pretrain(ctx context.Context, dir, prosePath, questionsPath string, c config) error {
	if prosePath == "" || questionsPath == "" {
		return errors.New("-prose and -questions are required")
	}
	if min(c.Steps, c.EvalEvery) < 1 || min(c.Accumulate, c.Heads, c.Layers) < 1 || c.LearningRate <= 0 {
		return errors.New("-steps, -eval-every, -accumulate, -heads, -layers and -lr must be positive")
	}
	if c.Context < 2 || c.Width < c.Heads {
		return errors.New("-context must be at least 2, and -width at least -heads")
	}
	tok, err := newTokenizer(c.Vocabulary)
	if err != nil {
		return err
	}
	prose, err := paragraphs(prosePath)
	if err != nil {
		return err
	}
	questions, err := dataset.JSONLines[question](ctx, questionsPath, dataset.JSONOptions{})
	if err != nil {
		return err
	}
	defer questions.Close()

	training, validation := pack(c, tok, prose, loader.Map(loader.From(questions), prompt))
	data, err := loader.NewCollated(training, loader.Options{Batch: c.Rows, Prefetch: 4}, collate)
	if err != nil {
		return err
	}
	defer data.Close()
	heldOut, err := loader.NewCollated(validation, loader.Options{Batch: c.Rows}, collate)
	if err != nil {
		return err
	}
	defer heldOut.Close()

	run, err := cairn.Open(ctx, dir, cairn.Options{MaxSteps: c.Steps, SaveMode: cairn.Async, KeepBest: 1, BestBy: "val/loss"})
	if err != nil {
		return err
	}
	defer run.Close()
	sizes, err := json.MarshalIndent(c.architecture, "", "  ")
	if err != nil {
		return err
	}
	run.Configure(c)
	run.Attach("config.json", sizes)
	run.Attach("vocabulary.tiktoken", tok.file())

	// With workers, GoMLX's own back end adds gradients up in the order in which they finish.
	backend, err := gobackend.New("parallelism=0")
	if err != nil {
		return err
	}
	defer backend.Finalize()
	return fit(ctx, run, backend, c, data, heldOut)
}
