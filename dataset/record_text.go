package dataset

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"

	"github.com/cairn/cairn/internal/datafile/option"
)

// An Encoding is the character set of text files. A byte-order mark in a file overrides it. The default
// is UTF-8.
type Encoding string

// The encodings.
const (
	UTF8        Encoding = "utf-8"
	UTF16LE     Encoding = "utf-16le"
	UTF16BE     Encoding = "utf-16be"
	Windows1252 Encoding = "windows-1252" // and so Latin-1, but for its control characters
)

const byteOrderMark = "\uFEFF"

var byteOrderMarks = map[Encoding]string{UTF8: byteOrderMark, UTF16LE: "\xff\xfe", UTF16BE: "\xfe\xff"}

// describe returns an encoding's part of the fingerprint. The default and UTF-8 have none, since they
// give the same text or an error.
func (e Encoding) describe() string {
	if e == "" || e == UTF8 {
		return ""
	}
	return ", encoding=" + string(e)
}

// A charset is a text file's encoding and line ending. A binary file has a nil charset.
type charset struct {
	Encoding
	eol byte
}

// detectCharset marks a file as text. It returns the head without a byte-order mark, and converted to
// UTF-8 if it was UTF-16.
func (f *recordFile) detectCharset(head []byte, asked Encoding) ([]byte, error) {
	c := &charset{Encoding(strings.ToLower(string(asked))), '\n'}
	for e, mark := range byteOrderMarks {
		if bytes.HasPrefix(head, []byte(mark)) {
			c.Encoding, f.start = e, int64(len(mark))
		}
	}
	zeros := func(text []byte) int { return bytes.Count(text, []byte{0}) }
	switch {
	case bytes.HasPrefix(head, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(head, []byte("\x00\x00\xfe\xff")):
		return nil, errors.New("it is UTF-32: save it as UTF-8")
	case c.Encoding == "" && (zeros(head[:min(len(head), 1024)]) > 4 || zeros(head) > len(head)/4):
		return nil, option.Encoding.Errorf("it has zero bytes from offset %d on, so it is not text, or it is UTF-16 without a byte-order mark: set Encoding to %s, %s or %s",
			bytes.IndexByte(head, 0), UTF16LE, UTF16BE, UTF8)
	case c.Encoding != "" && c.Encoding != Windows1252 && byteOrderMarks[c.Encoding] == "":
		return nil, option.Encoding.Errorf("the Encoding %q is none of %s, %s, %s and %s", asked, UTF8, UTF16LE, UTF16BE, Windows1252)
	}

	head = c.fromUTF16(head[f.start:])
	if breaksWithCR(head) && bytes.Count(head, []byte("\r")) > 2*bytes.Count(head, []byte("\n")) {
		c.eol = '\r'
	}
	f.text = c
	return head, nil
}

// breaksWithCR reports whether the first line break is a lone CR, as on old Macs. A CR at the very end
// of the head does not count: it may be half of a CRLF.
func breaksWithCR(head []byte) bool {
	after := bytes.TrimLeft(head[max(bytes.IndexAny(head, "\r\n"), 0):], "\r")
	return len(after) > 0 && len(after) < len(head) && after[0] != '\n'
}

// toUTF8 checks or converts the text of a record, which is no longer in UTF-16.
func (c *charset) toUTF8(text []byte) ([]byte, error) {
	switch {
	case c.Encoding == Windows1252:
		return charmap.Windows1252.NewDecoder().Bytes(text)
	case utf8.Valid(text):
		return text, nil
	case c.isUTF16():
		return nil, errors.New("it is not valid UTF-16")
	}
	_, valid, _ := encoding.UTF8Validator.Transform(make([]byte, len(text)), text, true)
	return nil, option.Encoding.Errorf("its byte %d, %#02x, is not valid UTF-8: if the file is Latin-1 or from Windows, set Encoding to %s", valid+1, text[valid], Windows1252)
}

// firstLine returns the text of a record that is one line.
func (c *charset) firstLine(span []byte) ([]byte, error) {
	line, rest, _ := bytes.Cut(span, []byte{c.eol})
	if !isBlank(rest) {
		return nil, errStaleIndex
	}
	line, err := c.toUTF8(bytes.TrimRight(line, "\r"))
	// Concatenated files have byte-order marks in the middle.
	return bytes.TrimPrefix(line, []byte(byteOrderMark)), err
}

// blanks are the bytes that a blank line may hold. DOS ends files with 0x1a.
const blanks = " \t\r\n\x1a"

func isBlank(line []byte) bool { return len(bytes.TrimLeft(line, blanks)) == 0 }

// frameLines makes each line a record, except the lines that filler reports.
func (f *recordFile) frameLines(rule string, filler func([]byte) bool) {
	f.rule, f.lineBased, f.splittable = rule, true, !f.text.isUTF16()
	f.frame = func(in *input) framer {
		return func() ([]byte, error) { return in.lineUnless(filler) }
	}
}
