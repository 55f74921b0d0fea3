package datafile

import (
	"context"
	"errors"
	"io"

	"github.com/cairn/cairn/internal/datafile/diskcache"
	"github.com/cairn/cairn/internal/format/wire"
)

// Seeking in gzip
//
// The pass that checks a gzip file also notes seek points, and the format marks the first record after
// each. Both go into the cache. A reader then starts at the last mark before its record, and if the
// cache has lost them, at the file's start.

// SeekEvery is how much of a file lies between its points, which take 32 KiB each. Tests lower it.
var SeekEvery int64 = 4 << 20

// Points lie further apart in a large file, and in a corpus whose points would push other indexes out of the cache.
const maxSeekPoints, pointBytes, pointsShare = 1024, 32 << 10, 8

// seekEvery is called once all files are open.
func (g *Group) seekEvery() int64 {
	var size int64
	for _, f := range g.included {
		size += f.Size
	}
	return max(SeekEvery, size/max(g.disk.Room()/pointsShare/pointBytes, 1))
}

// A Mark is where a record begins in a file's content. Its Line counts from 1, or is 0.
type Mark struct{ Record, Offset, Line int64 }

// A Marker is a format that can start to read at a record that it has marked.
type Marker interface {
	// MarkKey covers all that the marks depend on, besides the file. If it is empty, there are none.
	MarkKey(context.Context) string
	// MarkAll reads records, and passes each to [SummingReader.Mark]. It stops at a fault, which is left for a reader to report.
	MarkAll(context.Context, *SummingReader)
}

// marks returns the cache's entry for a file's marks, or nil if it gets none.
func (f *File) marks(ctx context.Context) *diskcache.Entry {
	if f.Marker == nil || f.Compression != Gzip || f.Size < 2*SeekEvery {
		return nil
	}
	return f.entry(f.Marker.MarkKey(ctx))
}

// markList collects the marks of a file.
type markList struct {
	unmarked []seekPoint
	encoded  []byte
}

func (l *markList) watch(z *gunzip, f *File) {
	z.found, z.every = func(p seekPoint) { l.unmarked = append(l.unmarked, p) }, max(f.group.pointsApart(), f.Size/maxSeekPoints)
}

// Mark is called for each record in turn.
func (l *markList) Mark(m Mark) {
	n := 0
	for n < len(l.unmarked) && l.unmarked[n].UncompressedOffset <= m.Offset {
		n++
	}
	if n == 0 {
		return
	}
	p := l.unmarked[n-1]
	l.unmarked = l.unmarked[n:]
	for _, number := range []int64{m.Record, m.Offset, m.Line, p.CompressedOffset, int64(p.BitOffset), p.UncompressedOffset, int64(p.crc), int64(p.size)} {
		l.encoded = wire.AppendInt(l.encoded, number)
	}
	l.encoded = wire.AppendBytes(wire.AppendBool(l.encoded, p.inMember), p.Window)
}

func lastMarkUpTo(encoded []byte, record int64) (m Mark, p seekPoint) {
	for r := wire.NewReader(encoded); r.More(); {
		next := Mark{r.Int(), r.Int(), r.Int()}
		if next.Record > record {
			break
		}
		m = next
		p.CompressedOffset, p.BitOffset, p.UncompressedOffset = r.Int(), uint8(r.Int()), r.Int()
		p.crc, p.size, p.inMember, p.Window = uint32(r.Int()), uint32(r.Int()), r.Bool(), r.Bytes()
	}
	return m, p
}

// ContentNear returns the file's content from the last mark up to a record. If there is none,
// the mark is zero and the content whole.
func (f *File) ContentNear(ctx context.Context, record int64) (io.ReadCloser, Mark, error) {
	var m Mark
	var p seekPoint
	if entry := f.marks(ctx); entry != nil && record > 0 {
		m, p = lastMarkUpTo(entry.Load(), record)
	}
	if m.Record == 0 {
		content, err := f.Content(ctx, f.Compression)
		return content, Mark{}, err
	}
	from := f.Reader(ctx, 0)
	_, _ = from.Seek(p.CompressedOffset, io.SeekStart)
	d, err := f.decompress(from, Gzip)
	if err != nil {
		return nil, m, err
	}
	d.gzip.resume(p)
	d.produced = p.UncompressedOffset
	if _, err := io.CopyN(io.Discard, d, m.Offset-p.UncompressedOffset); err != nil {
		return nil, m, errors.Join(d.explain(err), d.Close())
	}
	return d, m, nil
}
