// Inference scores each line of a text file, and writes the results to
// RUN/output/scores.rank-N.jsonl. However often it is killed, and on however many
// ranks it is started again, each line's result is there once.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"strings"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

type result struct {
	ID    int64 `json:"id"`
	Words int   `json:"words"`
}

func main() {
	dir := flag.String("dir", "runs/inference", "the run's folder")
	input := flag.String("data", "README.md", "the text to score")
	flag.Parse()
	if err := infer(context.Background(), *dir, *input); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func infer(ctx context.Context, dir, input string) error {
	run, err := cairn.Open(ctx, dir, cairn.Options{Resume: cairn.FromCursor})
	if err != nil {
		return err
	}
	defer run.Close()
	out := json.NewEncoder(run.Output("scores.jsonl"))

	lines, err := dataset.Lines(ctx, input, dataset.LineOptions{})
	if err != nil {
		return err
	}
	defer lines.Close()
	data, err := loader.New(loader.From(lines), loader.Options{Batch: 120, Prefetch: 2})
	if err != nil {
		return err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for i, line := range batch.Data {
			if err := out.Encode(result{batch.IDs[i], len(strings.Fields(line))}); err != nil {
				return err
			}
		}
	}
	return nil
}
