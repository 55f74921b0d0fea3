// Package parquet reads Parquet files as an indexed data set for loader.From.
// Patterns, file systems and limits are those of package dataset.
//
// # Rows
//
// The type of the samples chooses the columns, and no others are read. It is
//
//   - a struct, whose fields are the columns;
//   - [encoding/json.RawMessage], for each row as an object; or
//   - any other type that a field may have, for the one column in [Options.Columns].
//
// An exported field takes the column that its parquet tag names, or else its json
// tag, or else its own name, in which case and underscores do not matter. The tag
// "-" leaves it out. Nested structs choose among nested columns in the same way.
//
//	column                          field
//	boolean                         bool
//	integer                         any integer type that holds the value
//	float                           float32 or float64, if that holds the value exactly
//	string, binary, UUID            string, []byte or [N]byte
//	decimal                         string
//	timestamp, date                 time.Time, in UTC
//	time of day                     time.Duration
//	list                            slice, or array of the list's length
//	struct                          struct
//	map                             map, or slice of struct{ Key K; Value V }
//	any                             json.RawMessage, or a pointer to one of these
//
// A null is a nil pointer, slice or map, and an error in any other field. Nothing
// is rounded, cut short or left at zero: the error names file, row and column.
//
// # Order
//
// The unit of reading is a page of a column, about a megabyte in most files, so a
// row group need not fit in memory. Pages are kept within MemoryBytes. If the
// chosen columns are larger than that, shuffle with ShuffleBlocks: under Shuffle,
// each sample costs a page of each column.
package parquet

import (
	"context"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
)

// Options configure [Open]. The zero value is ready to use.
type Options struct {
	// Options has the limits. MaxRecord applies to a row and to a page, both
	// decoded, in which each value counts as 8 bytes or more.
	dataset.Options
	// Columns names the top-level columns to read, unless the samples are structs.
	// For json.RawMessage, the default is all of them.
	Columns []string
}

// A Set is the rows of some files, for loader.From. Ids count up from 0, and samples share
// no memory. It is safe for concurrent use. Close it after the loaders that read it.
//
// Its methods are Len, Get, GetBatch, Fingerprint, DatasetInfo, Files, BlockEnds and Close,
// as [dataset.Set] documents them.
//
// A block, for ShuffleBlocks, is a row group, or an equal part of a row group whose chosen
// columns take more than about 16 MiB and several pages. Blocks depend on the files and the
// columns alone.
type Set[T any] struct{ *set[T] }

type set[T any] = shard.Set[T]

// Open reads the footers of the files that the pattern stands for. A folder stands
// for its .parquet, .parq and .pq files. The chosen columns must have the same names
// in all of them, and fit T. Their types may differ as inferred ones do: between kinds
// of numbers, and where a file has only nulls.
func Open[T any](ctx context.Context, pattern string, opts Options) (*Set[T], error) {
	open := func(g *datafile.Group, selection *columnar.Selection) ([]columnar.File[T], error) {
		return openFiles[T](ctx, g, pattern, selection)
	}
	s, err := columnar.Open[*Set[T]]("parquet", datafile.Options(opts.Options), opts.Columns, open)
	if err != nil {
		return nil, err
	}
	return &Set[T]{s}, nil
}

func openFiles[T any](ctx context.Context, g *datafile.Group, pattern string, selection *columnar.Selection) ([]columnar.File[T], error) {
	paths, err := g.Find(ctx, pattern, ".parquet", ".parq", ".pq")
	if err != nil {
		return nil, err
	}
	plans := &plans{selection: selection, known: make(map[xxh3.Uint128]*plan)}
	files, opened := make([]*file, len(paths)), make([]columnar.File[T], len(paths))
	err = g.OpenAll(ctx, paths, func(i int, data *datafile.File) error {
		f := &file{File: data, limit: g.MaxRecord}
		if err := f.readFooter(ctx, plans); err != nil {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		rows := shard.Shard[T]{Name: f.Name, Samples: f.rows(), MemoryBytes: f.memory, Read: readRows[T](f), BlockEnds: f.blockEnds}
		files[i], opened[i] = f, columnar.File[T]{Shard: rows, Plan: f.plan.Plan, Digest: f.digest}
		return nil
	})
	if err != nil {
		return nil, err
	}
	shareCache(g, files)
	return opened, nil
}
