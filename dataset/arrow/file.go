package arrow

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/dataset/internal/columnar"
	"github.com/cairn/cairn/internal/datafile"
)

// A stream is messages, the first of them the schema, and then a header of no bytes. A
// message is a marker, the size of its header in four bytes, the header and a body.
// A file is the magic, messages, a footer that says where they are, the footer's size in
// four bytes, and the magic again.
const (
	marker      = "\xff\xff\xff\xff" // absent before Arrow 0.15
	magic       = "ARROW1"
	trailerSize = 4 + 6
	blockSize   = 24 // of a message's entry in a footer
	// maxMetadata bounds a header or a footer, whatever MaxRecord is.
	maxMetadata = 64 << 20
)

// A file keeps only a few words of its metadata for each batch.
type file struct {
	*datafile.File
	limit   int64 // MaxRecord
	digest  uint64
	schema  *schema
	batches []*batch // without the empty ones
}

func (f *file) rows() int64 {
	if len(f.batches) == 0 {
		return 0
	}
	last := f.batches[len(f.batches)-1]
	return last.first + last.rows
}

// maxBlockRows bounds the memory that a loader spends on a block of tiny samples. It is
// part of the stored format.
const maxBlockRows = 1 << 18

func (f *file) blockEnds() (ends []int64) {
	for _, b := range f.batches {
		for n := int64(0); n < b.rows; n += maxBlockRows {
			ends = append(ends, b.first+min(n+maxBlockRows, b.rows))
		}
	}
	return ends
}

// A message is the location of an IPC message in its file, and what its header says.
type message struct {
	offset, headerSize, bodySize int64 // offset is that of the header
	kind                         ipc.MessageType

	rows       int64 // of a batch
	dictionary int64 // the id of a dictionary
	isDelta    bool  // it adds to the dictionary
}

func (m message) size() int64 { return m.headerSize + m.bodySize }

// readMetadata finds the batches, and returns the header of the schema.
func (f *file) readMetadata(ctx context.Context) (schema []byte, err error) {
	f.digest = f.Digest
	switch head, err := f.Peek(ctx, 0, 16); {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(head, []byte(magic)):
		return f.readFooter(ctx)
	case bytes.HasPrefix(head, []byte("FEA1")):
		return nil, errors.New("it is in version 1 of Feather: write it again with a newer pyarrow")
	case len(head) >= 4 && !bytes.HasPrefix(head, []byte(marker)) && int64(binary.LittleEndian.Uint32(head)) > f.Size:
		return nil, fmt.Errorf("it is not an Arrow file: it starts with %q", head[:4])
	}
	return f.readStream(ctx)
}

func (f *file) cutOff() error {
	return fmt.Errorf("it is cut off, or still being written: it ends too early, at offset %d", f.Size)
}

// readMessage returns the message that starts at an offset, and its header. The header is empty at the
// end of a stream.
func (f *file) readMessage(ctx context.Context, offset int64) (m message, header []byte, err error) {
	data, err := f.Peek(ctx, offset, 1<<10) // Most headers are no larger.
	if err != nil {
		return m, nil, err
	}
	rest := bytes.TrimPrefix(data, []byte(marker))
	if len(rest) < 4 {
		return m, nil, f.cutOff()
	}
	m.offset, m.headerSize = offset+int64(len(data)-len(rest))+4, int64(binary.LittleEndian.Uint32(rest))
	header = rest[4:]
	switch {
	case m.headerSize == 0:
		return m, nil, nil
	case m.headerSize > maxMetadata:
		return m, nil, columnar.Damaged("a header of %d bytes cannot be at offset %d", m.headerSize, m.offset)
	case m.headerSize > f.Size-m.offset:
		return m, nil, f.cutOff()
	case m.headerSize > int64(len(header)):
		if header, err = f.Peek(ctx, m.offset, int(m.headerSize)); err != nil {
			return m, nil, err
		}
	}
	header = header[:m.headerSize:m.headerSize]
	f.digest = xxh3.HashSeed(header, f.digest)
	return m, header, f.parse(&m, rootOf(header))
}

// parse fills in what a message's header says.
func (f *file) parse(m *message, header table) error {
	m.kind, m.bodySize = ipc.MessageType(header.GetByteSlot(messageType, 0)), header.GetInt64Slot(messageBodySize, 0)
	switch inner := header.child(messageHeader); m.kind {
	case ipc.MessageRecordBatch:
		m.rows = inner.GetInt64Slot(batchRows, 0)
	case ipc.MessageDictionaryBatch:
		m.dictionary, m.isDelta = inner.GetInt64Slot(dictionaryID, 0), inner.GetBoolSlot(dictionaryIsDelta, false)
	}
	switch {
	case m.bodySize < 0 || m.rows < 0:
		return columnar.Damaged("the message at offset %d has %d rows in %d bytes", m.offset, m.rows, m.bodySize)
	case m.bodySize > f.Size-m.offset-m.headerSize:
		return f.cutOff()
	}
	return checkCounts(header, m.kind == ipc.MessageSchema)
}

