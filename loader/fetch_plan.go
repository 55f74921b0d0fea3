package loader

import (
	"runtime"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
)

// A prefetchPlan says how far a [prefetcher] works ahead.
type prefetchPlan struct {
	workers int
	// Batches are loaded, recorded and passed on in groups of groupSize, so that small batches
	// share the cost of waking a goroutine. depth is the number of groups under way.
	depth, groupSize int
	// parts is how many workers share a batch.
	parts int
	// ownLanes is set if cutting a batch calls none of the user's code.
	ownLanes bool
}

// The bounds on reading ahead.
const (
	aheadBytes   = 16 << 20
	groupBytes   = 1 << 20
	maxGroupSize = 16
	maxGroups    = aheadBytes / groupBytes
	// sampleOverhead stands for what a sample takes beyond its bytes, such as a map.
	sampleOverhead = 512
	// unknownBytes stands for a size that a data set cannot tell.
	unknownBytes = aheadBytes/2 - sampleOverhead
	// maxReadAhead is the most batches that are read but not handed out.
	maxReadAhead = (maxGroups + 1) * maxGroupSize
)

// planCalls returns the plan for the user's code. It has no workers unless the user has asked for
// them, since that code may share memory with the trainer, or overwrite the sample that it returned last.
func (l *Loader[D]) planCalls() prefetchPlan {
	o := l.opts
	if o.Workers == 0 && o.Prefetch == 0 {
		return prefetchPlan{parts: 1}
	}
	// Batches are split only as far as it takes to give every worker a part.
	workers, room := max(o.Workers, 1), max(o.Prefetch, 1)
	return prefetchPlan{workers: workers, depth: o.Prefetch, groupSize: 1, parts: (workers + room - 1) / room}
}

// planReads returns the plan for cairn's own reading. Each group has workers of its own, so
// waiting for a disk or a store is not limited by the number of cores.
func (l *Loader[D]) planReads() prefetchPlan {
	samples := max(int64(l.layout.schedule.Final)/l.layout.world, 1)
	batchesIn := func(bytes int64) int { return int(bytes / (l.spec.sampleBytes + sampleOverhead) / samples) }
	p := prefetchPlan{groupSize: max(min(batchesIn(groupBytes), maxGroupSize), 1), depth: maxGroups, ownLanes: true}
	if slices.ContainsFunc(l.spec.files, (*datafile.Group).Remote) {
		p.groupSize, p.depth = 1, max(int(datafile.MaxRequests/samples), maxGroups)
	}
	p.depth = max(min(p.depth, batchesIn(aheadBytes)/p.groupSize), 1)
	p.parts = (runtime.GOMAXPROCS(0) + p.depth - 1) / p.depth
	p.workers = p.depth * p.parts
	if !l.callsUser() {
		p.depth = max(p.depth, (l.opts.Prefetch+p.groupSize-1)/p.groupSize)
	}
	return p
}

func (l *Loader[D]) callsUser() bool { return l.lends || l.spec.has(callsUser) }

// cutsAhead reports whether batches can be chosen, and cairn's part of them read, without the user's code.
// If not, the lanes of a stream still read ahead by themselves.
func (l *Loader[D]) cutsAhead() bool {
	return l.spec.has(readsOwn) && (!l.spec.has(streamed) || !l.spec.has(lanesCallUser))
}
