package dataset

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"slices"
	"strings"
	"sync"
)

var (
	errOpenQuote  = errors.New(`a quoted cell does not end: the file is cut off, or its quotation marks are text and need Quotes set to "text"`)
	errAfterQuote = errors.New(`text follows the end of a quoted cell: if quotation marks are text in this file, set Quotes to "text"`)
)

// A dialect is how a file separates and quotes its cells. A quotation mark counts
// only at the start of one.
type dialect struct {
	delimiter, eol byte
	quotes         bool
	// spaced is set if spaces follow the delimiters.
	spaced bool
}

func (d dialect) isBlank(line []byte) bool {
	return !slices.ContainsFunc(line, func(b byte) bool { return b != d.delimiter && strings.IndexByte(blanks, b) < 0 })
}

func (d dialect) mayQuote(line []byte) bool { return d.quotes && bytes.IndexByte(line, '"') >= 0 }

// width returns the number of cells that a line has if none is quoted.
func (d dialect) width(line []byte) int { return bytes.Count(line, []byte{d.delimiter}) + 1 }

// join returns the row that starts with a line, and takes further lines from next
// for as long as a quoted cell is open.
func (d dialect) join(line []byte, limit int64, next func() ([]byte, error)) ([]byte, error) {
	if !d.mayQuote(line) {
		return line, nil
	}
	_, _, err := d.cells(line)
	if !errors.Is(err, errOpenQuote) {
		return line, err
	}
	row := bytes.NewBuffer(bytes.Clone(line))
	for errors.Is(err, errOpenQuote) {
		line, readErr := next()
		switch {
		case isEnd(readErr):
			return row.Bytes(), errOpenQuote
		case readErr != nil:
			return nil, readErr
		case int64(row.Len()+len(line)) > limit:
			return nil, errors.Join(tooLarge(limit), errOpenQuote)
		case d.mayQuote(line):
			_, _, err = d.cells(append([]byte{'"'}, line...))
		}
		row.Write(line)
	}
	return row.Bytes(), err
}

// cells returns those of the row at the start of data, and what follows it.
func (d dialect) cells(data []byte) (cells []string, rest string, err error) {
	if line, rest, _ := bytes.Cut(data, []byte{d.eol}); !d.mayQuote(line) {
		cells = strings.Split(string(bytes.TrimRight(line, "\r")), string(rune(d.delimiter)))
		for i, cell := range cells {
			cells[i] = d.unspace(cell)
		}
		return cells, string(rest), nil
	}

	// Lazy quoting allows 5" in a plain cell, but also lets a quoted cell run on past its
	// end. So each cell is held against the text, which is parsed anew from any that has
	// spaces around its quotation marks.
	text := d.swapBreaks(string(bytes.TrimRight(bytes.TrimSuffix(data, []byte{d.eol}), "\r"))) + "\n"
	for record := d.parse(text); len(record) > 0; {
		raw, quoted := record[0], strings.HasPrefix(d.unspace(text), `"`)
		if quoted {
			raw = `"` + strings.ReplaceAll(raw, `"`, `""`) + `"`
		}
		if !strings.HasPrefix(text, raw) {
			if text, err = d.unpad(text, raw); err != nil {
				return nil, "", err
			}
			record = d.parse(text)
			continue
		}
		switch cell := d.swapBreaks(record[0]); {
		case quoted:
			cells = append(cells, strings.ReplaceAll(strings.ReplaceAll(cell, "\r\n", "\n"), string(rune(d.eol)), "\n"))
		case len(record) == 1:
			cells = append(cells, d.unspace(strings.TrimRight(cell, "\r")))
		default:
			cells = append(cells, d.unspace(cell))
		}
		record, text = record[1:], text[len(raw)+1:]
	}
	return cells, text, nil
}

func (d dialect) unspace(text string) string {
	if d.spaced {
		return strings.TrimLeft(text, " ")
	}
	return text
}

// unpad removes the spaces before or after the quoted cell that starts text. misread
// is that cell as it was parsed and quoted again, so it departs from text at its end.
func (d dialect) unpad(text, misread string) (string, error) {
	if text[0] == ' ' {
		return d.unspace(text), nil
	}
	end := 0
	for end < len(text) && text[end] == misread[end] {
		end++
	}
	switch rest := strings.TrimLeft(text[end:], " \r"); {
	case rest == "":
		return "", errOpenQuote
	case rest[0] == d.delimiter || rest[0] == '\n':
		return text[:end] + rest, nil
	}
	return "", errAfterQuote
}

var breakSwapper = strings.NewReplacer("\r", "\n", "\n", "\r")

// swapBreaks is for lines that end in CR, which encoding/csv does not know.
func (d dialect) swapBreaks(text string) string {
	if d.eol == '\r' {
		return breakSwapper.Replace(text)
	}
	return text
}

// csvBuffers spare each row the buffer of its reader.
var csvBuffers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// parse returns the first record of text, with every CR that it has.
func (d dialect) parse(text string) []string {
	buffer, _ := csvBuffers.Get().(*bufio.Reader)
	defer csvBuffers.Put(buffer)
	buffer.Reset(strings.NewReader(strings.ReplaceAll(text, "\r\n", "\r\r\n")))
	r := csv.NewReader(buffer)
	r.Comma, r.LazyQuotes = rune(d.delimiter), true
	record, _ := r.Read() // Lazy quoting finds no fault.
	return record
}
