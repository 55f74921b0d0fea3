package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/proxy"
	"github.com/cairn/cairn/internal/testutil/s3test"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// preemptAll runs ranks on the fake S3 service, each with a tensor of some size. Once all have made
// steps for a while, all get a signal. It returns the steps at which they began and ended.
func preemptAll(t *testing.T, dir string, world, size int, after time.Duration) (first, last int64) {
	var warnings testutil.Buffer
	var started sync.WaitGroup
	started.Add(world)
	all, ctx := errgroup.WithContext(t.Context())
	for rank := range world {
		all.Go(func() error {
			begin := sync.OnceFunc(started.Done)
			defer begin()
			opts := cairn.Options{Rank: rank, World: world, SaveEvery: 1 << 30, Signals: []os.Signal{syscall.SIGUSR2}, Logger: warnings.Warnings()}
			err := trainOnS3(ctx, dir, opts, size, func(step int64) {
				begin()
				if rank == 0 {
					first, last = cmp.Or(first, step), step
				}
			})
			if errors.Is(err, cairn.ErrPreempted) {
				return nil
			}
			return fmt.Errorf("rank %d: %w", rank, err)
		})
	}
	started.Wait()
	time.Sleep(after)
	signalled := time.Now()
	if ctx.Err() == nil {
		testutil.Must(t, syscall.Kill(os.Getpid(), syscall.SIGUSR2))
	}
	testutil.Must(t, all.Wait())
	t.Logf("%d ranks saved %v after the signal\n%s", world, time.Since(signalled).Round(time.Millisecond), &warnings)
	return first, last
}

func trainOnS3(ctx context.Context, dir string, opts cairn.Options, size int, stepped func(int64)) (err error) {
	if opts.Storage, err = storage.Open(ctx, "s3://bucket/run"); err != nil {
		return err
	}
	run, err := cairn.Open(ctx, dir, opts)
	if err != nil {
		return err
	}
	defer run.Close()
	weights := make([]byte, size)
	shard := checkpoint.TensorOf(weights, size).ShardOf([]int{size * opts.World}, []int{size * opts.Rank})
	run.Track("model", checkpoint.Tensors{"w": shard})
	data, err := loader.New(loader.From(numbers(1<<40)), loader.Options{Batch: opts.World})
	if err != nil {
		return err
	}
	defer data.Close()
	for b, err := range cairn.Batches(ctx, run, data) {
		if err != nil {
			return err
		}
		if weights[0] != byte(b.Step-1) {
			return fmt.Errorf("step %d has the weights of another", b.Step)
		}
		weights[0]++
		stepped(b.Step)
		time.Sleep(100 * time.Millisecond)
	}
	return errors.New("the data ended")
}

func TestManyRanksSaveOnAStoreThatTakesOneWriteASecondToAKey(t *testing.T) {
	testutil.Slow(t)
	s3test.StartFake(t, s3test.R2())
	dir := filepath.Join(t.TempDir(), "run")
	_, last := preemptAll(t, dir, 64, 8, guard.Grace/4) // long enough for two heartbeats
	first, _ := preemptAll(t, dir, 64, 8, 0)
	testutil.Equal(t, first, last+1)
}

func TestASaveStartsASpoiltUploadAgain(t *testing.T) {
	testutil.Slow(t)
	f := s3test.StartFake(t, proxy.Pass)
	f.Inject("POST uploadId", s3test.Refuse(http.StatusConflict, "ConditionalRequestConflict"))
	dir := filepath.Join(t.TempDir(), "run")
	_, last := preemptAll(t, dir, 2, 9<<20, 0)
	testutil.Equal(t, f.Count("POST uploads") > 2, true)
	first, _ := preemptAll(t, dir, 2, 9<<20, 0)
	testutil.Equal(t, first, last+1)
}
