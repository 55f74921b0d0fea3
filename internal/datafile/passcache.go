package datafile

import (
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/datafile/diskcache"
)

const (
	// maxLockWait is how long a rank waits for another rank's result before it computes its own.
	maxLockWait = 10 * time.Minute
	// A file of up to minCachedSize bytes is read as quickly as its cached result.
	minCachedSize = 64 << 10
)

// entry returns the place for a result of a [Pass], or nil if the result is not to be cached. An entry
// that is stale or damaged is computed again, so the layout of a result may change freely.
func (f *File) entry(key string) *diskcache.Entry {
	g, stamp := f.group, f.stamp()
	if key == "" || stamp.hash() == 0 || f.Size <= minCachedSize {
		return nil
	}
	const version = 3 // of an entry's encoding
	name := fmt.Sprintln("result", version, g.location(f.Path), key)
	if g.cache != nil {
		name += stamp.version // Two revisions of a remote file may be in use at once.
	}
	return g.disk.Entry(diskcache.Indexes, name, stamp.hash()^f.Digest)
}
