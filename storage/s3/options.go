package s3

import (
	"cmp"
	"fmt"

	"github.com/cairn/cairn/storage/internal/bucket"
)

// minPartSize is the limit of S3.
const minPartSize = 5 << 20

// Options tune uploads. The zero value is ready to use.
//
// A back end holds one part for each large file that is being written, and
// ParallelParts more: 96 MiB for four files by default.
type Options struct {
	// PartSize is the size in bytes of the parts of a large file, from 5 MiB to
	// 5 GiB. A file that is no larger takes one request. The default is 8 MiB.
	//
	// An upload can have only 10,000 parts, so after 5,000 their size, and the
	// memory they take, doubles with every 500.
	PartSize int64

	// ParallelParts is how many parts are sent at once, over all files. The
	// default is 8.
	ParallelParts int
}

func (o Options) resolve() (bucket.Parts, error) {
	p := bucket.Parts{Size: cmp.Or(o.PartSize, bucket.DefaultParts.Size), Parallel: cmp.Or(o.ParallelParts, bucket.DefaultParts.Parallel)}
	if p.Size < minPartSize || p.Size > bucket.MaxPartSize {
		return p, fmt.Errorf("s3: PartSize is %d bytes, but must be from 5 MiB to 5 GiB", p.Size)
	}
	if p.Parallel < 1 || p.Parallel > bucket.MaxParts {
		return p, fmt.Errorf("s3: ParallelParts is %d, but must be from 1 to %d", p.Parallel, bucket.MaxParts)
	}
	return p, nil
}
