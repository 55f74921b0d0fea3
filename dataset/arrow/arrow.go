// Package arrow reads Arrow files as an indexed data set for loader.From: IPC streams,
// IPC files (Feather version 2), and the folders of Hugging Face's save_to_disk.
// Patterns, splits, file systems and limits are those of package dataset.
//
// # Rows
//
// The type of the samples chooses the columns. It is a struct, whose fields are the
// columns; [encoding/json.RawMessage], for each row as an object; or any other type that
// a field may have, for the one column in [Options.Columns]. Names and types are matched
// as in package parquet, with the tag arrow in place of parquet. Nothing is rounded, cut
// short or left at zero: the error names file, row and column.
//
// # Order
//
// The unit of reading is a record batch, with all its columns. Batches are kept within
// MemoryBytes. If the files are larger than that, shuffle with ShuffleBlocks: under
// Shuffle, each sample costs a batch.
package arrow

import (
	"context"
	"fmt"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
)

// Options configure [Open]. The zero value is ready to use.
type Options struct {
	// Options has the limits. MaxRecord applies to a record batch with its dictionaries,
	// both as stored and decompressed, and to a decoded row.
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
// A block, for ShuffleBlocks, is a record batch, or 262,144 rows of a longer batch.
// Blocks depend on the files alone.
type Set[T any] struct{ *set[T] }

type set[T any] = shard.Set[T]

// Open reads the headers of the messages in the files that the pattern stands for. A
// folder stands for its .arrow, .arrows, .feather and .ipc files, or for those that its
// state.json lists. The chosen columns must agree in all of them, and fit T.
func Open[T any](ctx context.Context, pattern string, opts Options) (*Set[T], error) {
	open := func(g *datafile.Group, selection *columnar.Selection) ([]columnar.File[T], error) {
		return openFiles[T](ctx, g, pattern, selection)
	}
	s, err := columnar.Open[*Set[T]]("arrow", datafile.Options(opts.Options), opts.Columns, open)
	if err != nil {
		return nil, err
	}
	return &Set[T]{s}, nil
}

func openFiles[T any](ctx context.Context, g *datafile.Group, pattern string, selection *columnar.Selection) ([]columnar.File[T], error) {
	paths, err := findFiles(ctx, g, pattern)
	if err != nil {
		return nil, err
	}
	schemas := &schemas{selection: selection, known: make(map[string]*schema)}
	memo := datafile.NewMemo[*batch, []column](g)
	opened := make([]columnar.File[T], len(paths))
	return opened, g.OpenAll(ctx, paths, func(i int, data *datafile.File) error {
		f := &file{File: data, limit: g.MaxRecord}
		err := recoverDamage(func() error {
			header, err := f.readMetadata(ctx)
			if err == nil {
				f.schema, err = schemas.of(header)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		rows := shard.Shard[T]{Name: f.Name, Samples: f.rows(), MemoryBytes: f.Size, Read: readRows[T](f, memo), BlockEnds: f.blockEnds}
		opened[i] = columnar.File[T]{Shard: rows, Plan: f.schema.plan, Digest: f.digest}
		return nil
	})
}

// recoverDamage turns a panic in f into an error. Both flatbuffers and Arrow panic when an offset in a
// damaged file is out of bounds.
func recoverDamage(f func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = columnar.Damaged("%v", fault)
		}
	}()
	return f()
}
