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
	"errors"
	"fmt"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/dataset/internal/columnar"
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

// Open reads the headers of the messages in the files that the pattern stands for. A
// folder stands for its .arrow, .arrows, .feather and .ipc files, or for those that its
// state.json lists. The chosen columns must agree in all of them, and fit T.
func Open[T any](ctx context.Context, pattern string, opts Options) (*Set[T], error) {
	g, err := datafile.NewGroup(datafile.Options(opts.Options))
	if err != nil {
		return nil, wrap(err)
	}
	s := &Set[T]{group: g, memo: datafile.NewMemo[[]column](g)}
	if err := s.open(ctx, pattern, opts.Columns); err != nil {
		return nil, wrap(errors.Join(err, g.Close()))
	}
	return s, nil
}

func wrap(err error) error {
	if err != nil {
		err = fmt.Errorf("arrow: %w", err)
	}
	return err
}

// guarded calls code that indexes a file's bytes by what they say. Both flatbuffers and
// Arrow panic when that leads out of bounds.
func guarded(f func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = columnar.Damaged("%v", fault)
		}
	}()
	return f()
}
