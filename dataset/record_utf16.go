package dataset

import (
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func (c *charset) isUTF16() bool { return c != nil && (c.Encoding == UTF16LE || c.Encoding == UTF16BE) }

// decoding returns any part of a UTF-16 file as UTF-8.
func (c *charset) decoding(r io.Reader) io.Reader {
	order, replacement := unicode.LittleEndian, "\xfd\xff"
	if c.Encoding == UTF16BE {
		order, replacement = unicode.BigEndian, "\xff\xfd"
	}
	return transform.NewReader(r, strictUTF16{unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder(), []byte(replacement)})
}

// fromUTF16 converts UTF-16 text to UTF-8, and returns any other text unchanged.
func (c *charset) fromUTF16(text []byte) []byte {
	if c.isUTF16() {
		text, _ = io.ReadAll(c.decoding(bytes.NewReader(text)))
	}
	return text
}

// utf16Size returns the number of bytes that text took before it was decoded.
func utf16Size(text []byte) (size int) {
	for _, b := range text {
		if b&0xf8 == 0xf0 { // the start of a rune that took a pair of units
			size += 4
		} else if utf8.RuneStart(b) {
			size += 2
		}
	}
	return size
}

// strictUTF16 turns an invalid unit into a byte that UTF-8 forbids, which fails only
// its own record. The decoder alone would pass it off as U+FFFD.
type strictUTF16 struct {
	transform.Transformer
	replacement []byte // a U+FFFD that the file itself has
}

func (t strictUTF16) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = t.Transformer.Transform(dst, src, atEOF)
	var d, s int
	for valid := range bytes.SplitSeq(dst[:nDst], []byte("\uFFFD")) {
		d, s = d+len(valid), s+utf16Size(valid)
		if d < nDst && !bytes.HasPrefix(src[s:], t.replacement) {
			dst[d] = 0xff
			return d + 1, min(s+2, len(src)), transform.ErrShortDst
		}
		d, s = d+len("\uFFFD"), s+2
	}
	return nDst, nSrc, err
}
