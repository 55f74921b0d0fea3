package dataset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/stablehash"
)

// headSize is how much of a file's content decides how it is read.
const headSize = 64 << 10

var errStaleIndex = errors.New("the file does not match its index: it has been changed since it was opened")

// A recordFormat is a format whose files are a series of records, each a sample: lines,
// JSON, CSV, tar and TFRecord. Records can be told apart only by reading from the start, so
// a file is either indexed in one pass or read as a stream.
type recordFormat[T any] struct {
	// name is part of the fingerprint, with the options that change samples.
	name       string
	extensions []string
	// compression, if set, corrects the guess from a file's first bytes.
	compression func(start []byte, guess datafile.Compression) datafile.Compression
	// inspect fills in how the file is cut into records. It is given the start of the
	// file's content, up to headSize bytes, and is called concurrently.
	inspect func(ctx context.Context, f *recordFile, head []byte) (decoder[T], error)
	// agree, if set, checks that the inspected files belong together.
	agree func() error
}

// A decoder turns a record into a sample, and keeps none of the record's memory. A record that is found
// by an index still has whatever lies between it and the next, such as blank lines.
type decoder[T any] func(record []byte) (T, error)

// A recordFile is a file and the way to find its records, which inspect fills in.
type recordFile struct {
	*datafile.File
	number     int
	limit      int64
	headDigest uint64
	empty      bool
	// recordSize is a guess from the head, for a file whose records are not counted.
	recordSize int64

	// start is the number of bytes of content before the first record.
	start int64
	frame func(*input) framer
	// rule covers everything else that frame depends on. It is part of the index's cache key.
	rule string
	text *charset // nil unless the file is text
	// lineBased is set if each record ends with a line break. splittable is set if each line break also
	// ends a record, so that the file can be indexed in parts.
	lineBased, splittable bool
	// resolve, if set, completes frame and rule with what only a pass over the whole file can tell. Call
	// resolveFraming before using either.
	resolve func(context.Context) error
}

func (f *recordFile) resolveFraming(ctx context.Context) error {
	if f.resolve == nil {
		return nil
	}
	return f.resolve(ctx)
}

// A framer returns the next record, which is valid until its next call, or io.EOF.
type framer func() ([]byte, error)

func openRecords[T any](ctx context.Context, pattern string, opts Options, format recordFormat[T]) (*Set[T], error) {
	return newSet(opts, func(g *datafile.Group) ([]shard.Shard[T], string, error) {
		paths, err := g.Find(ctx, pattern, format.extensions...)
		if err != nil {
			return nil, "", err
		}
		files, decoders := make([]*recordFile, len(paths)), make([]decoder[T], len(paths))
		err = g.OpenAll(ctx, paths, func(i int, f *datafile.File) (err error) {
			files[i] = &recordFile{File: f, number: i, limit: g.MaxRecord}
			decoders[i], err = format.prepare(ctx, files[i], g.Stream)
			return err
		})
		if err == nil && format.agree != nil {
			err = format.agree()
		}
		if err != nil {
			return nil, "", err
		}
		if empty := slices.DeleteFunc(slices.Clone(files), func(f *recordFile) bool { return !f.empty }); len(empty) > 0 {
			g.Logger.WarnContext(ctx, "some files of the data set are empty", "files", len(empty), "first", empty[0].Name)
		}
		shards, content, err := shardsOf(ctx, g, files, decoders)
		return shards, format.name + ", " + content, err
	})
}

// shardsOf returns a shard for each file, and their fingerprint. It indexes the files. If any is
// compressed it only counts their records, and under Options.Stream it does not read them.
func shardsOf[T any](ctx context.Context, g *datafile.Group, files []*recordFile, decoders []decoder[T]) (_ []shard.Shard[T], _ string, err error) {
	indexed := !g.Stream && !slices.ContainsFunc(files, func(f *recordFile) bool { return f.Compression != "" })
	summaries := make([]summary, len(files))
	if !g.Stream {
		if summaries, err = summarizeAll(ctx, g, files, indexed); err != nil {
			return nil, "", err
		}
	}
	shards, digests := make([]shard.Shard[T], len(files)), make([]uint64, len(files))
	for i, f := range files {
		shards[i] = shard.Shard[T]{Name: f.Name, Samples: summaries[i].records, FileBytes: f.Size, Bulky: f.text == nil}
		if !indexed {
			stream := streamShard[T]{f, decoders[i]}
			shards[i].Read, shards[i].Stream = shard.OneByOne(stream.get), stream.open
			shards[i].MemoryBytes, digests[i] = cmp.Or(summaries[i].size, f.recordSize), f.Digest
			continue
		}
		index := summaries[i].index
		shards[i].Read, shards[i].MemoryBytes = readByIndex(f, index, decoders[i]), f.Size
		shards[i].Prefetch = func(n int64) { f.Prefetch(f.extent(index, n)) }
		digests[i] = stablehash.Hash(f.Digest, index.digest())
	}
	return shards, datafile.Fingerprint(digests), nil
}

