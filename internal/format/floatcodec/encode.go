package floatcodec

import (
	"bytes"
	"slices"
	"sync"

	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/zstd"

	"github.com/cairn/cairn/internal/format/wire"
)

// An encoder holds the scratch memory of one call to Encode.
type encoder struct {
	runs    []Run
	planes  []byte
	frame   []byte
	huffman huff0.Scratch
	zstd    *zstd.Encoder
}

var encoders = sync.Pool{New: func() any {
	z, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithAllLitEntropyCompression(true), // small integers are skewed, but seldom repeat
		zstd.WithWindowSize(maxSegmentLen),
		zstd.WithEncoderCRC(false),
		zstd.WithEncoderConcurrency(1))
	if err != nil {
		panic(err) // the options are constants
	}
	return &encoder{
		planes:  make([]byte, maxSegmentLen),
		huffman: huff0.Scratch{Reuse: huff0.ReusePolicyNone},
		zstd:    z,
	}
}}

// Encode appends the encoding of raw to dst, which must not overlap it. runs
// cover raw in order; whatever they leave uncovered, and any odd bytes at a
// run's end, count as Width 0. They are only hints: wrong ones cost space,
// never data.
func Encode(dst, raw []byte, runs []Run) []byte {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)

	start, limit := len(dst), MaxEncodedLen(len(raw))
	dst = slices.Grow(dst, limit)
	e.runs = plan(e.runs, runs, len(raw))
	rest := raw
	for _, run := range e.runs {
		if run.Width == 0 {
			dst = e.appendOther(dst, rest[:run.Len])
		} else {
			dst = e.appendFloats(dst, rest[:run.Len], run.Width)
		}
		rest = rest[run.Len:]
	}
	if len(dst)-start > limit { // the framing of many segments outweighed the gain
		return appendStored(dst[:start], raw)
	}
	return dst
}

func appendStored(dst, data []byte) []byte {
	for segment := range slices.Chunk(data, maxSegmentLen) {
		dst = appendHeader(dst, 0, len(segment))
		dst = appendPlane(dst, methodStored, segment)
	}
	return dst
}

func (e *encoder) appendOther(dst, data []byte) []byte {
	for segment := range slices.Chunk(data, maxSegmentLen) {
		dst = appendHeader(dst, 0, len(segment))
		how, payload := e.codeOther(segment)
		dst = appendPlane(dst, how, payload)
	}
	return dst
}

func (e *encoder) appendFloats(dst, floats []byte, width int) []byte {
	for segment := range slices.Chunk(floats, maxFloats*width) {
		count, planes := len(segment)/width, e.planes[:len(segment)]
		dst = appendHeader(dst, width, count)
		split(planes, segment, width)
		for plane := range slices.Chunk(planes, count) {
			how, payload := e.codePlane(plane)
			dst = appendPlane(dst, how, payload)
		}
	}
	return dst
}

func appendHeader(dst []byte, width, count int) []byte {
	return wire.AppendInt(wire.AppendInt(dst, width), count)
}

func appendPlane(dst []byte, how method, payload []byte) []byte {
	return wire.AppendBytes(wire.AppendInt(dst, how), payload)
}

// minZstdLen is the length below which a frame seldom pays for its own header.
const minZstdLen = 64

// codeOther codes bytes that are not floats. The payload lasts until e's next use.
func (e *encoder) codeOther(data []byte) (method, []byte) {
	switch {
	case isConstant(data):
		return methodConstant, data[:1]
	case len(data) < minZstdLen:
		return methodStored, data
	}
	return e.tryZstd(data, methodStored, data)
}

// codePlane codes a plane of floats. The payload lasts until e's next use.
func (e *encoder) codePlane(plane []byte) (method, []byte) {
	switch {
	case isConstant(plane):
		return methodConstant, plane[:1]
	case len(plane) < minHuffmanLen || looksUniform(plane):
		return methodStored, plane
	}
	coded, _, err := huff0.Compress4X(plane, &e.huffman)
	switch {
	case err != nil: // it would not shrink, or has a table that huff0 cannot describe
		return methodStored, plane
	case len(coded) < len(plane)/6:
		// A Huffman code spends at least a bit on each byte. This near that
		// floor the tensor is sparse, and zstd can skip its stretches of zeros.
		return e.tryZstd(plane, methodHuffman, coded)
	}
	return methodHuffman, coded
}

// tryZstd returns the shorter of a zstd frame of data and the coding given.
func (e *encoder) tryZstd(data []byte, how method, payload []byte) (method, []byte) {
	e.frame = e.zstd.EncodeAll(data, e.frame[:0])
	if len(e.frame) < len(payload) {
		return methodZstd, e.frame
	}
	return how, payload
}

func isConstant(data []byte) bool { return bytes.Equal(data[1:], data[:len(data)-1]) }

// looksUniform reports whether two bytes of a sample are equal hardly more
// often than in noise. That spares most mantissa planes a full histogram.
func looksUniform(plane []byte) bool {
	const sampleLen = 1024
	var seen [256]int
	n, equal := 0, 0
	// An odd stride does not keep to one column of a power-of-two matrix.
	for i, stride := 0, len(plane)/sampleLen|1; i < len(plane); i += stride {
		equal += seen[plane[i]]
		seen[plane[i]]++
		n++
	}
	pairs := n * (n - 1) / 2
	return 256*equal < pairs+pairs/4
}
