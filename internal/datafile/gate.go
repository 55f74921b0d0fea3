package datafile

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/internal/guard"
)

const (
	// MaxRequests is how many reads a data set has in flight at most: at 30 ms each, 8,000 a second.
	MaxRequests = 256
	// maxInFlight bounds their bytes, and so the memory that they take.
	maxInFlight = 64 << 20
	// calm is the least time between two reductions of their number.
	calm = 200 * time.Millisecond
)

// A gate admits a group's requests to its store, in order. It halves their number when the store throttles
// or fails, and adds one again for each round of requests that succeed, as TCP does.
type gate struct {
	mu              sync.Mutex
	limit           float64
	requests, bytes int64 // in flight
	waiting         []*request
	slowed          time.Time

	asked atomic.Bool // since the last call of Fetching
}

type request struct {
	size     int64
	admitted chan struct{}
}

func newGate() *gate { return &gate{limit: MaxRequests} }

// enter waits until a read of so many bytes may begin.
func (g *gate) enter(ctx context.Context, size int64) (leave func(), _ error) {
	r := &request{size, make(chan struct{})}
	g.asked.Store(true)
	g.update(func() { g.waiting = append(g.waiting, r) })
	leave = func() {
		g.update(func() {
			if !guard.IsClosed(r.admitted) {
				g.waiting = slices.DeleteFunc(g.waiting, func(other *request) bool { return other == r })
				return
			}
			g.requests, g.bytes, g.limit = g.requests-1, g.bytes-size, min(g.limit+1/g.limit, MaxRequests)
		})
	}
	select {
	case <-r.admitted:
		return leave, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}

// update makes a change, and admits the requests for which there is room then.
func (g *gate) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	for len(g.waiting) > 0 && (g.requests == 0 || g.requests < int64(g.limit) && g.bytes+g.waiting[0].size <= maxInFlight) {
		r := g.waiting[0]
		g.waiting, g.requests, g.bytes = g.waiting[1:], g.requests+1, g.bytes+r.size
		close(r.admitted)
	}
}

// slowDown does nothing until the last call has taken effect, since the requests in flight all meet the same overload.
func (g *gate) slowDown() {
	g.update(func() {
		if float64(g.requests) <= g.limit && time.Since(g.slowed) >= calm {
			g.limit, g.slowed = max(g.limit/2, 1), time.Now()
		}
	})
}

// Remote reports whether the files are in a store.
func (g *Group) Remote() bool { return g.cache != nil }

// Fetching reports whether a read has had to ask the store since the last call, so that it pays to make the next ones all at once.
func (g *Group) Fetching() bool { return g.Remote() && g.gate.asked.Swap(false) }
