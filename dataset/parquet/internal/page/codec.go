package page

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/golang/snappy"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A codec decompresses src into dst, and never past its end. It returns the size.
type codec func(dst, src []byte) (int, error)

var codecs = map[format.CompressionCodec]codec{
	format.Snappy: decodeSnappy,
	format.Gzip:   decodeGzip,
	format.Brotli: func(dst, src []byte) (int, error) { return readAll(dst, brotli.NewReader(bytes.NewReader(src))) },
	format.Zstd:   decodeZstd,
	format.Lz4:    decodeHadoopLZ4,
	format.Lz4Raw: func(dst, src []byte) (int, error) { return lz4.UncompressBlock(src, dst) },
}

var errLonger = errors.New("there is more of it")

// decompress returns exactly size bytes, which may be src itself.
func decompress(kind format.CompressionCodec, src []byte, size int) ([]byte, error) {
	dst, n := src, len(src)
	if kind != format.Uncompressed && n > 0 {
		decode, ok := codecs[kind]
		if !ok {
			return nil, fmt.Errorf("the compression %v cannot be read: write the file with another", kind)
		}
		dst = make([]byte, size)
		var err error
		if n, err = decode(dst, src); err != nil {
			return nil, columnar.Damaged("decompressing %d bytes of %v: %v", size, kind, err)
		}
	}
	if n != size {
		return nil, columnar.Damaged("it holds %d bytes, not %d", n, size)
	}
	return dst, nil
}

// decodeSnappy does without klauspost's decoder, whose fast form also takes S2's codes, and so some damage.
func decodeSnappy(dst, src []byte) (int, error) {
	n, err := snappy.DecodedLen(src)
	if err == nil && n == len(dst) {
		_, err = snappy.Decode(dst, src)
	}
	return n, err
}

func decodeGzip(dst, src []byte) (int, error) {
	r, err := gzip.NewReader(bytes.NewReader(src))
	if err != nil {
		return 0, err
	}
	return readAll(dst, r)
}

// readAll reads on to the end of r, where a checksum is verified.
func readAll(dst []byte, r io.Reader) (int, error) {
	n, err := io.ReadFull(r, dst)
	if err != nil {
		return n, err
	}
	more, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	if more > 0 {
		return n, errLonger
	}
	return n, err
}

// zstdDecoder has no goroutines, as it is given no stream.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

func decodeZstd(dst, src []byte) (int, error) {
	d, err := zstdDecoder()
	if err != nil {
		return 0, err
	}
	out, err := d.DecodeAll(src, dst[:0])
	copy(dst, out) // in case it has moved
	return len(out), err
}

// decodeHadoopLZ4 reads blocks that each follow their two sizes. Some writers put
// one bare block under the same name.
func decodeHadoopLZ4(dst, src []byte) (int, error) {
	done, rest := 0, src
	for len(rest) >= 8 {
		size, packed := int(binary.BigEndian.Uint32(rest)), int(binary.BigEndian.Uint32(rest[4:]))
		if size > len(dst)-done || packed > len(rest)-8 {
			break
		}
		if n, err := lz4.UncompressBlock(rest[8:][:packed], dst[done:][:size]); err != nil || n != size {
			break
		}
		done, rest = done+size, rest[8+packed:]
	}
	if len(rest) == 0 {
		return done, nil
	}
	return lz4.UncompressBlock(src, dst)
}
