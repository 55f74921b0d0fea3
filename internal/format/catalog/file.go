package catalog

import (
	"fmt"
	"strconv"

	"github.com/cairn/cairn/internal/format/floatcodec"
)

const (
	// Files are checksummed in blocks, so that one can be verified on several
	// cores, or in part, or before each piece of it is used.
	blockSize    = 4 << 20
	maxBlockSize = 64 << 20
)

// CompressedSuffix ends the name of a compressed file.
const CompressedSuffix = ".sqz"

// A File is a data file of a checkpoint. Its size, blocks and checksums are those
// of its content, which do not depend on a compressor's version.
type File struct {
	Name      string `json:"name"`
	Size      int64  `json:"size"`
	BlockSize int64  `json:"block_size"`
	Sums      []Sum  `json:"xxh3"`
	// Ends says, for a compressed file, where each encoded block ends.
	Ends []int64 `json:"compressed_ends,omitempty"`
}

func (f File) blocks() int64 {
	return f.Size/f.BlockSize + min(f.Size%f.BlockSize, 1)
}

// block returns the range of block i in the content.
func (f File) block(i int) (start, end int64) {
	start = int64(i) * f.BlockSize
	return start, min(start+f.BlockSize, f.Size)
}

// encoded returns the range of block i in a compressed file.
func (f File) encoded(i int) (start, end int64) {
	if i > 0 {
		start = f.Ends[i-1]
	}
	return start, f.Ends[i]
}

// Stored is the length of the file in its store.
func (f File) Stored() int64 {
	if len(f.Ends) > 0 {
		return f.Ends[len(f.Ends)-1]
	}
	return f.Size
}

func (f File) check() error {
	if f.Size < 0 || f.BlockSize <= 0 || f.BlockSize > maxBlockSize || int64(len(f.Sums)) != f.blocks() || len(f.Ends) != 0 && len(f.Ends) != len(f.Sums) {
		return fmt.Errorf("%d checksums for blocks of %d bytes do not cover the %d of %s", len(f.Sums), f.BlockSize, f.Size, f.Name)
	}
	for i := range f.Ends {
		if start, end := f.encoded(i); end <= start || end-start > int64(floatcodec.MaxEncodedLen(int(f.BlockSize))) {
			return fmt.Errorf("block %d of %s cannot reach from byte %d to %d", i, f.Name, start, end)
		}
	}
	return nil
}

// A Sum is the XXH3-64 of a block. It is stored in hexadecimal, because many
// JSON readers round large numbers.
type Sum uint64

// MarshalText implements encoding.TextMarshaler.
func (s Sum) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%016x", uint64(s)), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Sum) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*s = Sum(n)
	return err
}
