package dataset

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
)

const megatronMagic = "MMIDIDX\x00\x00"

// megatronKinds leaves out the codes of floats, since forks of Megatron disagree on them.
var megatronKinds = map[uint8]TokenType{1: Bytes, 2: int8Tokens, 3: int16Tokens, 4: int32Tokens, 5: int64Tokens, 8: Uint16}

// A megatronHeader is followed by the int32 length of each sequence, its int64
// offset in the .bin, and the int64 number of each document's first sequence.
type megatronHeader struct {
	Magic                 [len(megatronMagic)]byte
	Version               uint64
	Type                  uint8
	Sequences, Boundaries int64
}

// A megatronIndex is a .idx file. It is read as it is needed, and takes no memory.
type megatronIndex struct {
	*datafile.File
	megatronHeader
	data *datafile.File
	kind TokenType
}

// openMegatronIndex returns the index beside a .bin, or nil if there is none.
func openMegatronIndex(ctx context.Context, g *datafile.Group, data *datafile.File, among int) (*megatronIndex, error) {
	f, err := g.Open(ctx, sibling(data.Path, ".idx"), among)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	x := &megatronIndex{File: f, data: data}
	head, err := f.Peek(ctx, 0, binary.Size(x.megatronHeader))
	if err != nil {
		return nil, err
	}
	if _, err := binary.Decode(head, binary.LittleEndian, &x.megatronHeader); err != nil || string(x.Magic[:]) != megatronMagic || x.Version != 1 {
		return nil, fmt.Errorf("%s: at offset 0: it is not a Megatron index of version 1, so it cannot describe %s", f.Name, data.Name)
	}
	x.kind = megatronKinds[x.Type]
	if x.kind == "" {
		return nil, fmt.Errorf("%s: its type code is %d, which is not one of integers", f.Name, x.Type)
	}
	// A multimodal index has a further byte for each sequence.
	if x.Sequences < 0 || x.Boundaries < 1 || max(x.Sequences, x.Boundaries) > f.Size || f.Size != x.boundaryAt(x.Boundaries) && f.Size != x.boundaryAt(x.Boundaries)+x.Sequences {
		return nil, fmt.Errorf("%s is cut off or damaged: it declares %d sequences and %d documents, but ends at offset %d", f.Name, x.Sequences, x.Boundaries-1, f.Size)
	}
	return x, x.checkEnds(ctx)
}

func (x *megatronIndex) lengthAt(i int64) int64 { return int64(binary.Size(megatronHeader{})) + 4*i }

func (x *megatronIndex) offsetAt(i int64) int64 { return x.lengthAt(x.Sequences) + 8*i }

func (x *megatronIndex) boundaryAt(i int64) int64 { return x.offsetAt(x.Sequences) + 8*i }

func readInts[N int32 | int64](ctx context.Context, f *datafile.File, offset, n int64) ([]N, error) {
	return withBytes(ctx, f, offset, n*int64(binary.Size(N(0))), func(raw []byte) ([]N, error) {
		numbers := make([]N, n)
		_, err := binary.Decode(raw, binary.LittleEndian, numbers)
		return numbers, err
	})
}

func (x *megatronIndex) mismatch(at int64, format string, args ...any) error {
	return fmt.Errorf("%s does not match %s: at offset %d: %s", x.Name, x.data.Name, at, fmt.Sprintf(format, args...))
}

// checkEnds makes sure that the sequences reach to the end of the data.
func (x *megatronIndex) checkEnds(ctx context.Context) (err error) {
	var end int64
	if x.Sequences > 0 {
		_, end, err = x.extent(ctx, x.Sequences-1, x.Sequences)
	}
	if err == nil && end != x.data.Size {
		err = x.mismatch(x.offsetAt(max(x.Sequences-1, 0)), "its sequences end at byte %d, but the data has %d", end, x.data.Size)
	}
	return err
}

// extent returns the range of the .bin that the sequences [from, to) take. Each sequence must end where
// the next begins.
func (x *megatronIndex) extent(ctx context.Context, from, to int64) (start, end int64, err error) {
	lengths, err := readInts[int32](ctx, x.File, x.lengthAt(from), to-from)
	if err != nil {
		return 0, 0, err
	}
	offsets, err := readInts[int64](ctx, x.File, x.offsetAt(from), min(to+1, x.Sequences)-from)
	if err != nil {
		return 0, 0, err
	}
	start, end = offsets[0], offsets[0]
	if start < 0 || start > x.data.Size || start%x.kind.width() != 0 || from == 0 && start != 0 {
		return 0, 0, x.mismatch(x.offsetAt(from), "sequence %d starts at byte %d of %d", from, start, x.data.Size)
	}
	for i, n := range lengths {
		end += int64(n) * x.kind.width()
		if n < 0 || i+1 < len(offsets) && offsets[i+1] != end {
			return 0, 0, x.mismatch(x.lengthAt(from+int64(i)), "sequence %d, of %d tokens, does not end where the next begins", from+int64(i), n)
		}
	}
	return start, end, nil
}

// documents returns a shard whose samples are the sequences of each document, joined.
func (x *megatronIndex) documents(ctx context.Context, f *tokenFile, limit int64) (shard.Shard[[]int32], error) {
	first, firstErr := readInts[int64](ctx, x.File, x.boundaryAt(0), 1)
	last, err := readInts[int64](ctx, x.File, x.boundaryAt(x.Boundaries-1), 1)
	if err = errors.Join(firstErr, err); err == nil && (first[0] != 0 || last[0] != x.Sequences) {
		err = x.mismatch(x.boundaryAt(0), "its documents hold the sequences from %d to %d, of %d", first[0], last[0], x.Sequences)
	}
	return shard.Shard[[]int32]{Name: f.Name, Samples: x.Boundaries - 1, MemoryBytes: 4 * f.tokens(), Read: shard.OneByOne(func(ctx context.Context, i int64, reuse []int32) ([]int32, error) {
		bounds, err := readInts[int64](ctx, x.File, x.boundaryAt(i), 2)
		if err != nil {
			return nil, err
		}
		from, to := bounds[0], bounds[1]
		switch {
		case from < 0 || to < from || to > x.Sequences || to-from > limit:
			return nil, x.mismatch(x.boundaryAt(i), "document %d has the sequences from %d to %d, of %d", i, from, to, x.Sequences)
		case from == to:
			return []int32{}, nil
		}
		start, end, err := x.extent(ctx, from, to)
		if err != nil {
			return nil, err
		}
		if end-start > limit {
			return nil, fmt.Errorf("%s: at offset %d: %w", f.Name, start, tooLarge(limit))
		}
		return f.read(ctx, start, (end-start)/x.kind.width(), reuse)
	})}, err
}
