package sidecar

import (
	"encoding/json"
	"unsafe"

	"github.com/cairn/cairn/loader"
)

// A parcel is the samples of a batch, on their way to the trainer.
type parcel struct {
	// Keys name the samples that the trainer has itself.
	Keys [][2]int64 `json:"keys,omitempty"`
	// The other samples follow each other in the shared memory, from Offset on, and have these Sizes in bytes.
	Offset int   `json:"offset"`
	Sizes  []int `json:"sizes,omitempty"`
	// Bounds holds those of the documents in each packed row.
	Bounds [][]int `json:"bounds,omitempty"`
	// Seeds holds one for each sample's random numbers, if the trainer has code that may draw any.
	Seeds []uint64 `json:"seeds,omitempty"`
	// Epochs holds that of each sample, for a data set that wants to know.
	Epochs []int64 `json:"epochs,omitempty"`
	// Serial counts a loader's parcels from 1, if they are sent ahead of their batches.
	Serial int64 `json:"serial,omitempty"`

	data [][]byte
}

func (p *parcel) addBytes(data []byte) {
	p.Sizes, p.data = append(p.Sizes, len(data)), append(p.data, data)
}

func (p *parcel) addRecord(record json.RawMessage) { p.addBytes(record) }

func (p *parcel) addTokens(tokens []int32) {
	p.addBytes(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(tokens))), 4*len(tokens)))
}

func (p *parcel) addRow(row loader.Row[int32]) {
	p.addTokens(row.Tokens)
	p.Bounds = append(p.Bounds, row.Bounds)
}

func (p *parcel) addIndex(i index) { p.Keys = append(p.Keys, [2]int64{i.Object, i.Index}) }

func (p *parcel) addYielded(y yielded) { p.Keys = append(p.Keys, [2]int64{y.Epoch, y.Number}) }

// post copies the bytes of some parcels into the memory, where they stay until the trainer has answered.
func post(m *memory, parcels ...*parcel) error {
	total := 0
	for _, p := range parcels {
		p.Offset = total
		for _, size := range p.Sizes {
			total += size
		}
	}
	room, err := m.first(total)
	m.forgetEarlier()
	if err != nil {
		return err
	}
	for _, p := range parcels {
		for _, data := range p.data {
			room = room[copy(room, data):]
		}
	}
	return nil
}
