package checkpoint

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// inParallel calls f with each number below n, on all cores.
func inParallel(n int, f func(i int)) {
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := taken.Add(1); i <= int64(n); i = taken.Add(1) {
				f(int(i - 1))
			}
		})
	}
	workers.Wait()
}
