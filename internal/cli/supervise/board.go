package supervise

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/storage"
)

// A notice is what one supervisor has on the board. It is one file, which no other writes.
type notice struct {
	// Generation is one more than that of the supervisor before on this node.
	Generation int    `json:"generation"`
	Supervisor string `json:"supervisor"`
	// Count changes with each write, and so shows that the supervisor is alive.
	Count int64 `json:"count"`
	// LostAfter is ten of its periods or more. A reader with other flags must not expect it sooner.
	LostAfter   time.Duration `json:"lost_after_ns"`
	Report      report        `json:"report"`
	Instruction instruction   `json:"instruction,omitzero"` // of node 0
}

// A peer is a node's latest notice, and how long that has stood still.
//
// Only time in which this supervisor could use the store counts. So no two clocks are
// compared, and neither an outage of the store nor a suspended machine makes a node lost.
// After a signal all time counts, or the supervisor could not end until the store is back.
type peer struct {
	notice
	still    time.Duration
	readable bool // at the last try
	// alive is set once the notice has been seen to change. Until then it may be an earlier job's.
	alive bool
}

// A board carries the notices between supervisors. Node 0 reads all, and the others only
// node 0's, so the requests grow in line with the nodes. It is safe for concurrent use.
type board struct {
	store storage.Backend // nil on a lone node
	node  int
	lock  *rundir.Lock // of the node
	// heartbeat is the time between two writes, lostAfter makes a node lost, and slowest is the longest time between two reads.
	heartbeat, lostAfter, slowest time.Duration
	warn                          func(error)
	// toWrite and toRead cut a pause short.
	toWrite, toRead chan struct{}
	stop            func()
	// wasFull is set once the store, a folder, has been full.
	wasFull atomic.Bool

	mu       sync.Mutex
	own      notice
	peers    []peer        // by node
	changed  chan struct{} // closed and replaced at each change
	replaced bool          // a later supervisor has taken this node
	failing  bool
}

func (s *supervisor) openBoard(ctx context.Context) (_ *board, err error) {
	b := &board{
		node: s.Place.Node, lock: s.lock, own: notice{Supervisor: rand.Text()}, peers: make([]peer, 1), changed: make(chan struct{}),
		toWrite: make(chan struct{}, 1), toRead: make(chan struct{}, 1), stop: func() {},
		warn: func(err error) { s.logf("cannot reach the other nodes, and will keep trying: %v", err) },
		// All nodes together make at most about 100 writes and 500 reads a second.
		heartbeat: max(min(2*time.Second, s.policy.NodeTimeout/20), time.Duration(s.Place.Nodes)*10*time.Millisecond),
		slowest:   max(200*time.Millisecond, time.Duration(s.Place.Nodes)*4*time.Millisecond),
	}
	b.lostAfter = max(10*b.heartbeat, 2*time.Second)
	b.own.LostAfter = b.lostAfter
	if hang := s.policy.HangTimeout; hang > 0 {
		b.heartbeat = min(b.heartbeat, max(hang/10, b.slowest))
	}
	if s.alone() {
		return b, nil
	}
	if b.node == 0 {
		b.peers = make([]peer, s.Place.Nodes)
	}
	if b.store, err = storage.Open(ctx, cmp.Or(s.policy.MeetAt, s.dir)); err != nil {
		return nil, err
	}
	before, err := b.read(ctx, b.node)
	if err == nil && b.inFolder() {
		err = b.makeSpare(ctx)
	}
	if err != nil {
		return nil, err
	}
	b.own.Generation = before.Generation + 1
	if err := b.put(ctx); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { b.keepWriting(ctx) })
	running.Go(func() { b.keepReading(ctx) })
	b.stop = func() {
		cancel()
		running.Wait()
		b.write(context.WithoutCancel(ctx))
	}
	return b, nil
}

// close sends the last change.
func (b *board) close() { b.stop() }

// A view is the board at one moment.
type view struct {
	// peers holds the nodes that this supervisor reads, by their number.
	peers     []peer
	lostAfter time.Duration
	replaced  bool
	// changed is closed when the view is out of date.
	changed <-chan struct{}
}

func (v view) lost(node int) bool {
	return v.peers[node].still >= max(v.lostAfter, v.peers[node].LostAfter)
}

