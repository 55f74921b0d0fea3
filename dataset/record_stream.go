package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/loader"
)

// bombCheckAfter is the number of records after which a reader makes sure that its file is
// not a decompression bomb.
const bombCheckAfter = 100_000

// A recordReader reads the records of a file in turn.
type recordReader struct {
	io.Closer
	ctx   context.Context
	file  *recordFile
	in    *input
	frame framer
	n     int64 // records so far
}

// records returns a reader of the file's content from a mark on, or with the zero mark of all of it.
func (f *recordFile) records(ctx context.Context, content io.Reader, from datafile.Mark) (r *recordReader, err error) {
	r = &recordReader{ctx: ctx, file: f, n: from.Record}
	if from.Record > 0 {
		r.in = f.input(content, from.Offset)
		r.in.lines, r.in.resumed = max(from.Line-1, 0), true
	} else if r.in, err = f.inputAtFirstRecord(content); err != nil {
		return nil, err
	}
	r.frame = f.frame(r.in)
	return r, nil
}

// recordsFrom returns a reader that is past skip records.
func (f *recordFile) recordsFrom(ctx context.Context, skip int64) (*recordReader, error) {
	// The checksum of compressed data is at its end, too late for the samples before it.
	if err := cmp.Or(f.resolveFraming(ctx), f.Verify(ctx)); err != nil {
		return nil, err
	}
	content, mark, err := f.ContentNear(ctx, skip)
	if err != nil {
		return nil, err
	}
	r, err := f.records(ctx, content, mark)
	for err == nil && r.n < skip {
		_, err = r.next()
		err = r.explainEnd(skip, err)
	}
	if err != nil {
		return nil, errors.Join(err, content.Close())
	}
	r.Closer = content
	return r, nil
}

// MarkKey implements [datafile.Marker].
func (f *recordFile) MarkKey(ctx context.Context) string {
	if f.resolveFraming(ctx) != nil {
		return ""
	}
	return f.cacheKey("marks")
}

// MarkAll implements [datafile.Marker].
func (f *recordFile) MarkAll(ctx context.Context, content *datafile.SummingReader) {
	_, _ = f.walk(ctx, content, content.Mark)
}

// walk passes visit the start of each record of the content, and returns the content's size.
func (f *recordFile) walk(ctx context.Context, content io.Reader, visit func(datafile.Mark)) (size int64, _ error) {
	r, err := f.records(ctx, content, datafile.Mark{})
	for err == nil {
		if _, err = r.next(); isEnd(err) {
			return r.in.offset, nil
		} else if err == nil {
			visit(datafile.Mark{Record: r.n - 1, Offset: r.in.at.offset, Line: r.in.at.line})
		}
	}
	return 0, err
}

// next returns the next record, which is valid until the next call, or io.EOF.
func (r *recordReader) next() ([]byte, error) {
	record, err := r.frame()
	switch {
	case isEnd(err):
		return nil, err
	case err == nil && r.n == bombCheckAfter:
		err = r.file.CheckExpansion(r.ctx, r.file.Compression)
	case err == nil && r.n == ShardStride:
		err = fmt.Errorf("a file can have only %d samples: split it", ShardStride)
	}
	if err != nil {
		return nil, r.file.errorAt(r.in.at, err)
	}
	r.n++
	return record, nil
}

// explainEnd replaces an io.EOF that came before the wanted record.
func (r *recordReader) explainEnd(wanted int64, err error) error {
	if isEnd(err) {
		return fmt.Errorf("%s has only %d samples, so none with the number %d", r.file.Name, r.n, wanted)
	}
	return err
}

// A streamShard is a file of records that has no index, so that each read starts at its top.
type streamShard[T any] struct {
	file   *recordFile
	decode decoder[T]
}

// open returns a reader that is past skip records.
func (s streamShard[T]) open(ctx context.Context, firstID, skip int64) (loader.ShardReader[T], error) {
	records, err := s.file.recordsFrom(ctx, skip)
	if err != nil {
		return nil, err
	}
	return &streamReader[T]{s, records, firstID}, nil
}

func (s streamShard[T]) get(ctx context.Context, n int64, _ T) (v T, err error) {
	records, err := s.file.recordsFrom(ctx, n)
	if err != nil {
		return v, err
	}
	defer records.Close()
	record, err := records.next()
	if err != nil {
		return v, records.explainEnd(n, err)
	}
	if v, err = s.decode(record); err != nil {
		return v, s.file.errorAt(records.in.at, err)
	}
	return v, nil
}

// A streamReader is the [loader.ShardReader] of a streamShard.
type streamReader[T any] struct {
	shard streamShard[T]
	*recordReader
	firstID int64
}

func (r *streamReader[T]) Next() (id int64, decode func() (T, error), err error) {
	return r.NextIn(new([]byte))
}

// NextIn is Next for a loader that reuses memory. It appends the record there, until decode has returned.
func (r *streamReader[T]) NextIn(memory *[]byte) (id int64, decode func() (T, error), err error) {
	record, err := r.next()
	if isEnd(err) {
		return 0, nil, err
	} else if err != nil {
		return 0, nil, wrap(err)
	}
	*memory = append(*memory, record...)
	kept, at := slices.Clip((*memory)[len(*memory)-len(record):]), r.in.at
	return r.firstID + r.n - 1, func() (T, error) {
		v, err := r.shard.decode(kept)
		if err != nil {
			return v, wrap(r.file.errorAt(at, err))
		}
		return v, nil
	}, nil
}
