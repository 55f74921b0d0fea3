//go:build !linux

package datafile

import (
	"os"
	"sync/atomic"
)

// A localFile is never mapped here, since only Linux tells whether a read needs the disk.
type localFile struct {
	*os.File
	stamp
	address *atomic.Uintptr
}

func newLocalFile(file *os.File, s stamp) *localFile { return &localFile{File: file, stamp: s} }

func (*localFile) view([]int64, int64, func(int, []byte)) bool { return false }
