package history_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics/history"
	"github.com/cairn/cairn/storage"
)

func Example() {
	dir, _ := os.MkdirTemp("", "run")
	defer os.RemoveAll(dir)
	if err := printLosses(context.Background(), dir); err != nil {
		log.Print(err)
	}
	// Output:
	// 2 loss 0.5
	// 3 loss 0.25
}

func printLosses(ctx context.Context, dir string) error {
	if err := logLosses(ctx, dir, 1, 0.5, 0.25); err != nil {
		return err
	}
	run, err := storage.Open(ctx, dir)
	if err != nil {
		return err
	}
	values, err := history.Open(ctx, run, history.Query{Names: []string{"loss"}, First: 2})
	if err != nil {
		return err
	}
	for e, err := range values.Read(ctx) {
		if err != nil {
			return err
		}
		fmt.Println(e.Step, e.Name, e.Value)
	}
	return nil
}

// logLosses stands for a trainer.
func logLosses(ctx context.Context, dir string, losses ...float64) error {
	run, err := cairn.Open(ctx, dir, cairn.Options{Resume: cairn.FromCursor, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer run.Close()
	data, err := loader.New(loader.FromSlice(losses), loader.Options{})
	if err != nil {
		return err
	}
	defer data.Close()
	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		run.Log("loss", batch.Data[0])
	}
	return nil
}
