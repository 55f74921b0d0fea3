package ranks

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/guard"
)

const (
	pulseFolder = "pulse"
	// missedBeats in a row make a rank silent. They are counted by the reader, so no
	// two clocks are compared, and an outage of the store silences nobody.
	missedBeats = 5
)

// A beat is a rank's sign of life.
type beat struct {
	Count int64 `json:"count"`
	// Steps is the rank's step. Rank 0 gives the sum over all, and the silent ones.
	Steps  int64 `json:"steps"`
	Silent []int `json:"silent,omitempty"`
}

// A pulse is one rank's view of the others. Rank 0 watches them all, and they watch it.
type pulse struct {
	group  *Group
	own    beat
	heard  []beat // by rank
	missed []int  // by rank
}

// StartHeartbeat has the rank show that it is alive, whatever its trainer does, and
// watch the others. It tells changed of each change in [Group.Silent].
func (g *Group) StartHeartbeat(step func() int64, changed func(silent []int)) (stop func()) {
	if g.World == 1 {
		return func() {}
	}
	watched := 1
	if g.Leads() {
		watched = g.World
	}
	p := &pulse{group: g, heard: make([]beat, watched), missed: make([]int, watched)}
	// All ranks together write at most about 100 times a second.
	interval := min(max(guard.Grace/missedBeats, time.Duration(g.World)*10*time.Millisecond), g.Timeout/4)
	ctx, cancel := context.WithCancel(context.Background())
	var stopped sync.WaitGroup
	stopped.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
			before := g.Silent()
			p.beat(ctx, step())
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

func (p *pulse) beat(ctx context.Context, step int64) {
	g := p.group
	p.own.Count++
	p.own.Steps = step
	if g.Leads() {
		for _, b := range p.heard {
			p.own.Steps += b.Steps
		}
		p.own.Silent = g.Silent()
	}
	if g.store.Put(ctx, g.dir+"/"+g.Own(pulseFolder), checkedjson.Write(message[beat]{Value: p.own})) == nil {
		p.listen(ctx)
	}
}

func (p *pulse) listen(ctx context.Context) {
	g, heard := p.group, make([]beat, len(p.heard))
	var reads errgroup.Group
	reads.SetLimit(32)
	for rank := range heard {
		if rank != g.Rank {
			reads.Go(func() (err error) {
				heard[rank], _, err = Peek[beat](ctx, g, nameOf(pulseFolder, rank))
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
		p.missed[rank]++
		if b.Count != p.heard[rank].Count || rank == g.Rank {
			p.missed[rank] = 0
		}
		if p.missed[rank] >= missedBeats {
			g.silent = append(g.silent, rank)
		}
		if b.Steps != p.heard[rank].Steps {
			g.stepped = time.Now()
		}
	}
	g.silent, p.heard = append(g.silent, heard[0].Silent...), heard
}

// Silent returns the ranks that have stopped showing signs of life.
func (g *Group) Silent() []int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.silent
}

func (g *Group) lastStep() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stepped
}
