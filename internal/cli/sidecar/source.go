package sidecar

import (
	"context"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/cli/datasets"
	"github.com/cairn/cairn/loader"
)

// A source describes a [loader.Source]: a reader, or a stage and its inputs. Each has only some of the fields.
type source struct {
	Stage  string   `json:"stage"`
	Inputs []source `json:"inputs"`

	Seed  uint64 `json:"seed"`
	Count int64  `json:"count"` // of samples, epochs or tokens
	// These are for shuffle_blocks, split and pack.
	Window     int     `json:"window"`
	Fraction   float64 `json:"fraction"`
	Validation bool    `json:"validation"`
	Whole      bool    `json:"whole"`
	// Parts has the name and the weights of each input of a mix.
	Parts []part `json:"parts"`

	files
	// Column is the key under which each record has its tokens.
	Column string `json:"column"`
	// Object is the trainer's number for its data set or iterable.
	Object int  `json:"object"`
	ByRank bool `json:"by_rank"`
}

type part struct {
	Name     string            `json:"name"`
	Weight   float64           `json:"weight"`
	Schedule []loader.Reweight `json:"schedule"`
}

// files are the options of cairn's readers, under the names of the flags of cairn data.
type files struct {
	Patterns   []string `json:"patterns"`
	Format     string   `json:"format"`
	Split      string   `json:"split"`
	Stream     bool     `json:"stream"`
	MaxRecord  int64    `json:"max_record"`
	Columns    []string `json:"columns"`
	Field      string   `json:"field"`
	KeepBlank  bool     `json:"keep_blank"`
	Delimiter  string   `json:"delimiter"`
	Header     []string `json:"header"`
	HeaderLine int      `json:"header_line"`
	Extensions []string `json:"extensions"`
	SeqLen     int      `json:"seq_len"`
	NoTarget   bool     `json:"no_target"`
	EndToken   *int     `json:"end_token"`
	StartToken *int     `json:"start_token"`

	Encoding  dataset.Encoding  `json:"encoding"`
	Quotes    dataset.Quoting   `json:"quotes"`
	Metadata  dataset.Metadata  `json:"metadata"`
	TokenType dataset.TokenType `json:"token_type"`
}

// A builder makes the source that a description stands for.
type builder[T any] func(context.Context, source) (loader.Source[T], error)

// build adds the stages that work on any type of sample. It passes all others to own.
func build[T any](ctx context.Context, src source, own builder[T]) (built loader.Source[T], _ error) {
	apply, common := commonStages[T](src)[src.Stage]
	if !common {
		return own(ctx, src)
	}
	inputs, err := buildEach(ctx, src.Inputs, own)
	if err != nil {
		return built, err
	}
	return apply(inputs...), nil
}

func buildEach[T any](ctx context.Context, sources []source, own builder[T]) (built []loader.Source[T], _ error) {
	for _, src := range sources {
		one, err := build(ctx, src, own)
		if err != nil {
			return nil, err
		}
		built = append(built, one)
	}
	return built, nil
}

func commonStages[T any](src source) map[string]func(...loader.Source[T]) loader.Source[T] {
	type S = loader.Source[T]
	return map[string]func(...S) S{
		"shuffle":        func(in ...S) S { return in[0].Shuffle(src.Seed) },
		"shuffle_shards": func(in ...S) S { return in[0].ShuffleShards(src.Seed) },
		"shuffle_window": func(in ...S) S { return in[0].ShuffleWindow(int(src.Count), src.Seed) },
		"shuffle_blocks": func(in ...S) S {
			return in[0].ShuffleBlocks(src.Seed, loader.BlockOptions{Size: int(src.Count), Window: src.Window})
		},
		"repeat":         func(in ...S) S { return in[0].Repeat(int(src.Count)) },
		"repeat_forever": func(in ...S) S { return in[0].Repeat(loader.Forever) },
		"take":           func(in ...S) S { return in[0].Take(src.Count) },
		"concat":         loader.Concat[T],
		"mix":            func(in ...S) S { return loader.Mix(src.Seed, partsOf(src, in)...) },
		"split": func(in ...S) S {
			train, validation := in[0].Split(src.Fraction, src.Seed)
			if src.Validation {
				return validation
			}
			return train
		},
	}
}

