package loader

import "runtime"

// A prefetchPlan says how far a loader works ahead. The zero value loads each batch within
// Next.
type prefetchPlan struct {
	workers int
	// Batches are loaded, recorded and passed on in groups of groupSize, so that small batches
	// share the cost of waking a goroutine. depth is the number of groups under way.
	depth, groupSize int
}

// The bounds of the plan that a loader chooses by itself.
const (
	maxAutoWorkers = 4
	maxGroupSize   = 16
	groupBytes     = 1 << 20
	aheadBytes     = 16 << 20
	// sampleOverhead stands for what a sample takes beyond its bytes, such as a map.
	sampleOverhead = 512
	// maxAutoAhead is the most batches that such a plan has loaded but not handed out.
	maxAutoAhead = (2*maxAutoWorkers + 1) * maxGroupSize
)

// autoPrefetches reports whether the loader prefetches without being asked to. It never does
// so if it calls the user's code, which may share memory with the trainer, or overwrite the
// sample that it returned last.
func (l *Loader[D]) autoPrefetches() bool {
	return l.opts.Workers == 0 && l.opts.Prefetch == 0 && !l.spec.has(callsUser)
}

func (l *Loader[D]) planPrefetch() prefetchPlan {
	switch o := l.opts; {
	case o.Workers > 0 || o.Prefetch > 0:
		return prefetchPlan{workers: max(o.Workers, 1), depth: o.Prefetch, groupSize: 1}
	case !l.autoPrefetches():
		return prefetchPlan{}
	case l.spec.has(unsized):
		// Parquet and MDS are decoded through a cache, from which workers would evict
		// each other's blocks.
		return prefetchPlan{workers: 1, depth: 2, groupSize: 1}
	}
	p := prefetchPlan{workers: min(runtime.GOMAXPROCS(0), maxAutoWorkers), depth: 2, groupSize: 1}
	if l.spec.has(streamed) {
		return p
	}
	samples := max(int64(l.layout.schedule.Final)/l.layout.world, 1)
	batchesIn := func(bytes int64) int { return int(bytes / (l.spec.sampleBytes + sampleOverhead) / samples) }
	p.groupSize = max(min(batchesIn(groupBytes), maxGroupSize), 1)
	p.depth = max(min(batchesIn(aheadBytes)/p.groupSize, 2*p.workers), 1)
	return p
}
