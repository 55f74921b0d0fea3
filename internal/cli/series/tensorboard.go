package series

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cairn/cairn/metrics/history"
)

// The numbers of the fields of TensorFlow's event.proto and summary.proto.
const (
	eventTime, eventStep, eventVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7
	summaryValue, valueTag, valueSimple                               = 1, 1, 2
	sessionStatus, sessionStart                                       = 1, 1
)

// Events encodes a history as a file of TensorBoard's. The history has no times, so all events have the present one.
type Events struct{ event, summary, value []byte }

// AppendStart appends what begins a file. It has a TensorBoard that is running forget what earlier files held.
func (w *Events) AppendStart(b []byte) []byte {
	b = w.appendEvent(b, 0, eventVersion, []byte("brain.Event:2"))
	return w.appendEvent(b, 0, eventSessionLog, protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), sessionStart))
}

// Append appends a value, as the float32 that TensorBoard takes.
func (w *Events) Append(b []byte, e history.Entry) []byte {
	w.value = protowire.AppendString(protowire.AppendTag(w.value[:0], valueTag, protowire.BytesType), strings.ToValidUTF8(e.Name, "\uFFFD"))
	w.value = protowire.AppendFixed32(protowire.AppendTag(w.value, valueSimple, protowire.Fixed32Type), math.Float32bits(float32(e.Value)))
	w.summary = protowire.AppendBytes(protowire.AppendTag(w.summary[:0], summaryValue, protowire.BytesType), w.value)
	return w.appendEvent(b, e.Step, eventSummary, w.summary)
}

// appendEvent appends an event as a TFRecord: its length, and then itself, each with a checksum.
func (w *Events) appendEvent(b []byte, step int64, field protowire.Number, content []byte) []byte {
	w.event = protowire.AppendFixed64(protowire.AppendTag(w.event[:0], eventTime, protowire.Fixed64Type), math.Float64bits(float64(time.Now().UnixMicro())/1e6))
	w.event = protowire.AppendVarint(protowire.AppendTag(w.event, eventStep, protowire.VarintType), uint64(step))
	w.event = protowire.AppendBytes(protowire.AppendTag(w.event, field, protowire.BytesType), content)
	b = binary.LittleEndian.AppendUint64(b, uint64(len(w.event)))
	b = append(binary.LittleEndian.AppendUint32(b, maskedCRC(b[len(b)-8:])), w.event...)
	return binary.LittleEndian.AppendUint32(b, maskedCRC(w.event))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func maskedCRC(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, castagnoli), -15) + 0xa282ead8
}