func partsOf[T any](mix source, inputs []loader.Source[T]) (parts []loader.Part[T]) {
	for i, p := range mix.Parts {
		parts = append(parts, loader.Part[T]{Name: p.Name, Weight: p.Weight, Schedule: p.Schedule, Source: inputs[i]})
	}
	return parts
}

func (f files) options() dataset.Options {
	return dataset.Options{More: f.Patterns[1:], Split: f.Split, Stream: f.Stream, MaxRecord: f.MaxRecord}
}

// records reads files of any format.
func (s *session) records(ctx context.Context, src source) (built loader.Source[json.RawMessage], _ error) {
	f := src.files
	opts := datasets.Options{
		Python: true, Format: f.Format, Options: f.options(), Encoding: f.Encoding, KeepBlank: f.KeepBlank, Field: f.Field, Metadata: f.Metadata,
		Extensions: f.Extensions, Columns: f.Columns, Header: f.Header, Quotes: f.Quotes, HeaderLine: f.HeaderLine,
	}
	if f.Delimiter != "" {
		opts.Delimiter, _ = utf8.DecodeRuneInString(f.Delimiter)
	}
	set, err := datasets.Open(ctx, f.Patterns, opts)
	if err != nil {
		return built, err
	}
	s.sets = append(s.sets, set)
	if set.Format == "tokens" || set.Format == "documents" {
		return built, fmt.Errorf("%s holds tokens: read it with cairn.tokens or cairn.documents, or name another format", f.Patterns[0])
	}
	return loader.From(set.Dataset()), nil
}

// tokens makes the sources whose samples are tokens.
func (s *session) tokens(ctx context.Context, src source) (built loader.Source[[]int32], err error) {
	var set *dataset.Set[[]int32]
	switch f := src.files; src.Stage {
	case "mix_tokens":
		inputs, err := buildEach(ctx, src.Inputs, s.tokens)
		if err != nil {
			return built, err
		}
		return loader.MixTokens(partsOf(src, inputs)...), nil
	case "column":
		records, err := build(ctx, src.Inputs[0], s.records)
		return loader.Map(records, func(_ loader.Sample, record json.RawMessage) ([]int32, error) { return tokensOf(record, src.Column) }), err
	case "documents":
		set, err = dataset.Documents(ctx, f.Patterns[0], dataset.DocumentOptions{EndToken: f.EndToken, StartToken: f.StartToken, Type: f.TokenType, Options: f.options()})
	default:
		set, err = dataset.TokensContext(ctx, f.Patterns[0], dataset.TokenOptions{SeqLen: f.SeqLen, NoTarget: f.NoTarget, Type: f.TokenType, Options: f.options()})
	}
	if err != nil {
		return built, err
	}
	s.sets = append(s.sets, set)
	return loader.From(set), nil
}

// rows packs tokens.
func (s *session) rows(ctx context.Context, src source) (loader.Source[loader.Row[int32]], error) {
	documents, err := build(ctx, src.Inputs[0], s.tokens)
	return loader.Pack(documents, loader.PackOptions{Length: int(src.Count), Whole: src.Whole}), err
}

// An index names a sample of one of the trainer's map-style data sets, which only the trainer reads.
type index struct{ Object, Index int64 }

// indexes is such a data set.
type indexes struct{ object, length int64 }

func (d indexes) Len() int64 { return d.length }

func (d indexes) Get(_ context.Context, i int64) (index, error) { return index{d.object, i}, nil }

func (*session) indexes(_ context.Context, src source) (loader.Source[index], error) {
	return loader.From[index](indexes{int64(src.Object), src.Count}), nil
}
