package dataset

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/wire"
)

// partSize is how much of a splittable file one goroutine indexes. Tests lower it.
var partSize int64 = 32 << 20

// A summary is what one pass over a file of records finds.
type summary struct {
	// sum is the hash of the content, or 0 if the file was read in parts.
	sum     uint64
	records int64
	size    int64    // of the content, unless the file was read in parts
	index   *offsets // empty for a stream
}

func (s summary) encode() []byte {
	return s.index.append(wire.AppendInt(wire.AppendInt(wire.AppendWord(nil, s.sum), s.records), s.size))
}

func decodeSummary(result []byte) summary {
	r := wire.NewReader(result)
	return summary{r.Word(), r.Int(), r.Int(), readOffsets(r)}
}

// summarizeAll counts the records of files, and verifies the checksums of those that are compressed.
// If indexed is set, it also finds where each record is.
func summarizeAll(ctx context.Context, g *datafile.Group, files []*recordFile, indexed bool) ([]summary, error) {
	plain := make([]*datafile.File, len(files))
	err := datafile.Each(len(files), func(i int) error {
		plain[i] = files[i].File
		return files[i].resolveFraming(ctx)
	})
	if err != nil {
		return nil, err
	}
	// slots bounds the parts that are read at once.
	summaries, slots := make([]summary, len(files)), make(chan struct{}, datafile.Readers())
	return summaries, g.Run(ctx, datafile.Pass{
		Purpose: "indexing the data", Files: plain,
		Key: func(i int) string { return files[i].cacheKey(fmt.Sprint("summary ", indexed)) },
		Read: func(ctx context.Context, i int, count func(int64)) (_ []byte, err error) {
			var s summary
			// Parts yield no hash, and hashing a remote file later would fetch it twice.
			if f := files[i]; indexed && f.splittable && f.Size-f.start > partSize && g.Storage == nil {
				s, err = f.summarizeInParts(ctx, slots, count)
			} else {
				s, err = f.summarize(ctx, indexed, count)
			}
			if err != nil {
				return nil, err
			}
			return s.encode(), nil
		},
		Use: func(i int, result []byte) error {
			summaries[i] = decodeSummary(result)
			if summaries[i].sum != 0 {
				files[i].SetSum(summaries[i].sum)
			}
			return nil
		},
	})
}

// cacheKey covers a question about the file's records, and everything that the answer depends on.
func (f *recordFile) cacheKey(question string) string {
	return fmt.Sprintln(question, f.rule, f.text, f.start, f.limit, f.headDigest)
}

func (f *recordFile) summarize(ctx context.Context, indexed bool, count func(int64)) (s summary, err error) {
	content, err := f.Summing(ctx, count)
	if err != nil {
		return s, err
	}
	defer content.Close()
	s.index = new(offsets)
	s.size, err = f.walk(ctx, content, func(m datafile.Mark) {
		s.records++
		if indexed {
			s.index.add(m.Offset)
		} else {
			content.Mark(m)
		}
	})
	if err == nil {
		s.sum, err = content.Sum(ctx)
	}
	return s, err
}

func (f *recordFile) summarizeInParts(ctx context.Context, slots chan struct{}, count func(int64)) (summary, error) {
	parts := make([]offsets, (f.Size-f.start+partSize-1)/partSize)
	work, ctx := errgroup.WithContext(ctx)
	for i := range parts {
		slots <- struct{}{}
		work.Go(func() error {
			defer func() { <-slots }()
			from := f.start + int64(i)*partSize
			return f.scan(ctx, from, min(from+partSize, f.Size), &parts[i], count)
		})
	}
	if err := work.Wait(); err != nil {
		return summary{}, err
	}
	index := joinOffsets(parts)
	return summary{records: index.len(), index: index}, nil
}

// scan finds the records that start in the range [from, to).
func (f *recordFile) scan(ctx context.Context, from, to int64, found *offsets, count func(int64)) error {
	base := max(from-1, f.start) // A record starts at from if a line ends just before.
	in := f.input(datafile.Counting(f.Reader(ctx, base), count), base)
	for err := bufio.ErrBufferFull; base < from && errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = in.ReadSlice(f.text.eol)
		in.count(part)
		if in.offset >= to {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
	for next := f.frame(in); ; {
		_, err := next()
		offset := in.at.offset
		switch {
		case isEnd(err), err == nil && offset >= to:
			return nil
		case err != nil && base == f.start:
			return f.errorAt(location{offset, in.at.line}, err)
		case err != nil:
			return f.errorAt(location{offset: offset}, err)
		}
		found.add(offset)
	}
}
