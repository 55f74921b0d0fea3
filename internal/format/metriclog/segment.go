package metriclog

import (
	"context"
	"fmt"
	"io"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// Dir is the folder of the segments within a run's store.
const Dir = "metrics"

// maxFileSize keeps a wrong file from exhausting memory.
const maxFileSize = 256 << 20

// A Segment is a file of one attempt's entries, named by its first step.
type Segment iterstate.StepID

func (s Segment) base() string { return fmt.Sprintf("%06d-%09d.bin", s.Attempt, s.Step) }

func (s Segment) path() string { return Dir + "/" + s.base() }

// List returns the segments of all attempts.
func List(ctx context.Context, b storage.Backend) (segments []Segment, err error) {
	entries, err := b.List(ctx, Dir)
	for _, e := range entries {
		var s Segment
		if _, err := fmt.Sscanf(e.Name, "%d-%d.bin", &s.Attempt, &s.Step); err == nil && s.base() == e.Name {
			segments = append(segments, s)
		}
	}
	return segments, err
}

// Read returns the segment's entries. Its errors name the file.
func (s Segment) Read(ctx context.Context, b storage.Backend) (es Entries, err error) {
	f, err := b.Open(ctx, s.path())
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var data []byte
	if f.Size() > maxFileSize {
		err = fmt.Errorf("%w: %d bytes is too long", checkedjson.ErrDamaged, f.Size())
	} else {
		data = make([]byte, f.Size())
		_, err = io.ReadFull(io.NewSectionReader(f, 0, f.Size()), data)
	}
	if err == nil {
		err = es.UnmarshalBinary(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s/%s: %w", b, s.path(), err)
	}
	return es, nil
}

func (s Segment) write(ctx context.Context, put func(context.Context, string, func(io.Writer) error) error, es Entries) error {
	return put(ctx, s.path(), func(w io.Writer) error {
		data, _ := es.MarshalBinary()
		_, err := w.Write(data)
		return err
	})
}
