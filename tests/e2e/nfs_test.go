package e2e_test

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn"
	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simnfs"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/storage"
)

// The model's caches never expire, so a rank that trusted one would wait until RankTimeout.
func TestRanksOnNFSStartSaveAndAgreeWithoutWaitingForCaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := simnfs.New()
		machines := []afero.Fs{server.Mount(), server.Mount()}
		var stoppedAt int64
		// In each attempt the ranks swap machines, whose caches hold what they saw in the last.
		for attempt := range 3 {
			results := make([]result, 2)
			var ranks sync.WaitGroup
			for rank := range results {
				j := newJob(nil, cairn.Options{
					FS: machines[(rank+attempt)%2], Rank: rank, World: 2, RankTimeout: 20 * time.Second,
					SaveEvery: 5, Keep: 1, MaxSteps: int64(1000 + attempt), Signals: []os.Signal{},
				})
				var log *testutil.Buffer
				j, log = j.logged()
				j.perRank = true
				j.hook = func(run *cairn.Run, b loader.Batch[[]int64]) error {
					time.Sleep(time.Second) // Heartbeats come and go meanwhile.
					if rank == 1 && b.Step == stoppedAt+21 {
						run.Stop() // The ranks vote on it, as on a preemption.
					}
					return nil
				}
				ranks.Go(func() {
					if results[rank] = j.launch(t.Context()); log.String() != "" {
						results[rank].err = errors.Join(results[rank].err, errors.New(log.String()))
					}
				})
			}
			ranks.Wait()
			testutil.Must(t, errors.Join(results[0].err, results[1].err))
			steps := results[0].steps
			testutil.Equal(t, results[1].steps, steps)
			testutil.Equal(t, steps[0], stoppedAt+1)
			testutil.Equal(t, len(steps) <= 23, true)
			stoppedAt = steps[len(steps)-1]
		}
	})
}

// fence has a store go on saving after a store on another machine has taken over.
func fence(t testutil.T, old, successor storage.Backend) {
	ctx, value := context.Background(), 0
	state := checkpoint.State{"value": checkpoint.JSON(&value)}
	open := func(b storage.Backend) *checkpoint.Store {
		store, err := checkpoint.Open(ctx, b, checkpoint.Options{Keep: 1, Logger: testutil.Quiet})
		testutil.Must(t, err)
		return store
	}
	first := open(old)
	defer first.Close()
	// The second save leaves it cached that no later attempt has begun.
	for value = 1; value <= 2; value++ {
		testutil.Must(t, first.Save(ctx, int64(value), state))
	}
	second := open(successor)
	defer second.Close()
	_, err := second.Load(ctx, state)
	testutil.Must(t, err)
	_, err = second.Begin(ctx)
	testutil.Must(t, err)

	value = 3
	testutil.WantError(t, first.Save(ctx, 3, state), "has gone on to attempt 2")
	third := open(successor)
	defer third.Close()
	_, err = third.Load(ctx, state)
	testutil.Must(t, err)
	testutil.Equal(t, value, 2)
}

func TestASupersededStoreOnNFSNeitherCommitsNorPrunes(t *testing.T) {
	server := simnfs.New()
	fence(t, storage.FromAfero(server.Mount(), simDir), storage.FromAfero(server.Mount(), simDir))
}
