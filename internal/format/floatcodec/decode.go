package floatcodec

import (
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/zstd"

	"github.com/cairn/cairn/internal/format/wire"
)

// A decoder holds the scratch memory of one call to Decode.
type decoder struct {
	planes  []byte
	huffman huff0.Scratch
	zstd    *zstd.Decoder
}

var decoders = sync.Pool{New: func() any {
	z, err := zstd.NewReader(nil,
		zstd.WithDecoderMaxMemory(maxSegmentLen),
		zstd.WithDecoderMaxWindow(maxSegmentLen),
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderConcurrency(1))
	if err != nil {
		panic(err) // the options are constants
	}
	return &decoder{planes: make([]byte, maxSegmentLen), zstd: z}
}}

// Decode fills raw, whose length is the block's stated size and which must not
// overlap encoded. Input that is malformed or would decode to more or fewer
// bytes is an error, found quickly, without a panic or a large allocation. The
// error wraps [wire.ErrMalformed], and leaves the content of raw undefined.
func Decode(raw, encoded []byte) error {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)

	r := wire.NewReader(encoded)
	for done := 0; done < len(raw); {
		n, err := d.readSegment(raw[done:], r)
		if err != nil {
			return fmt.Errorf("%w: at byte %d of a compressed block of %d: %w", wire.ErrMalformed, done, len(raw), err)
		}
		done += n
	}
	if err := r.Finish(); err != nil {
		return fmt.Errorf("%w: a compressed block goes on past its stated %d bytes", err, len(raw))
	}
	return nil
}

// readSegment decodes a segment into the start of room, and returns its length.
func (d *decoder) readSegment(room []byte, r *wire.Reader) (int, error) {
	width, count := r.Int(), r.Int() // count is 0 if the input has ended
	other := width == 0 && count <= maxSegmentLen
	floats := isFloatWidth(width) && count <= maxFloats
	if count < 1 || !other && !floats {
		return 0, fmt.Errorf("a segment is missing or invalid (width %d, count %d)", width, count)
	}
	size := int(count * max(width, 1))
	if size > len(room) {
		return 0, fmt.Errorf("a segment holds %d bytes, but only %d remain", size, len(room))
	}
	if other {
		return size, d.readPlane(room[:size], r)
	}
	planes := d.planes[:size]
	for plane := range slices.Chunk(planes, int(count)) {
		if err := d.readPlane(plane, r); err != nil {
			return 0, err
		}
	}
	join(room[:size], planes, int(width))
	return size, nil
}

// readPlane fills plane, which is not empty.
func (d *decoder) readPlane(plane []byte, r *wire.Reader) error {
	how, payload := r.Int(), r.Bytes()
	// Both libraries take the capacity as the limit of their output.
	out := plane[:0:len(plane)]
	var err error
	switch {
	case how == int64(methodStored):
		out = payload
	case how == int64(methodConstant) && len(payload) == 1:
		fill(plane, payload[0])
		return nil
	case how == int64(methodHuffman) && len(plane) >= minHuffmanLen && len(plane) <= maxFloats:
		if _, payload, err = huff0.ReadTable(payload, &d.huffman); err == nil {
			out, err = d.huffman.Decoder().Decompress4X(out, payload)
		}
	case how == int64(methodZstd):
		out, err = d.zstd.DecodeAll(payload, out)
	default:
		return fmt.Errorf("method %d cannot make %d bytes of %d", how, len(plane), len(payload))
	}
	if err != nil {
		return err
	}
	if len(out) != len(plane) {
		return fmt.Errorf("a plane holds %d bytes, not %d", len(out), len(plane))
	}
	copy(plane, out) // free where it was decoded in place
	return nil
}

func fill(plane []byte, b byte) {
	plane[0] = b
	for n := 1; n < len(plane); n *= 2 {
		copy(plane[n:], plane[:n])
	}
}
