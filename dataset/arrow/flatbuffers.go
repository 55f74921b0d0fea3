package arrow

import (
	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// The Arrow library does not export a message's header, and cannot count a batch's rows without reading
// its body. So a few fields are read here.

// A slot is the place of a field in a table of Message.fbs, Schema.fbs or File.fbs.
type slot = flatbuffers.VOffsetT

const (
	messageType, messageHeader, messageBodySize, messageMetadata   slot = 6, 8, 10, 12
	batchRows                                                      slot = 4
	dictionaryID, dictionaryIsDelta                                slot = 4, 8
	footerVersion, footerSchema, footerDictionaries, footerBatches slot = 4, 6, 8, 10
	schemaFields, schemaMetadata                                   slot = 6, 8
	fieldName, fieldChildren, fieldMetadata                        slot = 4, 14, 16
	entryKey, entryValue                                           slot = 4, 6
)

// A table is an object in a flatbuffer. Its methods panic if that is damaged.
type table struct{ flatbuffers.Table }

func rootOf(data []byte) table {
	return table{flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}}
}

// follow returns the table that the offset at a position leads to.
func (t table) follow(position flatbuffers.UOffsetT) table {
	return table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(position)}}
}

func (t table) child(s slot) table {
	at := t.Offset(s)
	if at == 0 {
		panic("a part of its metadata is missing")
	}
	return t.follow(t.Pos + flatbuffers.UOffsetT(at))
}

// vector returns the position of the first element, and their number.
func (t table) vector(s slot) (first flatbuffers.UOffsetT, n int) {
	if at := flatbuffers.UOffsetT(t.Offset(s)); at != 0 {
		return t.Vector(at), t.VectorLen(at)
	}
	return 0, 0
}

// maxNesting is the library's limit for arrays.
const maxNesting = 64

// A sizeCheck adds up the parts of a message that the library will allocate for. The library trusts
// their counts, and a process cannot recover from running out of memory or stack. room starts as a
// multiple of the message's size, and goes negative if the message claims more.
type sizeCheck struct{ room int }

// checkCounts refuses a message that claims more than its bytes could hold.
func checkCounts(message table, isSchema bool) error {
	c := &sizeCheck{4 * len(message.Bytes)} // Writers may share a string between tables.
	c.entries(message, messageMetadata)
	if isSchema {
		schema := message.child(messageHeader)
		c.entries(schema, schemaMetadata)
		c.fields(schema, schemaFields, 0)
	}
	if c.room < 0 {
		return columnar.Damaged("%d bytes of metadata cannot hold what they claim to", len(message.Bytes))
	}
	return nil
}

func (c *sizeCheck) each(t table, s slot, visit func(table)) {
	at, n := t.vector(s)
	for c.room -= 8 * n; n > 0 && c.room >= 0; n, at = n-1, at+flatbuffers.SizeUOffsetT {
		visit(t.follow(at))
	}
}

func (c *sizeCheck) text(t table, s slot) {
	_, n := t.vector(s)
	c.room -= n
}

func (c *sizeCheck) entries(t table, s slot) {
	c.each(t, s, func(entry table) {
		c.text(entry, entryKey)
		c.text(entry, entryValue)
	})
}

func (c *sizeCheck) fields(t table, s slot, depth int) {
	c.each(t, s, func(field table) {
		if depth > maxNesting {
			c.room = -1
		}
		c.text(field, fieldName)
		c.entries(field, fieldMetadata)
		c.fields(field, fieldChildren, depth+1)
	})
}
