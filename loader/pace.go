package loader

import "runtime"

// A pace says how a loader works ahead. The zero value does not.
type pace struct {
	workers int
	// Batches are loaded, recorded and passed on in groups, so that small ones share
	// the cost of waking a goroutine. depth counts groups, and stride their batches.
	depth, stride int
}

// The bounds of the pace that a loader chooses by itself.
const (
	maxOwnWorkers = 4
	maxStride     = 16
	groupBytes    = 1 << 20
	aheadBytes    = 16 << 20
	// sampleOverhead stands for what a sample takes beyond its bytes, such as a map.
	sampleOverhead = 512
	// maxOwnAhead is the most batches that are then loaded but not handed out.
	maxOwnAhead = (2*maxOwnWorkers + 1) * maxStride
)

// choosesPace reports whether the loader prefetches without being asked to. It never
// does so with code of the user's, which may share memory with the trainer, or
// overwrite the sample that it returned last.
func (l *Loader[D]) choosesPace() bool {
	return l.opts.Workers == 0 && l.opts.Prefetch == 0 && !l.recipe.has(callsUser)
}

func (l *Loader[D]) pace() pace {
	switch o := l.opts; {
	case o.Workers > 0 || o.Prefetch > 0:
		return pace{workers: max(o.Workers, 1), depth: o.Prefetch, stride: 1}
	case !l.choosesPace():
		return pace{}
	case l.recipe.has(unsized):
		// Parquet and MDS are decoded through a cache, from which workers would evict
		// each other's blocks.
		return pace{workers: 1, depth: 2, stride: 1}
	}
	p := pace{workers: min(runtime.GOMAXPROCS(0), maxOwnWorkers), depth: 2, stride: 1}
	if l.recipe.has(streamed) {
		return p
	}
	samples := max(int64(l.layout.schedule.Final)/l.layout.world, 1)
	batchesIn := func(bytes int64) int { return int(bytes / (l.recipe.sampleBytes + sampleOverhead) / samples) }
	p.stride = max(min(batchesIn(groupBytes), maxStride), 1)
	p.depth = max(min(batchesIn(aheadBytes)/p.stride, 2*p.workers), 1)
	return p
}
