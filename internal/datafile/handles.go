package datafile

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// The limit on open files is the process's, so all groups share these. A remote handle takes memory
// rather than a descriptor.
var (
	localHandles  = sync.OnceValue(func() *handles { return &handles{limit: shareOfDescriptors(4096)} })
	remoteHandles = sync.OnceValue(func() *handles { return &handles{limit: shareOfDescriptors(128)} })
)

// shareOfDescriptors returns a quarter of the files that the process may open.
func shareOfDescriptors(most uint64) int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 64
	}
	return int(max(min(limit.Cur/4, most), 1))
}

// handles keeps the number of open files near a limit. Reads do not lock it.
type handles struct {
	limit int

	mu   sync.Mutex
	open []*File // a queue
}

// admit records a file that has been opened, and closes others to make room. This is the clock
// algorithm: a file that has been used since it was last considered, or is being read, goes to the back
// of the queue.
func (h *handles) admit(f *File) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for tries := 2 * len(h.open); len(h.open) >= h.limit && tries > 0; tries-- {
		oldest := h.open[0]
		h.open = h.open[1:]
		if oldest.used.Swap(false) || !oldest.mu.TryLock() {
			h.open = append(h.open, oldest)
			continue
		}
		// To open a remote file again would cost a request, and its head.
		if remote, ok := oldest.handle.(interface{ DropHead() bool }); !ok || !remote.DropHead() {
			_ = oldest.closeHandle() // It was only read.
		}
		oldest.mu.Unlock()
	}
	h.open = append(h.open, f)
}

func (h *handles) forget(g *Group) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open = slices.DeleteFunc(slices.Clone(h.open), func(f *File) bool { return f.group == g })
}
