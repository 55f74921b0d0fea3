package ranks

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks/health"
	"github.com/cairn/cairn/storage"
)

const (
	heartbeatFolder = "heartbeat"
	// missedHeartbeats in a row make a rank silent. They are counted by the reader, so no
	// two clocks are compared, and an outage of the store silences nobody.
	missedHeartbeats = 5
)

// A heartbeat shows that a rank is alive.
type heartbeat struct {
	Count int64 `json:"count"`
	// Steps is the rank's step. Rank 0 gives the sum over all, and the silent ones.
	Steps  int64 `json:"steps"`
	Silent []int `json:"silent,omitempty"`
	// Health is for cairn status.
	Health health.Report `json:"health"`
}

// A watcher is one rank's view of the others. Rank 0 watches them all, and they watch it.
type watcher struct {
	group  *Group
	own    heartbeat
	heard  []heartbeat // by rank
	missed []int       // by rank
}

// StartHeartbeat has the rank show that it is alive, whatever its trainer does, and
// watch the others. It tells changed of each change in [Group.Silent].
func (g *Group) StartHeartbeat(step func() int64, report func() health.Report, changed func(silent []int)) (stop func()) {
	if g.World == 1 {
		return func() {}
	}
	watched := 1
	if g.Leads() {
		watched = g.World
	}
	w := &watcher{group: g, heard: make([]heartbeat, watched), missed: make([]int, watched)}
	// All ranks together write at most about 100 times a second.
	interval := min(max(guard.Grace/missedHeartbeats, time.Duration(g.World)*10*time.Millisecond), g.Timeout/4)
	ctx, cancel := context.WithCancel(context.Background())
	var stopped sync.WaitGroup
	stopped.Go(func() {
		// The first comes soon, so that cairn status can show a job that has just started.
		for pause := interval / 4; ; pause = interval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			before := g.Silent()
			w.own.Health = report()
			w.send(ctx, step())
			if now := g.Silent(); !slices.Equal(before, now) {
				changed(now)
			}
		}
	})
	return func() {
		cancel()
		stopped.Wait()
	}
}

func (w *watcher) send(ctx context.Context, step int64) {
	g := w.group
	w.own.Count++
	w.own.Steps = step
	if g.Leads() {
		for _, b := range w.heard {
			w.own.Steps += b.Steps
		}
		w.own.Silent = g.Silent()
	}
	if g.store.Put(ctx, g.dir+"/"+g.Own(heartbeatFolder), checkedjson.Write(message[heartbeat]{Value: w.own})) == nil {
		w.listen(ctx)
	}
}

func (w *watcher) listen(ctx context.Context) {
	g, heard := w.group, make([]heartbeat, len(w.heard))
	var reads errgroup.Group
	reads.SetLimit(32)
	for rank := range heard {
		if rank != g.Rank {
			reads.Go(func() (err error) {
				heard[rank], _, err = Peek[heartbeat](ctx, g, nameOf(heartbeatFolder, rank))
				return err
			})
		}
	}
	if reads.Wait() != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.silent = nil
	for rank, b := range heard {
		w.missed[rank]++
		if b.Count != w.heard[rank].Count || rank == g.Rank {
			w.missed[rank] = 0
		}
		if w.missed[rank] >= missedHeartbeats {
			g.silent = append(g.silent, rank)
		}
		if b.Steps != w.heard[rank].Steps {
			g.stepped = time.Now()
		}
	}
	g.silent, w.heard = append(g.silent, heard[0].Silent...), heard
}

// Silent returns the ranks that have stopped sending heartbeats.
func (g *Group) Silent() []int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.silent
}

// lastStep returns when a rank last made a step, if that extends a wait.
func (g *Group) lastStep() time.Time {
	if g.fixedTimeout {
		return time.Time{}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stepped
}

// ReadHealth returns, by rank, what the latest heartbeats in a store say. It leaves out the
// ranks whose heartbeat is missing or cannot be read.
func ReadHealth(ctx context.Context, b storage.Backend) []health.Report {
	leader, _, _ := peek[hello](ctx, b, currentName)
	reports := make([]health.Report, leader.Value.World)
	var reads errgroup.Group
	reads.SetLimit(32)
	for rank := range reports {
		reads.Go(func() error {
			m, _, _ := peek[heartbeat](ctx, b, Dir+"/"+leader.Value.Nonce+"/"+nameOf(heartbeatFolder, rank))
			reports[rank] = m.Value.Health
			return nil
		})
	}
	_ = reads.Wait()
	return slices.DeleteFunc(reports, func(r health.Report) bool { return r.World == 0 })
}
