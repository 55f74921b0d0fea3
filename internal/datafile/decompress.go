package datafile

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/cairn/cairn/internal/datafile/option"
)

// A Compression is how a whole file is compressed, or empty if it is not.
type Compression string

// The compressions that can be read.
const (
	Gzip Compression = "gzip"
	Zstd Compression = "zstd"
	Zlib Compression = "zlib" // see [MayBeZlib]
)

var compressedExtensions = []string{".gz", ".gzip", ".zst", ".zstd", ".zlib", ".zz", ".bz2", ".xz", ".lz4"}

// TrimCompression returns the name that a file would have if it were not compressed.
func TrimCompression(name string) string {
	switch own := path.Ext(name); {
	case strings.EqualFold(own, ".tgz"):
		return strings.TrimSuffix(name, own) + ".tar"
	case slices.Contains(compressedExtensions, strings.ToLower(own)):
		return strings.TrimSuffix(name, own)
	}
	return name
}

// CompressionOf recognises a compression by the first 16 bytes of a file. It also names some that cannot
// be read, for error messages.
func CompressionOf(head []byte) Compression {
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b\x08"):
		return Gzip
	case starts("\x28\xb5\x2f\xfd"), len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18": // or a frame to skip
		return Zstd
	case starts("BZh") && len(head) >= 10 && string(head[4:10]) == "1AY&SY":
		return "bzip2"
	case starts("\xfd7zXZ\x00"):
		return "xz"
	case starts("\x04\x22\x4d\x18"):
		return "lz4"
	case starts("PK\x03\x04"):
		return "zip"
	}
	return ""
}

// MayBeZlib checks the two bytes of a zlib header. Text can start with those too, so
// it is only for formats that can rule out a plain file.
func MayBeZlib(head []byte) bool {
	return len(head) >= 2 && head[0]&0x8f == 8 && binary.BigEndian.Uint16(head)%31 == 0
}

// DetectCompression applies [CompressionOf] to the file's first bytes, and returns them too.
func (f *File) DetectCompression(ctx context.Context) (c Compression, head []byte, err error) {
	if f.Size < 4 && TrimCompression(f.Name) != f.Name {
		return "", nil, fmt.Errorf("%s is cut off: it has %d bytes", f.Name, f.Size)
	}
	head, err = f.Peek(ctx, 0, 16)
	return CompressionOf(head), head, err
}

// Head returns the first n bytes of the file's content, or all if it has fewer.
func (f *File) Head(ctx context.Context, c Compression, n int) ([]byte, error) {
	if c == "" {
		return f.Peek(ctx, 0, n)
	}
	r, err := f.decompress(io.NewSectionReader(contextReader{ctx, f, f.peek}, 0, f.Size), c)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, int64(n)))
}

// Content returns what the file holds, decompressed. Its errors are a *ReadError.
func (f *File) Content(ctx context.Context, c Compression) (io.ReadCloser, error) {
	if c == "" {
		return io.NopCloser(f.Reader(ctx, 0)), nil
	}
	d, err := f.decompress(f.Reader(ctx, 0), c)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// CheckExpansion refuses a decompression bomb at once, where a reader of tiny samples would take minutes
// to notice it. Of an ordinary file it decompresses only 1 MiB.
func (f *File) CheckExpansion(ctx context.Context, c Compression) error {
	if c == "" {
		return nil
	}
	d, err := f.decompress(io.NewSectionReader(f.ReaderAt(ctx), 0, f.Size), c)
	if err != nil {
		return err
	}
	defer d.Close()
	for {
		if _, err := io.CopyN(io.Discard, d, 1<<20); d.isBomb() {
			return err
		} else if err != nil || !d.exceedsMaxRatio() {
			return nil // The reader will report any other fault.
		}
	}
}

// maxRatio is far above what real data is compressed by.
const maxRatio = 500

func (f *File) decompress(from *io.SectionReader, c Compression) (d *decompressor, err error) {
	d = &decompressor{file: f, kind: c, from: from, buffer: bufio.NewReaderSize(from, int(min(f.Size, 64<<10)))}
	switch c {
	case Gzip:
		d.gzip = &gunzip{from: d.buffer, consumed: d.consumed}
		d.ReadCloser = d.gzip
	case Zlib:
		d.ReadCloser, err = zlib.NewReader(d.buffer)
	case Zstd:
		var z *zstd.Decoder
		window := uint64(min(max(f.group.MaxRecord, 8<<20), 1<<40))
		if z, err = zstd.NewReader(d.buffer, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window), zstd.WithDecoderMaxMemory(window)); err == nil {
			d.ReadCloser = z.IOReadCloser()
		}
	default:
		return nil, fmt.Errorf("%s is %s data: only gzip and zstd can be read, so unpack it first", f.Name, c)
	}
	if err != nil {
		return nil, d.explain(err)
	}
	return d, nil
}

type decompressor struct {
	io.ReadCloser
	gzip     *gunzip // the same, or nil
	file     *File
	kind     Compression
	from     *io.SectionReader
	buffer   *bufio.Reader // of from
	produced int64
	err      error
}

// consumed returns how much of the file has been decompressed.
func (d *decompressor) consumed() int64 {
	offset, _ := d.from.Seek(0, io.SeekCurrent)
	return offset - int64(d.buffer.Buffered())
}

func (d *decompressor) exceedsMaxRatio() bool { return d.produced > maxRatio*d.consumed() }

// isBomb allows enough output for a file's head, and for an oversized record to get its own error.
func (d *decompressor) isBomb() bool {
	return d.produced > max(2*d.file.group.MaxRecord, 8<<20) && d.exceedsMaxRatio()
}

// Read repeats a fault, so that none is lost with a reader that gives up.
func (d *decompressor) Read(p []byte) (n int, _ error) {
	if d.err == nil {
		n, d.err = d.read(p)
	}
	return n, d.err
}

func (d *decompressor) read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	d.produced += int64(n)
	if d.isBomb() {
		return 0, &ReadError{option.MaxRecord.Errorf("%s expands to %d bytes by offset %d, as a decompression bomb does: if it is not a bomb, raise MaxRecord above its full size",
			d.file.Name, d.produced, d.consumed())}
	}
	if d.kind == Zlib && err == io.EOF && d.consumed() < d.file.Size { //nolint:errorlint // as io.Reader has it
		// Unlike gzip and zstd, zlib would stop after the first of several concatenated streams.
		err = d.ReadCloser.(zlib.Resetter).Reset(d.buffer, nil)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Reader has it
		err = d.explain(err)
	}
	return n, err
}

func (d *decompressor) explain(err error) error {
	if _, ok := errors.AsType[*ReadError](err); ok {
		return err
	}
	switch name := d.file.Name; {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%s is cut off: its %s data ends early, at offset %d", name, d.kind, d.file.Size)
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		err = option.MaxRecord.Errorf("%s needs more memory to decompress than MaxRecord (%d bytes) allows: raise MaxRecord to its window's size", name, d.file.group.MaxRecord)
	default:
		err = fmt.Errorf("%s is damaged: after %d bytes of content: %w", name, d.produced, err)
	}
	return &ReadError{err}
}
