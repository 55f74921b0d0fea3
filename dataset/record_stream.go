package dataset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
)

// vetAfter is the number of records after which a stream makes sure it is no bomb.
const vetAfter = 100_000

// A recordReader reads the records of a file in turn.
type recordReader struct {
	file  *recordFile
	in    *input
	frame framer
	vet   func() error
	n     int64 // records so far
}

func (f *recordFile) records(ctx context.Context, in *input) *recordReader {
	return &recordReader{file: f, in: in, frame: f.frame(in), vet: func() error { return f.CheckExpansion(ctx, f.Packing) }}
}

func (r *recordReader) next() ([]byte, error) {
	record, err := r.frame()
	if err == nil && r.n == vetAfter {
		err = r.vet()
	}
	if err == nil && r.n == ShardStride {
		err = fmt.Errorf("a file can have only %d samples: split it", ShardStride)
	}
	if err != nil && !isEnd(err) {
		err = r.file.blame(r.in.at, err)
	}
	if err == nil {
		r.n++
	}
	return record, err
}

// A stream decodes the records of a file in turn. It is a loader.ShardReader.
type stream[T any] struct {
	io.Closer
	*recordReader
	decode  decoder[T]
	firstID int64
}

func openStream[T any](ctx context.Context, f *recordFile, decode decoder[T]) (*stream[T], error) {
	// The checksum of compressed data is at its end, too late for the samples before it.
	if err := cmp.Or(f.settled(ctx), f.Verify(ctx)); err != nil {
		return nil, err
	}
	in, content, err := f.stream(ctx)
	if err != nil {
		return nil, err
	}
	return &stream[T]{Closer: content, recordReader: f.records(ctx, in), decode: decode}, nil
}

func (s *stream[T]) Next() (id int64, decode func() (T, error), err error) {
	record, err := s.next()
	if isEnd(err) {
		return 0, nil, err
	} else if err != nil {
		return 0, nil, wrap(err)
	}
	record, at := bytes.Clone(record), s.in.at
	return s.firstID + s.n - 1, func() (T, error) {
		v, err := s.decodeAt(record, at)
		return v, wrap(err)
	}, nil
}

func (s *stream[T]) decodeAt(record []byte, at place) (T, error) {
	v, err := s.decode(record)
	if err != nil {
		err = s.file.blame(at, err)
	}
	return v, err
}

// scanFrom returns the shard's stream, after some samples.
func (sh *shard[T]) scanFrom(ctx context.Context, skip int64) (*stream[T], error) {
	s, err := sh.scan(ctx)
	if err != nil {
		return nil, err
	}
	for s.n < skip {
		if _, err := s.next(); err != nil {
			return nil, errors.Join(s.endedEarly(skip, err), s.Close())
		}
	}
	return s, nil
}

func (s *stream[T]) endedEarly(wanted int64, err error) error {
	if isEnd(err) {
		return fmt.Errorf("%s has only %d samples, so none with the number %d", s.file.Name, s.n, wanted)
	}
	return err
}

// seek is the getter of a stream's shard.
func (sh *shard[T]) seek(ctx context.Context, i int64, _ T) (v T, err error) {
	s, err := sh.scanFrom(ctx, i)
	if err != nil {
		return v, err
	}
	defer s.Close()
	record, err := s.next()
	if err != nil {
		return v, s.endedEarly(i, err)
	}
	return s.decodeAt(record, s.in.at)
}
