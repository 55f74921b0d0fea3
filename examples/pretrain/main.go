// Pretrain trains a language model on raw text. It tokenizes two corpora as it
// reads them, mixes them by their shares of the tokens, and packs them into rows.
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
)

var (
	dir       = flag.String("dir", "runs/pretrain", "the run's folder")
	steps     = flag.Int64("steps", 1000, "the step to end at")
	proseGlob = flag.String("prose", "docs/*.md", "text files with a document on each line")
	codeGlob  = flag.String("code", "examples/*/main.go", "the files of the second corpus")
	codeShare = flag.Float64("code-share", 0.3, "the second corpus's share of the tokens")
)

func main() {
	flag.Parse()
	if err := train(context.Background()); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	run, err := cairn.Open(ctx, *dir, cairn.Options{MaxSteps: *steps, SaveEvery: 200, SaveMode: cairn.Async})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return errors.New("this program does not all-reduce its gradients, so it runs on one rank: see examples/dataparallel")
	}

	logits := make([]float32, vocab*vocab)
	run.Track("model", checkpoint.Tensors{"logits": checkpoint.TensorVar(&logits, vocab, vocab)})

	prose, err := dataset.Lines(ctx, *proseGlob, dataset.LineOptions{})
	if err != nil {
		return err
	}
	defer prose.Close()
	code, err := dataset.Lines(ctx, *codeGlob, dataset.LineOptions{})
	if err != nil {
		return err
	}
	defer code.Close()

	mixture := loader.MixTokens(
		loader.Part[[]int32]{Name: "prose", Weight: 1 - *codeShare, Source: documents(prose)},
		loader.Part[[]int32]{Name: "code", Weight: *codeShare, Source: documents(code)},
	)
	rows := loader.Pack(mixture, loader.PackOptions{Length: 128})
	data, err := loader.New(rows, loader.Options{Batch: 8, Workers: 2, Prefetch: 4})
	if err != nil {
		return err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for _, row := range batch.Data {
			for i, source := range row.Sources {
				document := row.Tokens[row.Bounds[i]:row.Bounds[i+1]]
				loss, targets := learn(logits, document)
				run.LogWeighted("loss/"+source, loss, targets)
			}
		}
	}
	for _, name := range []string{"loss/prose", "loss/code"} {
		loss, _ := run.Metric(name)
		fmt.Println(name, loss.Smoothed.Value())
	}
	return nil
}

// documents returns the tokenized lines of a corpus, in a new order for each epoch.
func documents(lines *dataset.Set[string]) loader.Source[[]int32] {
	return loader.Map(loader.From(lines).Shuffle(42).Repeat(loader.Forever), tokenize)
}

// tokenize makes a token of each byte. Pack adds no separator, so a line feed
// marks the end of the document.
func tokenize(_ loader.Sample, text string) ([]int32, error) {
	tokens := make([]int32, 0, len(text)+1)
	for _, b := range []byte(text) {
		tokens = append(tokens, int32(b))
	}
	return append(tokens, '\n'), nil
}