// readStream goes from header to header. Only the mark at the end shows that the writer
// was not killed between two batches.
func (f *file) readStream(ctx context.Context) (schema []byte, err error) {
	m, schema, err := f.readMessage(ctx, 0)
	if err == nil && m.kind != ipc.MessageSchema {
		err = errors.New("it is not an Arrow file: it does not start with a schema")
	}
	var dictionaries []message
	for err == nil {
		if m, _, err = f.readMessage(ctx, m.offset+m.size()); err != nil || m.headerSize == 0 {
			break
		}
		dictionaries, err = f.add(m, dictionaries)
	}
	if err == nil && m.offset < f.Size {
		err = fmt.Errorf("its stream ends at offset %d of %d: if it was joined from several, keep them apart", m.offset, f.Size)
	}
	return schema, err
}

// readFooter goes by the footer, since writers pad the start of a file in several ways,
// and may put dictionaries after the batches that use them.
func (f *file) readFooter(ctx context.Context) (schema []byte, err error) {
	tail, err := f.Peek(ctx, max(f.Size-trailerSize, 0), trailerSize)
	if err != nil {
		return nil, err
	}
	if len(tail) < trailerSize || string(tail[4:]) != magic {
		return nil, f.cutOff()
	}
	size := int64(binary.LittleEndian.Uint32(tail))
	if size > min(f.Size-trailerSize, maxMetadata) {
		return nil, columnar.Damaged("a footer of %d bytes cannot be in %d", size, f.Size)
	}
	data, err := f.Peek(ctx, f.Size-trailerSize-size, int(size))
	if err != nil {
		return nil, err
	}
	f.digest = xxh3.HashSeed(data, f.digest)
	footer := rootOf(data)
	var dictionaries []message
	for _, list := range []slot{footerDictionaries, footerBatches} {
		var end int64
		for at, n := footer.vector(list); n > 0; at, n = at+blockSize, n-1 {
			offset := footer.GetInt64(at)
			if offset < end {
				return nil, columnar.Damaged("its footer has a message at offset %d after one that ends at %d", offset, end)
			}
			m, _, err := f.readMessage(ctx, offset)
			if err == nil {
				dictionaries, err = f.add(m, dictionaries)
			}
			if err != nil {
				return nil, err
			}
			end = m.offset + m.size()
		}
	}
	schema = schemaIn(footer)
	return schema, checkCounts(rootOf(schema), true)
}

// schemaIn returns the header of a message that holds the schema of a footer. A
// flatbuffer's offsets are relative, so the footer's bytes can be wrapped as they are.
func schemaIn(footer table) []byte {
	b := flatbuffers.NewBuilder(len(footer.Bytes) + 64)
	start := b.CreateByteVector(footer.Bytes) - flatbuffers.SizeUOffsetT
	b.StartObject(3)
	b.PrependInt16Slot(0, footer.GetInt16Slot(footerVersion, 0), 0)
	b.PrependByteSlot(1, byte(ipc.MessageSchema), 0)
	b.PrependUOffsetTSlot(2, start-footer.child(footerSchema).Pos, 0)
	b.Finish(b.EndObject())
	return b.FinishedBytes()
}

// add records a batch or a dictionary. It takes and returns the dictionaries that apply at that point of
// the file.
func (f *file) add(m message, dictionaries []message) ([]message, error) {
	switch {
	case m.kind == ipc.MessageDictionaryBatch && m.isDelta:
		return append(dictionaries, m), nil
	case m.kind == ipc.MessageDictionaryBatch:
		others := slices.DeleteFunc(slices.Clone(dictionaries), func(d message) bool { return d.dictionary == m.dictionary })
		return append(others, m), nil
	case m.kind != ipc.MessageRecordBatch:
		return nil, columnar.Damaged("the message at offset %d is neither a batch nor a dictionary", m.offset)
	case m.rows == 0:
		return dictionaries, nil
	}
	b := &batch{file: f, message: m, first: f.rows(), dictionaries: dictionaries}
	f.batches = append(f.batches, b)
	if max(b.storedSize(), b.rows) > f.limit { // A row of nulls takes no bytes.
		return nil, b.tooLarge()
	}
	return dictionaries, nil
}
