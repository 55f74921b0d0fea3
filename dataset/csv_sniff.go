package dataset

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
)

// The guesses in this file determine the samples of stored runs. A later version may read a file that
// this version refuses, but must never read a file differently.

const (
	// delimiters are the candidates if CSVOptions.Delimiter is not set.
	delimiters = "\t,;|"
	// A head with fewer rows than enoughRows grows to maxTableHead bytes.
	enoughRows   = 8
	maxTableHead = 4 << 20
	maxTitleRows = 20
)

// A row is a row in the head of a file.
type row struct {
	cells []string // nil if it cannot be read
	err   error
	// line and end are the numbers of its first and last lines.
	line, end int64
	quoted    bool
}

// sniff sets the dialect, the header and the lines to skip.
func (t *table) sniff(ctx context.Context, head []byte, size int, opts CSVOptions) error {
	f, whole := t.file, len(head) < size
	head, err := f.detectCharset(head, opts.Encoding)
	if err != nil {
		return err
	}
	if breaksWithCR(head) { // however many LFs its quoted cells hold
		f.text.eol = '\r'
	}
	t.dialect, t.skip = dialect{delimiter: byte(opts.Delimiter), eol: f.text.eol, quotes: opts.Quotes != QuotesAreText}, int64(max(opts.HeaderLine-1, 0))
	if !whole {
		head = head[:bytes.LastIndexByte(head, t.eol)+1]
	}
	if !whole && size < maxTableHead && !t.hasEnoughRows(head) {
		if head, err = f.Head(ctx, f.Compression, maxTableHead); err != nil {
			return err
		}
		return t.sniff(ctx, head, maxTableHead, opts)
	}
	if hint := excelHint.FindSubmatch(head); hint != nil {
		t.delimiter, t.skip = cmp.Or(t.delimiter, hint[1][0]), max(t.skip, 1)
	}
	if t.delimiter == 0 {
		t.delimiter, err = t.chooseDelimiter(head, t.skip, datafile.Extension(f.Name))
	}
	rows := t.rows(head, t.skip)
	switch {
	case err != nil, opts.Header != nil, len(rows) == 0 && whole && opts.HeaderLine <= 1:
		t.header = opts.Header
		return err
	case len(rows) == 0:
		return fmt.Errorf("there is no header after line %d near its start", t.skip)
	}
	h := 0
	if opts.HeaderLine == 0 {
		if h, err = t.findHeader(rows, opts.Columns); err != nil {
			return err
		}
	}
	if h > 0 {
		t.title = strings.Join(rows[0].cells[:filled(rows[0].cells)], string(rune(t.delimiter)))
	}
	return t.setHeader(rows[h])
}

// hasEnoughRows reports whether a head has enoughRows rows under every candidate delimiter.
func (d dialect) hasEnoughRows(head []byte) bool {
	return !slices.ContainsFunc([]byte(delimiters), func(delimiter byte) bool {
		d.delimiter = delimiter
		return len(d.rows(head, 0)) < enoughRows
	})
}

// Excel reads the delimiter from such a first line.
var excelHint = regexp.MustCompile(`^sep=([^\r\n])(\r|\n|$)`)

func (t *table) setHeader(header row) error {
	t.skip, t.spaced, t.quotedHeader = header.end, isSpaced(header.cells), header.quoted
	err := header.err
	for _, cell := range header.cells {
		name, invalid := t.file.text.toUTF8([]byte(strings.TrimSpace(cell)))
		err = cmp.Or(err, invalid)
		if t.spaced && t.quotes {
			name = bytes.Trim(name, `"`)
		}
		t.header = append(t.header, string(name))
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", header.line, err)
	}
	return nil
}

func isSpaced(cells []string) bool {
	return len(cells) > 1 && !slices.ContainsFunc(cells[1:], func(cell string) bool { return !strings.HasPrefix(cell, " ") })
}

// rows returns the rows of a head that are not blank, after skip lines.
func (d dialect) rows(head []byte, skip int64) (rows []row) {
	in := &input{Reader: bufio.NewReader(bytes.NewReader(head)), text: &charset{eol: d.eol}, limit: math.MaxInt64}
	for {
		line, err := in.lineUnless(func(line []byte) bool { return in.lines <= skip || d.isBlank(line) })
		if err != nil {
			return rows
		}
		r := row{line: in.lines, quoted: d.quotes && bytes.IndexByte(line, '"') >= 0}
		if line, r.err = d.join(nil, line, in.limit, in.line); r.err == nil {
			r.cells, r.err = d.cells(line)
		} else if errors.Is(r.err, errOpenQuote) && len(rows) > 0 {
			return rows // The head may end within the quoted cell.
		}
		r.end = in.lines
		rows = append(rows, r)
	}
}

// usualWidth returns the most common number of cells, and how many rows have it. The larger width wins a
// tie.
func usualWidth(rows []row) (width, count int) {
	counts := make(map[int]int)
	for _, r := range rows {
		if n := len(r.cells); n > 0 {
			counts[n]++
			if counts[n] > count || counts[n] == count && n > width {
				width, count = n, counts[n]
			}
		}
	}
	return width, count
}

// chooseDelimiter returns the delimiter that cuts rows into the same number of cells, at least two, with
// the fewest exceptions. Counting the rows that fit instead would favour a wrong delimiter, which makes
// a row of each line in a quoted cell.
func (d dialect) chooseDelimiter(head []byte, skip int64, extension string) (best byte, err error) {
	best, fewest := byte(','), math.MaxInt
	if extension == ".tsv" {
		best = '\t'
	}
	for _, d.delimiter = range []byte(delimiters) {
		rows := d.rows(head, skip)
		switch width, count := usualWidth(rows); {
		case width < 2:
		case d.delimiter == '\t' && extension == ".tsv":
			return '\t', nil
		case len(rows)-count < fewest:
			best, fewest, err = d.delimiter, len(rows)-count, nil
		case len(rows)-count == fewest:
			err = option.Delimiter.Errorf("both %q and %q could separate its cells: set Delimiter", best, d.delimiter)
		}
	}
	return best, err
}
