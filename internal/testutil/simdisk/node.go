package simdisk

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// A node is a file or a folder: what is on the platter, the changes since, and
// their sum, which is what a running process sees.
type node struct {
	data, syncedData []byte
	writes           []write

	entries, syncedEntries map[string]*node // nil in a file
	changes                []change
}

// A write puts data at off or, with truncate, sets the length to off.
type write struct {
	off      int
	data     []byte
	truncate bool
}

func (w write) apply(data []byte) []byte {
	if end := w.off + len(w.data); end > len(data) {
		data = append(data, make([]byte, end-len(data))...)
	}
	if w.truncate {
		return data[:w.off]
	}
	copy(data[w.off:], w.data)
	return data
}

// A change sets entries of a folder in one step. A nil node removes its entry.
type change map[string]*node

func (c change) apply(entries map[string]*node) {
	maps.Copy(entries, c)
	maps.DeleteFunc(entries, func(_ string, n *node) bool { return n == nil })
}

func newDir() *node {
	return &node{entries: map[string]*node{}, syncedEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) write(w write) {
	n.data = w.apply(n.data)
	n.writes = append(n.writes, w)
}

func (n *node) link(c change) {
	c.apply(n.entries)
	n.changes = append(n.changes, c)
}

func (n *node) sync() {
	for _, w := range n.writes {
		n.syncedData = w.apply(n.syncedData)
	}
	n.syncedEntries = maps.Clone(n.entries)
	n.writes, n.changes = nil, nil
}

// A Loss gives the chances that an unsynced change survives a power cut.
type Loss struct {
	Names, Data float64
	Seed        uint64
	// Last lets the last change to each folder survive, out of its turn.
	Last bool
}

// Losses returns the cuts worth trying at any one moment: nothing unsynced
// survives, all of it does, only names do, only the last names do, and two
// random parts.
func Losses(seed uint64) []Loss {
	all := []Loss{{}, {Names: 1, Data: 1}, {Names: 1}, {Last: true}, {0.5, 0.5, seed, false}, {0.7, 0.8, ^seed, false}}
	if Stride > 1 {
		return all[seed%uint64(len(all)):][:1]
	}
	return all
}

// PowerCut returns the disk that would be found if the power failed now. The
// receiver is not changed.
func (d *Disk) PowerCut(loss Loss) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{root: d.root.survivor(loss, rand.New(rand.NewPCG(loss.Seed, 0))), free: -1}
}

func (n *node) survivor(loss Loss, rng *rand.Rand) *node {
	s := &node{data: slices.Clone(n.syncedData), entries: maps.Clone(n.syncedEntries)}
	for _, w := range n.writes {
		if rng.Float64() >= loss.Data {
			continue
		}
		if rng.Float64() >= loss.Data {
			w.data = w.data[:rng.IntN(len(w.data)+1)] // torn
		}
		s.data = w.apply(s.data)
	}
	for i, c := range n.changes {
		if rng.Float64() < loss.Names || loss.Last && i == len(n.changes)-1 {
			c.apply(s.entries)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		s.entries[name] = s.entries[name].survivor(loss, rng)
	}
	s.syncedData, s.syncedEntries = slices.Clone(s.data), maps.Clone(s.entries)
	return s
}

// Clone returns the disk that would be found if the process were killed now:
// all is there, but what was not synced is still at risk.
func (d *Disk) Clone() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{root: d.root.clone(map[*node]*node{}), free: -1}
}

func (n *node) clone(seen map[*node]*node) *node {
	if c, ok := seen[n]; ok || n == nil {
		return c
	}
	c := &node{data: slices.Clone(n.data), syncedData: slices.Clone(n.syncedData), writes: slices.Clone(n.writes)}
	seen[n] = c
	cloneAll := func(entries map[string]*node) map[string]*node {
		entries = maps.Clone(entries)
		for name, child := range entries {
			entries[name] = child.clone(seen)
		}
		return entries
	}
	c.entries, c.syncedEntries = cloneAll(n.entries), cloneAll(n.syncedEntries)
	for _, ch := range n.changes {
		c.changes = append(c.changes, cloneAll(ch))
	}
	return c
}
