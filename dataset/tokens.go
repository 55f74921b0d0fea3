package dataset

import (
	"context"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
	"github.com/cairn/cairn/internal/stablehash"
)

// TokenOptions configure [Tokens].
type TokenOptions struct {
	// SeqLen is the number of input tokens in a sample. It may be left out only
	// for NumPy arrays of two dimensions, whose rows are the samples.
	SeqLen int
	// NoTarget leaves out the extra token at the end of a sample, so that samples do not overlap.
	NoTarget bool
	// Type is how files without a header or an index store tokens. By default
	// .txt, .text and .md files are [Bytes] and .bin files are [Uint16].
	Type TokenType
	Options
}

// Tokens opens files of tokens: bare ones as nanoGPT writes them, those of llm.c,
// a Megatron .bin with its .idx, and NumPy arrays. A folder stands
// for its .bin and .npy files, or with [Bytes] for its text.
//
// A sample has SeqLen+1 tokens: s[:SeqLen] are the inputs and s[1:] their targets. Each sample starts on
// the last token of the sample before it. Samples do not span files, so up to SeqLen tokens at the end
// of each file are unused. A token that does not fit an int32 is an error. The samples of a batch may
// share one allocation, so copy a sample that you keep for long.
//
// Of an array of two dimensions, each row is a sample as it is.
func Tokens(pattern string, opts TokenOptions) (*Set[[]int32], error) {
	return TokensContext(context.Background(), pattern, opts)
}

// TokensContext is [Tokens] with a context, which only bounds the opening.
func TokensContext(ctx context.Context, pattern string, opts TokenOptions) (*Set[[]int32], error) {
	seqLen, extra := int64(opts.SeqLen), int64(1)
	if opts.NoTarget {
		extra = 0
	}
	s, err := newSet(opts.Options, func(g *datafile.Group) ([]shard.Shard[[]int32], string, error) {
		files, err := openTokenFiles(ctx, g, pattern, opts.Type)
		if err != nil {
			return nil, "", err
		}
		if m := files[0].matrix; m != nil && seqLen == 0 {
			seqLen = m.Shape[1] - extra
		}
		shards, samples := make([]shard.Shard[[]int32], len(files)), int64(0)
		for i, f := range files {
			switch m := f.matrix; {
			case m == nil && opts.SeqLen < 1:
				return nil, "", option.SeqLen.Errorf("SeqLen is %d: it must be positive to cut %s into samples", opts.SeqLen, f.Name)
			case m == nil:
				shards[i] = f.windows(seqLen, seqLen+extra)
			case m.rows > 0 && m.columns != seqLen+extra:
				return nil, "", option.SeqLen.Errorf("%s has rows of %d tokens, each a sample, but a sample is to have %d: leave out SeqLen, or make it %d", f.Name, m.columns, seqLen+extra, m.columns-extra)
			default:
				shards[i] = rowsOf(m, f.kind.decode)
			}
			samples += shards[i].Samples
		}
		if f := files[0]; samples == 0 {
			return nil, "", fmt.Errorf("%s has %d tokens, too few for a sample of %d", f.Name, f.tokens(), seqLen+extra)
		}
		return shards, fmt.Sprintf("tokens=%s, seq_len=%d+%d, %s", files[0].kind, seqLen, extra, fingerprintOf(files)), nil
	})
	if err == nil {
		s.info.Tokens = int(seqLen + extra)
	}
	return s, err
}

// windows returns a shard whose samples have length tokens, and start every tokens apart.
func (f *tokenFile) windows(every, length int64) shard.Shard[[]int32] {
	width, samples := f.kind.width(), max(f.tokens()-(length-every), 0)/every
	offsetOf := func(i int64) int64 { return f.start + i*every*width }
	spanOf := func(i int64) (start, size int64) { return offsetOf(i), length * width }
	readEach := readSpans(f.File, spanOf, func(_ context.Context, i int64, raw []byte, reuse []int32) ([]int32, error) {
		return f.decode(offsetOf(i), raw, reuse)
	})
	return shard.Shard[[]int32]{
		Name: f.Name, Samples: samples, MemoryBytes: samples * length * 4,
		Prefetch: func(i int64) { f.Prefetch(offsetOf(i), length*width) },
		Read: func(ctx context.Context, ids []int64, firstID int64, out [][]int32) error {
			offsets := make([]int64, 0, 64)
			for _, id := range ids {
				offsets = append(offsets, offsetOf(id-firstID))
			}
			if ctx.Err() == nil && f.readMapped(offsets, length, out) {
				return nil
			}
			return readEach(ctx, ids, firstID, out)
		},
	}
}

func fingerprintOf(files []*tokenFile) string {
	digests := make([]uint64, len(files))
	for i, f := range files {
		digests[i] = xxh3.HashStringSeed(string(f.kind), f.Digest)
		if f.index != nil {
			digests[i] = stablehash.Hash(digests[i], f.index.Digest)
		}
	}
	return datafile.Fingerprint(digests)
}
