package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// smallTensors is a program whose state is many tensors of 64 bytes.
type smallTensors struct {
	Dir   string
	Count int
	// Does is "nothing", "save", "load", or "train" or "resume": a run that saves five times.
	Does string
}

func (p smallTensors) run(ctx context.Context) (o outcome, err error) {
	values, tensors := make([]float32, 16*p.Count), make(checkpoint.Tensors, p.Count)
	for i := range p.Count {
		tensors[fmt.Sprintf("layers.%d.weight", i)] = checkpoint.TensorOf(values[16*i:][:16])
	}
	start := time.Now()
	switch p.Does {
	case "save", "load":
		err = p.useStore(ctx, checkpoint.State{"model": tensors})
	case "train", "resume":
		err = p.train(ctx, tensors, values)
	}
	o.Seconds = time.Since(start).Seconds()
	if err == nil {
		o.MiB, err = peakMemory()
	}
	return o, err
}

func (p smallTensors) useStore(ctx context.Context, state checkpoint.State) error {
	dir, err := storage.Dir(p.Dir)
	if err != nil {
		return err
	}
	store, err := checkpoint.Open(ctx, dir, checkpoint.Options{})
	if err != nil {
		return err
	}
	if p.Does == "save" {
		return store.Save(ctx, 1, state)
	}
	_, err = store.Load(ctx, state)
	return err
}

func (p smallTensors) train(ctx context.Context, tensors checkpoint.Tensors, values []float32) error {
	run, err := cairn.Open(ctx, p.Dir, cairn.Options{SaveEvery: 1, Logger: testutil.Quiet})
	if err != nil {
		return err
	}
	defer run.Close()
	run.Track("model", tensors)
	data, err := loader.New(loader.From(ids(1000)), plain)
	if err != nil {
		return err
	}
	defer data.Close()
	steps := 0
	for _, err := range cairn.Batches(ctx, run, data) {
		if err != nil || steps == 5 {
			return errors.Join(err, run.Close())
		}
		steps++
		for i := range values {
			values[i]++
		}
	}
	return run.Close()
}

func smallTensorsMain(args []string) error {
	var p smallTensors
	if err := json.Unmarshal([]byte(args[0]), &p); err != nil {
		return err
	}
	o, err := p.run(context.Background())
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(o))
}

// BenchmarkSmallTensors reports the time and the peak memory of new processes with 10,000
// and 100,000 tensors of 64 bytes.
func BenchmarkSmallTensors(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				store, run := b.TempDir(), b.TempDir()
				for _, p := range []smallTensors{{"", count, "nothing"}, {store, count, "save"}, {store, count, "load"}, {run, count, "train"}, {run, count, "resume"}} {
					o := launchChild(b, "tensors", p)
					b.ReportMetric(o.MiB, "MiB-"+p.Does)
					if p.Does != "nothing" {
						b.ReportMetric(o.Seconds, "s-"+p.Does)
					}
				}
			}
		})
	}
}
