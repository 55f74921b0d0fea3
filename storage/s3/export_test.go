package s3

import (
	"time"

	"github.com/cairn/cairn/storage"
	"github.com/cairn/cairn/storage/internal/remote"
)

const (
	HeadSize    = remote.HeadSize
	MinPartSize = minPartSize
	MaxPartSize = maxPartSize
	MaxParts    = maxParts
)

var PartSize = partSize

// Hurry shortens the pauses between attempts, and the silence that ends one.
func Hurry(b storage.Backend, stall time.Duration) {
	retry := &b.(*backend).retry
	retry.FirstPause, retry.MaxPause, retry.Stall = time.Millisecond, time.Millisecond, stall
}

// SetCopySize makes Clone copy in parts without a file of over 5 GiB.
func SetCopySize(b storage.Backend, size int64) { b.(*backend).copySize = size }
