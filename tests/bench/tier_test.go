package bench

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
	_ "github.com/cairn/cairn/storage/s3"
)

const tierStep = 100 * time.Millisecond

// tierMain trains 1 GiB with the default options, and logs each step. Its arguments
// are the run's folder, its store and its tier.
func tierMain(args []string) error {
	ctx, log := context.Background(), slog.New(slog.NewJSONHandler(os.Stdout, nil))
	store, err := storage.Open(ctx, args[1])
	if err != nil {
		return err
	}
	run, err := cairn.Open(ctx, args[0], cairn.Options{Storage: store, LocalTier: args[2], Logger: log})
	if err != nil {
		return err
	}
	defer run.Close()
	model, weights := make(checkpoint.Tensors), make([][]float32, 64)
	for i := range weights {
		weights[i] = make([]float32, 4<<20)
		model[strconv.Itoa(i)] = checkpoint.TensorOf(weights[i])
	}
	run.Track("model", model)
	data, err := loader.New(loader.From(ids(1000)).Repeat(loader.Forever), plain)
	if err != nil {
		return err
	}
	defer data.Close()
	for batch, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		for _, w := range weights {
			for i := 0; batch.Step == 1 && i < len(w); i++ {
				w[i] = rand.Float32()
			}
			w[0]++
		}
		log.Info("stepping", "step", batch.Step)
		time.Sleep(tierStep)
	}
	return nil
}

// A tierEvent is a line of that program's log.
type tierEvent struct {
	Time time.Time
	Msg  string
	Step int64
}

// crashWhen starts the program, kills it once an event says so, and returns when that was.
func crashWhen(b *testing.B, args []string, now func(tierEvent) bool) time.Time {
	cmd := testutil.Child(b, "tier", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	testutil.Must(b, errors.Join(err, cmd.Start()))
	for events, e := json.NewDecoder(out), (tierEvent{}); !now(e); {
		testutil.Must(b, events.Decode(&e))
	}
	crashed := time.Now()
	testutil.Must(b, cmd.Process.Kill())
	_ = cmd.Wait()
	return crashed
}

// costOfACrash trains through some saves to warm up, and then some more. lost is the mean, over the time
// of those, of the seconds of steps that were not saved. It then crashes the job, again and again.
func costOfACrash(b *testing.B, args []string, warmUp, saves int) (lost, restart float64) {
	var first, last tierEvent
	var saved, step int64
	var stepped time.Time
	crashed := crashWhen(b, args, func(e tierEvent) bool {
		if warmUp <= 0 {
			lost += float64(step-saved) * tierStep.Seconds() * e.Time.Sub(last.Time).Seconds()
		}
		if e.Msg == "saved" {
			b.Logf("saved step %d, %v after it began", e.Step, e.Time.Sub(stepped).Round(10*time.Millisecond))
			saved, warmUp = e.Step, warmUp-1
		}
		if e.Msg == "saved" && warmUp == 0 {
			first = e
		}
		if e.Msg == "stepping" {
			step, stepped = e.Step, e.Time
		}
		last = e
		return warmUp == -saves
	})
	var restarts []float64
	for range 3 {
		next := crashWhen(b, args, func(e tierEvent) bool {
			if e.Msg == "stepping" {
				testutil.Equal(b, e.Step, saved+1)
			}
			return e.Msg == "stepping"
		})
		restarts, crashed = append(restarts, next.Sub(crashed).Seconds()), next
	}
	return lost / last.Time.Sub(first.Time).Seconds(), median(restarts)
}

// BenchmarkTier takes nearly half an hour, since that is how rarely a job saves to such a store.
func BenchmarkTier(b *testing.B) {
	if _, err := exec.LookPath("weed"); err != nil {
		b.Skip(err)
	}
	bucket := s3test.Start(b)
	s3test.Setenv(b, proxy.Start(b, os.Getenv("AWS_ENDPOINT_URL"), proxy.Link{Delay: 30 * time.Millisecond, ConnectionRate: 100e6, TotalRate: 50e6}).URL)
	ram, err := os.MkdirTemp("/dev/shm", "tier") //nolint:usetesting // It has to be in memory.
	testutil.Must(b, err)
	defer os.RemoveAll(ram)

	lost, restart := costOfACrash(b, []string{b.TempDir(), bucket + "/without", ""}, 1, 1)
	lostWith, restartWith := costOfACrash(b, []string{b.TempDir(), bucket + "/with", ram}, 3, 3)
	b.Logf("work lost: %.1f s with a tier, %.1f s without; from a crash to the next step: %.2f s and %.2f s", lostWith, lost, restartWith, restart)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(lostWith/lost, "lost-with/without")
	b.ReportMetric(restartWith/restart, "restart-with/without")
}
