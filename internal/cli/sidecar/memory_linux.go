package sidecar

import (
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// namelessFile is not on /dev/shm, which in a container may have only 64 MB.
func namelessFile(label string) (*os.File, error) {
	fd, err := unix.MemfdCreate(label, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), label), nil
}

// provideHugePages gives new memory its pages in a tenth of the time that a first write would take,
// although shared memory gets no huge pages by default. Before Linux 6.1 it has no effect.
func provideHugePages(memory []byte) {
	var parts errgroup.Group
	parts.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	for part := range slices.Chunk(memory, 16*hugePage) {
		parts.Go(func() error {
			for page := range slices.Chunk(part, hugePage) {
				_ = unix.Madvise(page[:1], unix.MADV_POPULATE_READ) // A hole cannot be collapsed.
			}
			return unix.Madvise(part, unix.MADV_COLLAPSE)
		})
	}
	_ = parts.Wait()
}
