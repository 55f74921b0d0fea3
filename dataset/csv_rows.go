package dataset

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn/internal/datafile/option"
)

var (
	errOpenQuote  = option.Quotes.Errorf(`a quoted cell does not end: the file is cut off, or its quotation marks are text and need Quotes set to "text"`)
	errAfterQuote = option.Quotes.Errorf(`text follows the end of a quoted cell: if quotation marks are text in this file, set Quotes to "text"`)
)

// A dialect is how a file separates and quotes its cells.
type dialect struct {
	delimiter, eol byte
	quotes         bool
	// spaced is set if spaces follow the delimiters.
	spaced bool
}

func (d dialect) isBlank(line []byte) bool {
	return len(bytes.TrimLeft(line, blanks+string(rune(d.delimiter)))) == 0
}

// width returns the number of cells that a line has if none is quoted.
func (d dialect) width(line []byte) int { return bytes.Count(line, []byte{d.delimiter}) + 1 }

// normalize appends the first row of text to row, without any spaces around quoted cells. If open is
// set, text starts within a quoted cell. errOpenQuote means that text ends within one.
//
// encoding/csv cannot be used to find where rows end. It has no limit on a row, and it allows 5" in a
// plain cell only with LazyQuotes, under which a broken quoted cell swallows the rows after it.
func (d dialect) normalize(row, text []byte, open bool) (_ []byte, err error) {
	padding := " \r"
	if d.eol == '\r' {
		padding = " "
	}
	for {
		if !open && d.spaced {
			text = bytes.TrimLeft(text, " ")
		}
		if !open && d.quotes && bytes.HasPrefix(text, []byte{'"'}) {
			row, text, open = append(row, '"'), text[1:], true
		}
		if open {
			end := closingQuote(text)
			if end < 0 {
				return append(row, text...), errOpenQuote
			}
			row, text = append(row, text[:end+1]...), bytes.TrimLeft(text[end+1:], padding)
		}
		end := slices.IndexFunc(text, func(b byte) bool { return b == d.delimiter || b == d.eol })
		switch {
		case open && len(text) > 0 && end != 0:
			return row, errAfterQuote
		case end < 0:
			return append(row, bytes.TrimRight(text, "\r")...), nil
		case text[end] == d.eol:
			return append(row, bytes.TrimRight(text[:end], "\r")...), nil
		}
		row, text, open = append(row, text[:end+1]...), text[end+1:], false
	}
}

// closingQuote returns the index of the first quotation mark that is not doubled, or -1.
func closingQuote(text []byte) int {
	for at := 0; ; at += 2 {
		i := bytes.IndexByte(text[at:], '"')
		at += i
		if i < 0 {
			return -1
		}
		if !bytes.HasPrefix(text[at+1:], []byte{'"'}) {
			return at
		}
	}
}

// join returns the row that starts with a line, and takes further lines from next for as
// long as a quoted cell is open. It reuses the memory of row.
func (d dialect) join(row, line []byte, limit int64, next func() ([]byte, error)) (_ []byte, err error) {
	row, err = d.normalize(row[:0], line, false)
	for errors.Is(err, errOpenQuote) {
		line, err = next()
		switch {
		case isEnd(err):
			return row, errOpenQuote
		case err == nil && int64(len(row)+len(line)) > limit:
			return row, errors.Join(tooLarge(limit), errOpenQuote)
		case err == nil:
			if len(row)+len(line) > cap(row) {
				row = slices.Grow(row, len(row)) // append would grow a large row in small steps.
			}
			row, err = d.normalize(row, line, true)
		}
	}
	return row, err
}

// In a file whose rows end in CR, an LF is part of a cell, but encoding/csv would end the row there.
// hiddenBreak stands in for line breaks while it parses. No valid text has these bytes.
const hiddenBreak = "\xff\x00"

var hideBreaks = strings.NewReplacer("\r\n", hiddenBreak, "\r", hiddenBreak, "\n", hiddenBreak)

// csvBuffers save csv.NewReader from allocating a buffer for each row.
var csvBuffers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// cells splits a row that has been normalized.
func (d dialect) cells(row []byte) ([]string, error) {
	if !d.quotes || bytes.IndexByte(row, '"') < 0 {
		return strings.Split(string(row), string(rune(d.delimiter))), nil
	}
	if d.eol == '\r' {
		row = []byte(hideBreaks.Replace(string(row)))
	}
	buffer, _ := csvBuffers.Get().(*bufio.Reader)
	defer csvBuffers.Put(buffer)
	buffer.Reset(bytes.NewReader(row))
	r := csv.NewReader(buffer)
	r.Comma, r.LazyQuotes = rune(d.delimiter), true
	cells, err := r.Read()
	for i := 0; d.eol == '\r' && i < len(cells); i++ {
		cells[i] = strings.ReplaceAll(cells[i], hiddenBreak, "\n")
	}
	return cells, err
}
