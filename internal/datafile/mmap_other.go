//go:build !linux

package datafile

import (
	"io"
	"os"
	"sync/atomic"
)

// mapWhenCached maps nothing, since only Linux tells whether a read needs the disk.
func mapWhenCached(f *os.File, _ int64, _ *atomic.Uintptr) (io.ReaderAt, io.Closer) { return f, f }

func (*handle) view([]int64, int64, func(int, []byte)) bool { return false }
