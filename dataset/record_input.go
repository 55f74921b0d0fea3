package dataset

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/cairn/cairn/internal/datafile/option"
)

// bufferSize is how much of a file is read at a time.
const bufferSize = 256 << 10

// An input is what a framer reads from.
type input struct {
	*bufio.Reader
	text  *charset
	limit int64
	// offset counts the bytes that have been read, as they were before decoding, and lines the lines. at
	// is where the current record begins.
	offset, lines int64
	at            location
	// resumed is set if the input begins at a record that is not the file's first.
	resumed bool
}

// input wraps r, which gives the file's content from an offset on.
func (f *recordFile) input(r io.Reader, offset int64) *input {
	size := int(min(16*f.Size, bufferSize))
	if f.text.isUTF16() { // Its decoder would read in small pieces.
		r = f.text.decoding(bufio.NewReaderSize(r, size))
	}
	return &input{Reader: bufio.NewReaderSize(r, size), text: f.text, limit: f.limit, offset: offset}
}

// stream returns the file's content from its first record on.
func (f *recordFile) stream(ctx context.Context) (*input, io.Closer, error) {
	content, err := f.Content(ctx, f.Compression)
	if err != nil {
		return nil, nil, err
	}
	in, err := f.inputAtFirstRecord(content)
	if err != nil {
		return nil, nil, errors.Join(err, content.Close())
	}
	return in, content, nil
}

func (f *recordFile) inputAtFirstRecord(content io.Reader) (*input, error) {
	if _, err := io.CopyN(io.Discard, content, f.start); err != nil {
		return nil, f.errorAt(location{}, err)
	}
	return f.input(content, f.start), nil
}

// count advances the offset past bytes that have been read.
func (in *input) count(read []byte) {
	if in.text.isUTF16() {
		in.offset += int64(utf16Size(read))
	} else {
		in.offset += int64(len(read))
	}
}

// begin marks the start of a record.
func (in *input) begin() { in.at = location{in.offset, in.lines + 1} }

func (in *input) tooLarge() error { return tooLarge(in.limit) }

func tooLarge(limit int64) error {
	return option.MaxRecord.Errorf("the record is larger than %d bytes: if it is meant to be, raise MaxRecord", limit)
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.Reader.Read(p)
	in.count(p[:n])
	return n, err
}

// skip passes bytes that Peek has shown.
func (in *input) skip(n int) {
	peeked, _ := in.Peek(n)
	in.count(peeked)
	_, _ = in.Discard(n)
}

// line returns the next line with its break, which is valid until the next read.
func (in *input) line() ([]byte, error) {
	var parts [][]byte // They are joined only once the line is known to fit the limit.
	for size := int64(0); ; {
		part, err := in.ReadSlice(in.text.eol)
		in.count(part)
		size += int64(len(part))
		switch {
		case size > in.limit:
			return nil, in.tooLarge()
		case errors.Is(err, bufio.ErrBufferFull):
			parts = append(parts, bytes.Clone(part))
			continue
		case err != nil && (size == 0 || !isEnd(err)):
			return nil, err
		case parts != nil:
			part = slices.Concat(append(parts, part)...)
		}
		in.lines++
		return part, nil
	}
}

// lineUnless returns the next line that is not filler, and begins a record with it.
func (in *input) lineUnless(filler func([]byte) bool) ([]byte, error) {
	for from := in.offset; ; {
		in.begin()
		line, err := in.line()
		if err != nil || !filler(line) {
			return line, err
		}
		if in.offset-from > in.limit {
			return nil, option.MaxRecord.Errorf("more than %d bytes of blank lines lead up to it: if they are meant to, raise MaxRecord", in.limit)
		}
	}
}

// isEnd reports whether err is io.EOF itself. A lost connection may wrap io.EOF, and is not the end.
func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // as io.Reader has it
