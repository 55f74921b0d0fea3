package floatcodec

import (
	"encoding/binary"

	"github.com/cairn/cairn/internal/simd"
)

// This file converts between floats and byte planes, which lie end to end in a
// buffer as long as the floats. The common widths go eight floats at a time.

var le = binary.LittleEndian

const (
	lowBits   = 0x0101010101010101
	evenBytes = 0x00ff00ff00ff00ff
	evenPairs = 0x0000ffff0000ffff
)

// split fills planes from floats.
func split(planes, floats []byte, width int) {
	count, done := len(floats)/width, 0
	switch width {
	case 1:
		copy(planes, floats)
		return
	case 2:
		done = split2(planes, floats)
	case 4:
		done = split4(planes, floats)
	}
	for k := range width {
		plane := planes[k*count:][:count]
		for i := done; i < count; i++ {
			plane[i] = floats[i*width+k]
		}
	}
	low, high := planes[(width-2)*count:][:count], planes[(width-1)*count:][:count]
	for i := done; i < count; i++ {
		low[i], high[i] = low[i]<<1|high[i]>>7, high[i]<<1|low[i]>>7
	}
}

// join undoes split. It overwrites planes.
func join(floats, planes []byte, width int) {
	count, done := len(floats)/width, 0
	switch width {
	case 1:
		copy(floats, planes)
		return
	case 2:
		done = join2(floats, planes)
	case 4:
		done = join4(floats, planes)
	}
	low, high := planes[(width-2)*count:][:count], planes[(width-1)*count:][:count]
	for i := done; i < count; i++ {
		low[i], high[i] = low[i]>>1|high[i]<<7, high[i]>>1|low[i]<<7
	}
	for k := range width {
		plane := planes[k*count:][:count]
		for i := done; i < count; i++ {
			floats[i*width+k] = plane[i]
		}
	}
}

// split2 splits whole groups of eight floats, and returns how many floats that
// was. So do split4 and, in reverse, join2 and join4.
func split2(planes, floats []byte) (done int) {
	count := len(floats) / 2
	for ; done+8 <= count; done += 8 {
		group := (*[16]byte)(floats[2*done:])
		a, b := le.Uint64(group[:]), le.Uint64(group[8:])
		low, high := rotateLeft(gather(a)|gather(b)<<32, gather(a>>8)|gather(b>>8)<<32)
		le.PutUint64(planes[done:], low)
		le.PutUint64(planes[count+done:], high)
	}
	return done
}

func join2(floats, planes []byte) (done int) {
	count := len(floats) / 2
	for ; done+8 <= count; done += 8 {
		low, high := rotateRight(le.Uint64(planes[done:]), le.Uint64(planes[count+done:]))
		group := (*[16]byte)(floats[2*done:])
		le.PutUint64(group[:], scatter(uint32(low))|scatter(uint32(high))<<8)
		le.PutUint64(group[8:], scatter(uint32(low>>32))|scatter(uint32(high>>32))<<8)
	}
	return done
}

// split4 pairs float i with float i+4 in a word, and then transposes the two
// 4×4 matrices of bytes side by side.
func split4(planes, floats []byte) (done int) {
	count, done := len(floats)/4, simd.SplitFloats(planes, floats)
	for ; done+8 <= count; done += 8 {
		group := (*[32]byte)(floats[4*done:])
		a, b := swapHalves(le.Uint64(group[:]), le.Uint64(group[16:]))
		c, d := swapHalves(le.Uint64(group[8:]), le.Uint64(group[24:]))
		a, c = swapPairs(a, c)
		b, d = swapPairs(b, d)
		a, b = swapBytes(a, b)
		c, d = rotateLeft(swapBytes(c, d))
		le.PutUint64(planes[done:], a)
		le.PutUint64(planes[count+done:], b)
		le.PutUint64(planes[2*count+done:], c)
		le.PutUint64(planes[3*count+done:], d)
	}
	return done
}

func join4(floats, planes []byte) (done int) {
	count := len(floats) / 4
	for ; done+8 <= count; done += 8 {
		a, b := swapBytes(le.Uint64(planes[done:]), le.Uint64(planes[count+done:]))
		c, d := swapBytes(rotateRight(le.Uint64(planes[2*count+done:]), le.Uint64(planes[3*count+done:])))
		a, c = swapPairs(a, c)
		b, d = swapPairs(b, d)
		a, b = swapHalves(a, b)
		c, d = swapHalves(c, d)
		group := (*[32]byte)(floats[4*done:])
		le.PutUint64(group[:], a)
		le.PutUint64(group[8:], c)
		le.PutUint64(group[16:], b)
		le.PutUint64(group[24:], d)
	}
	return done
}

// rotateLeft rotates eight 16-bit values, given as their low and high bytes.
func rotateLeft(low, high uint64) (uint64, uint64) {
	return low<<1&^lowBits | high>>7&lowBits, high<<1&^lowBits | low>>7&lowBits
}

func rotateRight(low, high uint64) (uint64, uint64) {
	return low&^lowBits>>1 | high&lowBits<<7, high&^lowBits>>1 | low&lowBits<<7
}

// gather packs the even bytes of x into its low half.
func gather(x uint64) uint64 {
	x &= evenBytes
	x = (x | x>>8) & evenPairs
	return uint64(uint32(x | x>>16))
}

// scatter undoes gather.
func scatter(half uint32) uint64 {
	x := uint64(half)
	x = (x | x<<16) & evenPairs
	return (x | x<<8) & evenBytes
}

// swapBytes trades the odd bytes of a for the even bytes of b. swapPairs and
// swapHalves do the same with units of two and four bytes.
func swapBytes(a, b uint64) (uint64, uint64) {
	diff := (a>>8 ^ b) & evenBytes
	return a ^ diff<<8, b ^ diff
}

func swapPairs(a, b uint64) (uint64, uint64) {
	diff := (a>>16 ^ b) & evenPairs
	return a ^ diff<<16, b ^ diff
}

func swapHalves(a, b uint64) (uint64, uint64) {
	diff := uint64(uint32(a>>32 ^ b))
	return a ^ diff<<32, b ^ diff
}
