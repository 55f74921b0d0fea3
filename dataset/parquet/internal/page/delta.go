package page

import (
	"encoding/binary"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// decodeDeltas decodes n > 0 numbers, and returns what follows them. After the first number come blocks
// of differences. A block has their minimum, the bit width of each miniblock, and the miniblocks, which
// hold each difference less the minimum.
func decodeDeltas(data []byte, n int) (numbers []uint64, rest []byte, err error) {
	uvarint := func() uint64 {
		x, size := binary.Uvarint(data)
		if size <= 0 {
			err = errShort
		}
		data = data[max(size, 0):]
		return x
	}
	varint := func() uint64 {
		x := uvarint()
		return x>>1 ^ -(x & 1)
	}
	block, miniblocks, total, first := uvarint(), uvarint(), uvarint(), varint()
	if err != nil || total != uint64(n) || block > 1<<31 || miniblocks == 0 || miniblocks > block || block%(8*miniblocks) != 0 {
		return nil, nil, columnar.Damaged("it does not hold %d numbers in blocks", n)
	}
	each := int(block / miniblocks)
	numbers = make([]uint64, n)
	numbers[0] = first
	for done := 1; done < n; {
		least := varint()
		if err != nil || uint64(len(data)) < miniblocks {
			return nil, nil, errShort
		}
		widths := data[:miniblocks]
		for data = data[miniblocks:]; len(widths) > 0 && done < n; widths = widths[1:] {
			width, end := int(widths[0]), min(done+each, n)
			if width > 64 || len(data) < ((end-done)*width+7)/8 {
				return nil, nil, errShort
			}
			unpack(numbers[done:end], data, width)
			for ; done < end; done++ {
				numbers[done] += numbers[done-1] + least
			}
			data = data[min(each*width/8, len(data)):]
		}
	}
	return numbers, data, nil
}

func decodeDeltaNumbers(data []byte, n, width int) (Values, error) {
	numbers, _, err := decodeDeltas(data, n)
	v := Values{Data: make([]byte, 0, len(numbers)*width), Width: width}
	var number [8]byte
	for _, x := range numbers {
		binary.LittleEndian.PutUint64(number[:], x)
		v.Add(number[:width])
	}
	return v, err
}

// decodeDeltaLengths decodes the lengths of all values, and then their bytes.
func decodeDeltaLengths(data []byte, n int) (Values, error) {
	lengths, data, err := decodeDeltas(data, n)
	if err != nil {
		return Values{}, err
	}
	v, end := NewValues(n, 0), 0
	for _, length := range lengths {
		end += int(uint32(length))
		if end > len(data) {
			return v, errShort
		}
		v.bounds = append(v.bounds, uint32(end))
	}
	v.Data = data[:end]
	return v, checkRest(data[end:])
}

// decodeDeltaPrefixes decodes the length of the prefix that each value shares with the value before it,
// and then the suffixes.
func decodeDeltaPrefixes(data []byte, n, width int, limit int64) (v Values, err error) {
	shared, data, err := decodeDeltas(data, n)
	if err != nil {
		return v, err
	}
	rests, err := decodeDeltaLengths(data, n)
	if err != nil {
		return v, err
	}
	var size, last int
	for i := range shared {
		prefix := int(uint32(shared[i]))
		length := prefix + len(rests.At(i))
		if prefix > last || width > 0 && length != width {
			return v, columnar.Damaged("value %d cannot have %d bytes and share %d", i, length, prefix)
		}
		size, last = size+length, length
		if int64(size) > limit {
			return v, columnar.TooLarge("it", limit)
		}
	}
	v = NewValues(n, width)
	v.Data = make([]byte, 0, size)
	start := 0
	for i := range shared {
		previous := v.Data[start:]
		start = len(v.Data)
		v.Data = append(v.Data, previous[:uint32(shared[i])]...)
		v.Add(rests.At(i))
	}
	return v, nil
}
