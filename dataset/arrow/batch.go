package arrow

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sort"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
)

// A batch is a record batch: a run of a file's rows.
type batch struct {
	message
	file         *file
	first        int64 // in the file
	dictionaries []message
}

// readRows returns the function that reads a file's rows as samples.
func readRows[T any](f *file, memo *datafile.Memo[*batch, []column]) shard.ReadFunc[T] {
	return func(ctx context.Context, ids []int64, firstID int64, out []T) error {
		for len(ids) > 0 {
			if err := ctx.Err(); err != nil {
				return err
			}
			b := f.batches[sort.Search(len(f.batches), func(i int) bool { return firstID+f.batches[i].first > ids[0] })-1]
			start := firstID + b.first
			n := shard.CountLeading(ids, start, start+b.rows)
			columns, err := memo.Get(ctx, b, n, func() ([]column, int64, error) { return b.load(ctx) })
			for i, id := range ids[:n] {
				if err == nil {
					clear(out[i : i+1])
					err = b.decode(columns, int(id-start), reflect.ValueOf(&out[i]).Elem())
				}
				if err != nil {
					return fmt.Errorf("%s: row %d: %w", f.Name, id-firstID, err)
				}
			}
			ids, out = ids[n:], out[n:]
		}
		return nil
	}
}

// decode sets v, which is zero, to a row of the batch.
func (b *batch) decode(columns []column, at int, v reflect.Value) error {
	return recoverDamage(func() error { return b.file.schema.plan.Decode(&row{columns: columns, limit: b.file.limit}, at, v) })
}

func (b *batch) storedSize() int64 {
	size := b.size()
	for _, d := range b.dictionaries {
		size += d.size()
	}
	return size
}

func (b *batch) tooLarge() error {
	return columnar.TooLarge(fmt.Sprintf("the batch of %d rows at offset %d", b.rows, b.offset), b.file.limit)
}

// columnOverhead is about what the library's objects for an array take.
const columnOverhead = 512

// load returns the batch's columns by the IDs of their nodes, and the memory they take.
// It gives the library a stream that has only this batch.
func (b *batch) load(ctx context.Context) (columns []column, size int64, err error) {
	s := b.file.schema
	stream := messages{{header: s.header}}
	for _, m := range append(slices.Clip(b.dictionaries), b.message) {
		data := make([]byte, m.size())
		if err := b.file.Fill(ctx, data, m.offset); err != nil {
			return nil, 0, err
		}
		stream = append(stream, content{data[:m.headerSize:m.headerSize], data[m.headerSize:]})
	}
	allocator := &limitedAllocator{room: b.file.limit}
	err = recoverDamage(func() error {
		// Neither reader nor record is released, which leaves their memory to the collector.
		r, err := ipc.NewReaderFromMessageReader(&stream, ipc.WithAllocator(allocator))
		if err != nil {
			return columnar.Damaged("%w", err)
		}
		record, err := r.Read()
		if err != nil {
			return columnar.Damaged("the batch at offset %d: %w", b.offset, err)
		}
		columns, err = s.columnsOf(record)
		return err
	})
	if allocator.exceeded {
		err = b.tooLarge()
	}
	return columns, b.storedSize() + b.file.limit - allocator.room + columnOverhead*int64(s.nodes), err
}

// messages is an [ipc.MessageReader] over messages in memory.
type messages []content

type content struct{ header, body []byte }

func (m *messages) Message() (*ipc.Message, error) {
	if len(*m) == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	next := (*m)[0]
	*m = (*m)[1:]
	return ipc.NewMessage(memory.NewBufferBytes(next.header), memory.NewBufferBytes(next.body)), nil
}

func (*messages) Retain()  {}
func (*messages) Release() {}

// A limitedAllocator is a [memory.Allocator] that bounds what decompression may allocate. The interface
// has no errors, but the library's reader turns a panic into an error.
type limitedAllocator struct {
	room     int64
	exceeded bool
}

func (a *limitedAllocator) Allocate(size int) []byte {
	a.exceeded = a.exceeded || int64(size) > a.room
	if a.exceeded {
		panic("too large")
	}
	a.room -= int64(size)
	return make([]byte, size)
}

func (a *limitedAllocator) Reallocate(size int, old []byte) []byte {
	data := a.Allocate(size)
	copy(data, old)
	return data
}

func (*limitedAllocator) Free([]byte) {}
