package dataset

import (
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/wire"
)

// offsets is a rising list of offsets in a file, at four bytes each.
type offsets struct {
	low []uint32
	// wraps has an element for each multiple of 2^32: the number of offsets below it.
	wraps []int64
}

func (o *offsets) len() int64 { return int64(len(o.low)) }

func (o *offsets) at(i int64) int64 {
	high, _ := slices.BinarySearch(o.wraps, i+1)
	return int64(high)<<32 | int64(o.low[i])
}

func (o *offsets) add(offset int64) {
	for int64(len(o.wraps)) < offset>>32 {
		o.wraps = append(o.wraps, o.len())
	}
	o.low = append(o.low, uint32(offset))
}

// joinOffsets concatenates lists into a list of exactly the right size, and frees them as it goes.
func joinOffsets(parts []offsets) *offsets {
	var n int64
	for i := range parts {
		n += parts[i].len()
	}
	all := &offsets{low: make([]uint32, 0, n)}
	for i := range parts {
		for j := range parts[i].len() {
			all.add(parts[i].at(j))
		}
		parts[i] = offsets{}
	}
	return all
}

// digest covers the size of every record. It is part of the stored format.
func (o *offsets) digest() uint64 {
	hash := xxh3.New()
	var buf []byte
	for chunk := range slices.Chunk(o.low, 1<<12) {
		buf, _ = binary.Append(buf[:0], binary.LittleEndian, chunk)
		_, _ = hash.Write(buf)
	}
	return hash.Sum64()
}

// append encodes the offsets for the cache.
func (o *offsets) append(b []byte) []byte {
	b = wire.AppendInt(b, len(o.wraps))
	for _, n := range o.wraps {
		b = wire.AppendInt(b, n)
	}
	b, _ = binary.Append(b, binary.LittleEndian, o.low)
	return b
}

func readOffsets(r *wire.Reader) *offsets {
	o := new(offsets)
	for range r.Count() {
		o.wraps = append(o.wraps, r.Int())
	}
	low := r.Rest()
	o.low = make([]uint32, len(low)/4)
	_, _ = binary.Decode(low, binary.LittleEndian, o.low)
	return o
}
