package datafile

import (
	"bytes"
	"context"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
)

// takeDigest hashes the file's size and evenly spread pieces of its content, including the first and
// last bytes. A set's only file is read whole if it has at most 8 MiB. The rule is part of the stored
// format.
func (f *File) takeDigest(ctx context.Context, among int) error {
	probes, size := int64(max(128/among, 3)), min(int64(max(64<<10/among, 4<<10)), f.Size)
	hash := xxh3.New()
	_, _ = hash.Write(wire.AppendInt(nil, f.Size))
	last := f.Size - size
	stride := max(size, (last+probes-2)/(probes-1), 1)
	probe := make([]byte, size)
	for offset := int64(0); offset < last+stride; offset += stride {
		if err := f.readUncached(ctx, probe, min(offset, last)); err != nil {
			return err
		}
		if err := f.checkNotLFSPointer(probe); err != nil {
			return err
		}
		_, _ = hash.Write(probe)
	}
	f.Digest = hash.Sum64()
	return nil
}

// checkNotLFSPointer refuses the small text file that Git LFS leaves in place of a large one.
func (f *File) checkNotLFSPointer(content []byte) error {
	if f.Size < 1024 && bytes.HasPrefix(content, []byte("version https://git-lfs.")) {
		return &ReadError{fmt.Errorf("%s is a Git LFS pointer, not the data: run git lfs pull", f.Name)}
	}
	return nil
}

// Fingerprint describes the content of files by their digests, in order.
func Fingerprint(digests []uint64) string {
	return fmt.Sprintf("files=%d, content=%016x", len(digests), stablehash.Hash(digests...))
}
