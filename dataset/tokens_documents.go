package dataset

import (
	"cmp"
	"context"
	"fmt"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
)

// DocumentOptions configure [Documents].
type DocumentOptions struct {
	// EndToken or StartToken is the last or the first token of each document,
	// as in EndToken: new(50256). Megatron's files need neither, and NumPy arrays
	// of two dimensions, whose rows are the documents, take neither.
	EndToken, StartToken *int
	// Type is as in [TokenOptions].
	Type TokenType
	Options
}

// Documents opens the same files as [Tokens]. A sample is a whole document, with the token that marks
// it, for loader.Pack to make rows of. No document spans two files.
func Documents(ctx context.Context, pattern string, opts DocumentOptions) (*Set[[]int32], error) {
	if opts.EndToken != nil && opts.StartToken != nil {
		return nil, option.EndToken.Or(option.StartToken).Errorf("dataset: set EndToken or StartToken, not both")
	}
	return newSet(opts.Options, func(g *datafile.Group) ([]shard.Shard[[]int32], string, error) {
		files, err := openTokenFiles(ctx, g, pattern, opts.Type)
		if err != nil {
			return nil, "", err
		}
		if token := cmp.Or(opts.EndToken, opts.StartToken); token != nil {
			return separator{int64(*token), opts.EndToken != nil}.documents(ctx, g, files)
		}
		shards := make([]shard.Shard[[]int32], len(files))
		for i, f := range files {
			switch {
			case f.matrix != nil:
				shards[i] = rowsOf(f.matrix, f.kind.decode)
			case f.index != nil:
				shards[i], err = f.index.documents(ctx, f, g.MaxRecord)
			default:
				err = option.EndToken.Or(option.StartToken).Errorf("%s has no .idx beside it that says where its documents are: set EndToken or StartToken", f.Name)
			}
			if err != nil {
				return nil, "", err
			}
		}
		return shards, fmt.Sprintf("documents=%s, %s", files[0].kind, fingerprintOf(files)), nil
	})
}

// A separator is the token that ends, or else starts, each document.
type separator struct {
	token int64
	ends  bool
}

func (s separator) documents(ctx context.Context, g *datafile.Group, files []*tokenFile) ([]shard.Shard[[]int32], string, error) {
	records, decoders := make([]*recordFile, len(files)), make([]decoder[[]int32], len(files))
	for i, f := range files {
		if f.matrix != nil {
			return nil, "", option.EndToken.Or(option.StartToken).Errorf("%s has two dimensions, so its rows are the documents: leave out EndToken and StartToken", f.Name)
		}
		records[i] = &recordFile{
			File: f.File, limit: g.MaxRecord, headDigest: f.Digest, start: f.start, rule: fmt.Sprint("documents ", f.kind, s),
			frame: func(in *input) framer { return s.framer(in, f.kind) },
		}
		decoders[i] = func(record []byte) ([]int32, error) { return f.kind.decode(nil, record) }
	}
	shards, content, err := shardsOf(ctx, g, records, decoders)
	return shards, fmt.Sprintf("documents=%s, separator=%d, last=%t, %s", files[0].kind, s.token, s.ends, content), err
}

func (s separator) framer(in *input, kind TokenType) framer {
	var record []byte
	width, seen := int(kind.width()), false
	return func() ([]byte, error) {
		in.begin()
		for record = record[:0]; ; {
			chunk, err := in.Peek(max(in.Buffered(), width))
			switch {
			case isEnd(err) && len(record) > 0 && !seen:
				return nil, fmt.Errorf("the token %d, which is to mark its documents, is nowhere in the file", s.token)
			case isEnd(err) && len(record) > 0:
				return record, nil
			case err != nil:
				return nil, err
			}
			n, complete := 0, false
			for ; n < len(chunk)/width && !complete; n++ {
				if kind.at(chunk, n) != s.token {
					continue
				}
				seen, complete = true, s.ends || n+len(record) > 0
				if complete && !s.ends {
					break
				}
			}
			if int64(len(record)+n*width) > in.limit {
				return nil, in.tooLarge()
			}
			record = append(record, chunk[:n*width]...)
			in.skip(n * width)
			if complete {
				return record, nil
			}
		}
	}
}