func (b *board) view() view {
	lockLost := b.lock.Err() != nil
	b.mu.Lock()
	defer b.mu.Unlock()
	v := view{slices.Clone(b.peers), b.lostAfter, b.replaced || lockLost, b.changed}
	if b.node == 0 {
		v.peers[0] = peer{notice: b.own, alive: true}
	}
	return v
}

// post changes this supervisor's notice. Unless that is urgent, it goes out with the next heartbeat.
func (b *board) post(urgent bool, change func(*notice)) {
	b.update(func() { change(&b.own) })
	if urgent {
		nudge(b.toWrite)
		nudge(b.toRead) // An answer is likely.
	}
}

func (b *board) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	close(b.changed)
	b.changed = make(chan struct{})
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (b *board) keepWriting(ctx context.Context) {
	for tick := time.Tick(b.heartbeat); ; {
		select {
		case <-ctx.Done():
			return
		case <-b.toWrite:
			b.write(ctx)
		case <-tick:
			wrote := b.write(ctx)
			b.update(func() { b.agePeers(wrote) })
		}
	}
}

func (b *board) agePeers(wrote bool) {
	for i := range b.peers {
		if wrote && b.peers[i].readable || b.own.Report.Signal != 0 {
			b.peers[i].still += b.heartbeat
		}
	}
}

// write stores the notice, and reports whether that worked. A supervisor that was given up for
// lost may come back, so it first makes sure that the node is still its own.
func (b *board) write(ctx context.Context) bool {
	stored, err := b.read(ctx, b.node)
	if cmp.Or(cmp.Compare(stored.Generation, b.own.Generation), cmp.Compare(stored.Supervisor, b.own.Supervisor)) > 0 {
		b.update(func() { b.replaced = true })
		return false
	}
	if err == nil {
		err = b.put(ctx)
	}
	if err != nil && !b.failing && ctx.Err() == nil {
		b.warn(err)
	}
	b.failing = err != nil
	return err == nil
}

func noticeName(node int) string { return fmt.Sprintf("%s/%d.json", rundir.NodesDir, node) }

func (b *board) put(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	b.mu.Lock()
	b.own.Count++
	own := b.own
	b.mu.Unlock()
	if b.node == 0 {
		own.Report = report{} // Only the leader needs it, and all nodes read this notice.
	}
	err := b.store.Put(ctx, noticeName(b.node), checkedjson.Write(own))
	if errors.Is(err, storage.ErrFull) && b.inFolder() {
		b.wasFull.Store(true)
		return b.putSpare(own)
	}
	return err
}

// read returns the zero notice if the node has none, or one that its next write is to replace.
func (b *board) read(ctx context.Context, node int) (notice, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	n, err := checkedjson.Read[notice](ctx, b.store, noticeName(node))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, checkedjson.ErrDamaged) {
		return notice{}, nil
	}
	if b.wasFull.Load() {
		if spare := b.readSpare(ctx, node); spare.Supervisor == n.Supervisor && spare.Count > n.Count {
			return spare, nil
		}
	}
	return n, err
}

// keepReading reads often after a message, since one leads to another, and then less and less.
func (b *board) keepReading(ctx context.Context) {
	fastest := b.slowest / 16
	for pause := fastest; ; {
		b.readPeers(ctx)
		select {
		case <-ctx.Done():
			return
		case <-b.toRead:
			pause = fastest
		case <-time.After(pause):
			pause = min(pause+pause/4, b.slowest)
		}
	}
}

func (b *board) readPeers(ctx context.Context) {
	notices, errs := make([]notice, len(b.peers)), make([]error, len(b.peers))
	var reads errgroup.Group
	reads.SetLimit(32)
	for node := range notices {
		if node != b.node {
			reads.Go(func() error {
				notices[node], errs[node] = b.read(ctx, node)
				return nil
			})
		}
	}
	_ = reads.Wait()
	b.update(func() {
		for node, n := range notices {
			p := &b.peers[node]
			if errs[node] == nil && (n.Supervisor != p.Supervisor || n.Count > p.Count) {
				p.notice, p.still, p.alive = n, 0, p.alive || p.readable
			}
			p.readable = errs[node] == nil
		}
	})
}
