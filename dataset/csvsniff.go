package dataset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile"
)

// What is decided here and in csvheader.go decides the samples. A later version may
// read a file that this one refuses, but never read one in another way.

const (
	// delimiters are those that are found without being named.
	delimiters = "\t,;|"
	// A head with fewer rows than enoughRows grows, up to maxTableHead bytes.
	enoughRows   = 8
	maxTableHead = 4 << 20
)

// A row is one from the head of a file.
type row struct {
	cells []string // nil if it cannot be read
	err   error
	// line is its first, and end its last.
	line, end int64
	quoted    bool
}

// textHead sets how the file's text is written. It returns whole lines from its
// start, more than head has if its rows are long, and whether those are all.
func (t *table) textHead(ctx context.Context, head []byte, opts CSVOptions) (text []byte, whole bool, err error) {
	f := t.file
	for size := headSize; ; size *= 8 {
		if text, err = f.asText(head, opts.Encoding); err != nil {
			return nil, false, err
		}
		if breaksWithCR(text) { // however many LFs its quoted cells hold
			f.text.eol = '\r'
		}
		t.dialect = dialect{delimiter: byte(opts.Delimiter), eol: f.text.eol, quotes: opts.Quotes != QuotesAreText}
		if len(head) < size {
			return text, true, nil
		}
		if text = text[:bytes.LastIndexByte(text, t.eol)+1]; size >= maxTableHead || t.hasEnoughRows(text) {
			return text, false, nil
		}
		if head, err = f.Head(ctx, f.Packing, 8*size); err != nil {
			return nil, false, err
		}
	}
}

// hasEnoughRows reports whether a head has them whichever the delimiter is.
func (d dialect) hasEnoughRows(head []byte) bool {
	for _, d.delimiter = range []byte(delimiters) {
		if len(d.rows(head, 0)) < enoughRows {
			return false
		}
	}
	return true
}

// sniff sets the dialect, the header and the lines to skip.
func (t *table) sniff(ctx context.Context, head []byte, opts CSVOptions) error {
	head, whole, err := t.textHead(ctx, head, opts)
	if err != nil {
		return err
	}
	// Excel reads the delimiter from such a line.
	if hint, rest, _ := bytes.Cut(head, []byte{t.eol}); bytes.HasPrefix(hint, []byte("sep=")) && len(bytes.TrimRight(hint, "\r")) == 5 {
		if head, t.skip = rest, 1; t.delimiter == 0 {
			t.delimiter = hint[4]
		}
	}
	for ; t.skip < int64(opts.HeaderLine-1) && len(head) > 0; t.skip++ {
		_, head, _ = bytes.Cut(head, []byte{t.eol})
	}
	if t.delimiter == 0 {
		if t.delimiter, err = t.chooseDelimiter(head, datafile.Extension(t.file.Name)); err != nil {
			return err
		}
	}
	rows := t.rows(head, t.skip)
	switch {
	case opts.Header != nil:
		t.header = opts.Header
		return nil
	case len(rows) == 0 && whole && opts.HeaderLine <= 1:
		return nil
	case len(rows) == 0:
		return fmt.Errorf("there is no header after line %d near its start", t.skip)
	}
	h := 0
	if opts.HeaderLine == 0 {
		if h, err = t.findHeader(rows, opts.Columns); err != nil {
			return err
		}
	}
	t.skip = rows[h].end
	return t.takeHeader(rows[:h], rows[h])
}

func (t *table) takeHeader(above []row, header row) error {
	if header.err != nil {
		return fmt.Errorf("line %d: %w", header.line, header.err)
	}
	if len(above) > 0 {
		t.title = strings.Join(above[0].cells[:filled(above[0].cells)], string(rune(t.delimiter)))
	}
	t.spaced, t.quotedHeader = isSpaced(header.cells), header.quoted
	for _, cell := range header.cells {
		name, err := t.file.text.toUTF8([]byte(strings.TrimSpace(cell)))
		if err != nil {
			return fmt.Errorf("line %d: %w", header.line, err)
		}
		if t.spaced && t.quotes {
			name = bytes.Trim(name, `"`)
		}
		t.header = append(t.header, string(name))
	}
	return nil
}

func isSpaced(cells []string) bool {
	return len(cells) > 1 && !slices.ContainsFunc(cells[1:], func(cell string) bool { return !strings.HasPrefix(cell, " ") })
}

// rows returns those of a head that comes after some lines, without the blank ones.
func (d dialect) rows(head []byte, lines int64) (rows []row) {
	next := func() (line []byte, err error) {
		if len(head) == 0 {
			return nil, io.EOF
		}
		n := cmp.Or(bytes.IndexByte(head, d.eol)+1, len(head))
		line, head, lines = head[:n], head[n:], lines+1
		return line, nil
	}
	for line, err := next(); err == nil; line, err = next() {
		if d.isBlank(line) {
			continue
		}
		r, below := row{line: lines, quoted: d.mayQuote(line)}, head
		switch line, r.err = d.join(line, math.MaxInt64, next); {
		case r.err == nil:
			r.cells, _, _ = d.cells(line)
		case errors.Is(r.err, errOpenQuote) && len(rows) > 0:
			return rows // The head may end within it.
		default:
			head, lines = below, r.line
		}
		r.end = lines
		rows = append(rows, r)
	}
	return rows
}

// usualWidth returns the most common number of cells, the larger of two, and how
// many rows have it.
func usualWidth(rows []row) (width, count int) {
	counts := make(map[int]int)
	for _, r := range rows {
		if n := len(r.cells); n > 0 {
			if counts[n]++; counts[n] > count || counts[n] == count && n > width {
				width, count = n, counts[n]
			}
		}
	}
	return width, count
}

// chooseDelimiter returns the one that cuts rows into the same number of cells, more
// than one, with the fewest exceptions. To count the rows that fit would favour a
// wrong one, which makes a row of each line of a quoted cell.
func (d dialect) chooseDelimiter(head []byte, extension string) (byte, error) {
	var best []byte
	fewest := math.MaxInt
	for _, d.delimiter = range []byte(delimiters) {
		rows := d.rows(head, 0)
		width, count := usualWidth(rows)
		switch exceptions := len(rows) - count; {
		case width > 1 && d.delimiter == '\t' && extension == ".tsv":
			return '\t', nil
		case width > 1 && exceptions < fewest:
			best, fewest = []byte{d.delimiter}, exceptions
		case width > 1 && exceptions == fewest:
			best = append(best, d.delimiter)
		}
	}
	switch {
	case len(best) > 1:
		return 0, fmt.Errorf("both %q and %q could separate its cells: set Delimiter", best[0], best[1])
	case len(best) == 1:
		return best[0], nil
	case extension == ".tsv":
		return '\t', nil
	}
	return ',', nil
}