func (format recordFormat[T]) prepare(ctx context.Context, f *recordFile, guess bool) (decoder[T], error) {
	c, start, err := f.DetectCompression(ctx)
	if err != nil {
		return nil, err
	}
	if format.compression != nil {
		c = format.compression(start, c)
	}
	f.Compression = c
	head, err := f.Head(ctx, f.Compression, headSize)
	if err != nil {
		return nil, err
	}
	f.headDigest, f.empty = xxh3.Hash(head), len(head) == 0
	decode, err := format.inspect(ctx, f, head)
	f.Marker = f
	if err == nil && guess {
		f.recordSize = f.guessRecordSize(ctx, head)
	}
	if _, named := errors.AsType[*datafile.ReadError](err); err != nil && !named {
		err = fmt.Errorf("%s: %w", f.Name, err)
	}
	return decode, err
}

// guessRecordSize goes by the records within the head. Without a whole one, it is that of the file.
func (f *recordFile) guessRecordSize(ctx context.Context, head []byte) int64 {
	var last datafile.Mark // It may be cut off.
	_, _ = f.walk(ctx, bytes.NewReader(head), func(m datafile.Mark) { last = m })
	if last.Record == 0 {
		return max(f.Size, int64(len(head)))
	}
	return last.Offset / last.Record
}

// extent returns where a record starts, and how far it is to the next.
func (f *recordFile) extent(index *offsets, i int64) (start, size int64) {
	start = index.at(i)
	if i+1 < index.len() {
		return start, index.at(i+1) - start
	}
	return start, f.Size - start
}

func readByIndex[T any](f *recordFile, index *offsets, decode decoder[T]) shard.ReadFunc[T] {
	// Indexing has shown that each record is within the limit, so any bytes beyond that are blank.
	limit := f.limit
	if f.text.isUTF16() {
		limit *= 2
	}
	spanOf := func(i int64) (start, size int64) {
		start, size = f.extent(index, i)
		return start, min(size, limit)
	}
	return readSpans(f.File, spanOf, func(ctx context.Context, i int64, raw []byte, _ T) (v T, err error) {
		start, size := f.extent(index, i)
		span := f.text.fromUTF16(raw)
		if f.lineBased && size <= limit && start+size < f.Size && !bytes.HasSuffix(span, []byte{f.text.eol}) {
			err = errStaleIndex
		} else {
			v, err = decode(span)
		}
		if err != nil {
			return v, f.errorAt(f.locate(ctx, start), err)
		}
		return v, nil
	})
}

// A location is where a record starts. Its line counts from 1, and is 0 if unknown.
type location struct{ offset, line int64 }

// locate finds the line number at an offset of an uncompressed file, if that is quick.
func (f *recordFile) locate(ctx context.Context, offset int64) location {
	if !f.lineBased || offset > 16<<20 {
		return location{offset: offset}
	}
	in := f.input(f.Reader(ctx, f.start), f.start)
	for in.offset < offset {
		if _, err := in.line(); err != nil {
			return location{offset: offset}
		}
	}
	return location{offset, in.lines + 1}
}

// errorAt adds the file and the location to an error. A ReadError has them already.
func (f *recordFile) errorAt(at location, err error) error {
	if _, ok := errors.AsType[*datafile.ReadError](err); ok {
		return err
	}
	switch {
	case f.lineBased && at.line > 0:
		return fmt.Errorf("%s: line %d: %w", f.Name, at.line, err)
	case f.Compression != "":
		return fmt.Errorf("%s: at offset %d of its content: %w", f.Name, at.offset, err)
	}
	return fmt.Errorf("%s: at offset %d: %w", f.Name, at.offset, err)
}
