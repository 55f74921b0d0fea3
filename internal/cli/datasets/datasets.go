// Package datasets opens data sets of any format for the CLI, with their samples as JSON.
package datasets

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/loader"
)

// Options are the options of all formats together.
type Options struct {
	// Format is detected from the files if it is empty.
	Format string
	// Python makes the samples [datafile.PythonJSON], with arrays of numbers in binary.
	Python bool
	dataset.Options

	Encoding   dataset.Encoding
	KeepBlank  bool
	Field      string
	Metadata   dataset.Metadata
	Extensions []string

	Columns, Header []string
	Delimiter       rune
	Quotes          dataset.Quoting
	HeaderLine      int

	SeqLen               int
	NoTarget             bool
	TokenType            dataset.TokenType
	EndToken, StartToken *int
}

// samples is a data set of any format. If its length is negative, it is also a [loader.Sharded].
type samples interface {
	loader.Dataset[json.RawMessage]
	loader.Fingerprinter
	loader.Describer
	Files() []string
	io.Closer
}

// A Set is an open data set.
type Set struct {
	samples
	Format string
}

// Open opens the files of some patterns, which are all paths or all URLs.
func Open(ctx context.Context, patterns []string, opts Options) (set *Set, err error) {
	opts.More = patterns[1:]
	if opts.Format == "" {
		if opts.Format, err = detect(ctx, patterns[0], opts); err != nil {
			return nil, err
		}
	}
	i := slices.IndexFunc(formats, func(f format) bool { return f.name == opts.Format })
	if i < 0 {
		return nil, fmt.Errorf("there is no format %q: choose one of %s", opts.Format, strings.Join(Formats(), ", "))
	}
	s, err := formats[i].open(ctx, patterns[0], opts)
	if err != nil {
		return nil, err
	}
	return &Set{s, opts.Format}, nil
}

// Dataset returns the samples for a loader, which then reads them as it would the format's own set.
func (set *Set) Dataset() loader.Dataset[json.RawMessage] { return set.samples }

// Info says what a data set is.
type Info struct {
	Format  string `json:"format"`
	Shards  int    `json:"shards"`
	Samples int64  `json:"samples"`
	// Indexed is false for a stream, whose ids have gaps between its files.
	Indexed     bool   `json:"indexed"`
	Fingerprint string `json:"fingerprint"`
}

// Info reads the files whose hash is not cached. If it has to count the samples of a stream, it calls
// progress after each file.
func (set *Set) Info(ctx context.Context, progress func(done, total int64)) (Info, error) {
	if err := set.DatasetInfo().Files.HashAll(ctx); err != nil {
		return Info{}, err
	}
	info := Info{Format: set.Format, Shards: len(set.Files()), Samples: max(set.Len(), 0), Indexed: set.Len() >= 0, Fingerprint: set.Fingerprint()}
	if info.Indexed {
		return info, nil
	}
	if m, ok := set.samples.(loader.Measured); ok {
		if counts, exact := m.ShardSizes(); exact {
			for _, n := range counts {
				info.Samples += n
			}
			return info, nil
		}
	}
	var mu sync.Mutex
	var done int64
	err := datafile.Each(info.Shards, func(shard int) error {
		var n int64
		err := set.scan(ctx, int64(shard)*dataset.ShardStride, int64(shard+1)*dataset.ShardStride, func(int64, decoder) error {
			n++
			return nil
		})
		mu.Lock()
		defer mu.Unlock()
		info.Samples, done = info.Samples+n, done+1
		progress(done, int64(info.Shards))
		return err
	})
	return info, err
}
