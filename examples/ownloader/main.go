// Ownloader makes a reader of its own resumable: a cursor over a table of orders,
// which stands for a database query. All it has to do is say where it stands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/loader"
)

const tableRows = 200

type order struct{ Cents int }

// A cursor reads the rows whose key is in its share, in the order of their keys.
type cursor struct{ key, stride int }

func openCursor(_ context.Context, share loader.Share, state []byte) (_ loader.Iterator[order], err error) {
	c := &cursor{key: share.Index, stride: share.Count}
	if state != nil {
		c.key, err = strconv.Atoi(string(state))
	}
	return c, err
}

func (c *cursor) Next(context.Context) (order, error) {
	if c.key >= tableRows {
		return order{}, io.EOF
	}
	row := order{Cents: c.key * 7919 % 5000}
	c.key += c.stride
	return row, nil
}

func (c *cursor) State() ([]byte, error) { return []byte(strconv.Itoa(c.key)), nil }

func orders() loader.Source[order] {
	return loader.FromIterator(openCursor, loader.StreamOptions{Fingerprint: "orders@2026-03-01", Sharing: loader.ByLane})
}

func main() {
	dir := flag.String("dir", "runs/ownloader", "the run's folder")
	steps := flag.Int64("steps", 100_000, "the step to end at")
	flag.Parse()
	if err := train(context.Background(), *dir, *steps); errors.Is(err, cairn.ErrPreempted) {
		os.Exit(cairn.ExitPreempted)
	} else if err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, dir string, steps int64) error {
	run, err := cairn.Open(ctx, dir, cairn.Options{SaveEvery: 1000, MaxSteps: steps})
	if err != nil {
		return err
	}
	defer run.Close()
	if run.World() > 1 {
		return errors.New("this program does not all-reduce its estimate, so it runs on one rank: see examples/dataparallel")
	}

	var estimate float64 // It depends on every sample, and on their order.
	run.Track("estimate", checkpoint.JSON(&estimate))

	src := orders().Filter(func(o order) bool { return o.Cents > 0 }).ShuffleWindow(10, 7).Repeat(loader.Forever)
	data, err := loader.New(src, loader.Options{Batch: 8, Workers: 2, Prefetch: 4})
	if err != nil {
		return err
	}
	defer data.Close()

	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for _, o := range batch.Data {
			estimate += (float64(o.Cents) - estimate) / 10_000
		}
	}
	fmt.Println("a typical order is", estimate, "cents")
	return nil
}
