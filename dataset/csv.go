package dataset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cairn/cairn/internal/datafile/option"
)

// A Quoting says what quotation marks mean in a table. By default they enclose cells, except in a TSV
// file that can only be read if they are text. It is an error if both readings work and give different
// numbers of rows.
type Quoting string

// The meanings of quotation marks.
const (
	QuotesEnclose Quoting = "enclose" // cells, even where they could be text
	QuotesAreText Quoting = "text"    // as TSV files often need
)

// CSVOptions configure [CSV]. Options that are not set are detected from the start of each file. If a
// file is ambiguous, the error names the option to set.
type CSVOptions struct {
	// Columns, if set, are the only ones kept. The header is then the first row
	// that has them all.
	Columns []string
	// Delimiter is an ASCII character. By default it is whichever of comma,
	// semicolon, tab and bar fits the file.
	Delimiter rune
	Quotes    Quoting
	// HeaderLine is the line of the header, counted from 1. By default a title
	// above it is recognised and left out.
	HeaderLine int
	// Header names the columns of files that have no header.
	Header   []string
	Encoding Encoding
	Options
}

func (o CSVOptions) check() error {
	switch d := o.Delimiter; {
	case d < 0 || d > '~' || d != 0 && strings.ContainsRune("\" \r\n", d):
		return option.Delimiter.Errorf("%q cannot be the Delimiter", d)
	case o.Quotes != "" && o.Quotes != QuotesEnclose && o.Quotes != QuotesAreText:
		return option.Quotes.Errorf("the option Quotes is %q, but must be %q or %q", o.Quotes, QuotesEnclose, QuotesAreText)
	case o.HeaderLine < 0:
		return option.HeaderLine.Errorf("HeaderLine is %d, but lines count from 1", o.HeaderLine)
	case o.HeaderLine > 0 && o.Header != nil:
		return option.HeaderLine.Or(option.Header).Errorf("set HeaderLine for files with a header, or Header for those without, not both")
	}
	return nil
}

// CSV opens tables of comma- or otherwise separated values. A sample is a row,
// by the names of its columns. Line breaks within cells become "\n", and blank rows
// are left out. All files must have the same columns, in any order. A folder stands
// for its .csv and .tsv files.
func CSV(ctx context.Context, pattern string, opts CSVOptions) (*Set[map[string]string], error) {
	if err := opts.check(); err != nil {
		return nil, wrap(err)
	}
	var mu sync.Mutex
	tables := make(map[int]*table)
	return openRecords(ctx, pattern, opts.Options, recordFormat[map[string]string]{
		name: fmt.Sprintf("csv, columns=%q, header=%q, line=%d, delimiter=%q, quotes=%t%s",
			slices.Sorted(slices.Values(opts.Columns)), opts.Header, opts.HeaderLine, opts.Delimiter, opts.Quotes != QuotesAreText, opts.Encoding.describe()),
		extensions: []string{".csv", ".tsv"},
		inspect: func(ctx context.Context, f *recordFile, head []byte) (decoder[map[string]string], error) {
			t, err := readTable(ctx, f, head, opts)
			if err != nil {
				return nil, err
			}
			mu.Lock()
			defer mu.Unlock()
			tables[f.number] = t
			return t.decode, nil
		},
		agree: func() error { return checkTables(tables, cmp.Or(opts.Logger, slog.Default())) },
	})
}

// A table is how one file is read.
type table struct {
	dialect
	file *recordFile
	// header is nil in an empty file. kept has the indexes of the columns that a sample has.
	header []string
	kept   []int
	// skip is the number of lines before the first sample.
	skip int64
	// title is the first row above the header, if such rows were detected and skipped.
	title string
	// quotesMayBeText is set for TSV, which often has quotation marks as text.
	quotesMayBeText bool
	// quotedHeader shows that the writer quotes cells.
	quotedHeader bool
}

func readTable(ctx context.Context, f *recordFile, head []byte, opts CSVOptions) (*table, error) {
	t := &table{file: f}
	if err := t.sniff(ctx, head, headSize, opts); err != nil {
		return nil, err
	}
	t.quotesMayBeText = t.delimiter == '\t' && opts.Quotes == ""
	f.rule, f.frame, f.lineBased = fmt.Sprint("csv ", t.dialect, t.skip, t.quotesMayBeText, len(t.header)), t.framer, true
	if t.quotesMayBeText && t.header != nil && !t.quotedHeader {
		f.resolve = t.quoteResolver()
	}

	seen := make(map[string]bool, len(t.header))
	for i, name := range t.header {
		if opts.Columns != nil && !slices.Contains(opts.Columns, name) {
			continue
		}
		if name != "" && seen[name] {
			return nil, option.Columns.Errorf("two columns are named %q: rename one, or choose others with Columns", name)
		}
		seen[name], t.kept = true, append(t.kept, i)
	}
	for _, name := range opts.Columns {
		if t.header != nil && !seen[name] {
			return nil, fmt.Errorf("it has no column %q, but %q", name, t.header)
		}
	}
	return t, nil
}

// names returns the sorted names of the kept columns.
func (t *table) names() (names []string) {
	for _, i := range t.kept {
		if t.header[i] != "" {
			names = append(names, t.header[i])
		}
	}
	slices.Sort(names)
	return names
}

func checkTables(tables map[int]*table, log *slog.Logger) error {
	var first *table
	logged := false
	for _, i := range slices.Sorted(maps.Keys(tables)) {
		t := tables[i]
		if t.header == nil {
			continue
		}
		first = cmp.Or(first, t)
		if !slices.Equal(first.names(), t.names()) {
			return option.Columns.Errorf("%s has the columns %q, but %s has %q: choose those that all have with Columns", first.file.Name, first.names(), t.file.Name, t.names())
		}
		if t.title != "" && !logged {
			logged = true
			log.Info("leaving out a title above the header", "file", t.file.Name, "title", t.title, "header", t.header)
		}
	}
	return nil
}

// framer returns the rows below the header.
func (t *table) framer(in *input) framer {
	// A cell takes dozens of bytes, so a row that fits MaxRecord as text may not fit once it is split.
	widest := len(t.header) + int(max(in.limit/64, 1<<14))
	tooWide := func(row []byte) bool { return len(row) >= widest && t.width(row) > widest }
	var joined []byte
	return func() ([]byte, error) {
		row, err := in.lineUnless(func(line []byte) bool { return in.lines <= t.skip || t.isBlank(line) && !tooWide(line) })
		if err == nil && t.quotes && bytes.IndexByte(row, '"') >= 0 && !tooWide(row) {
			joined, err = t.join(joined, row, in.limit, in.line)
			row = joined
		}
		switch {
		case err != nil:
			return nil, err
		case tooWide(row):
			return nil, option.MaxRecord.Errorf("%w; if its delimiters are within quoted cells, raise MaxRecord", t.wrongWidth(t.width(row)))
		case in.lines > in.at.line:
			return row, t.checkJoined(row)
		}
		return row, nil
	}
}

func (t *table) wrongWidth(cells int) error {
	return option.Delimiter.Errorf("the row has %d cells, but the header has %d: if %q does not separate them, set Delimiter", cells, len(t.header), t.delimiter)
}

func (t *table) decode(span []byte) (map[string]string, error) {
	span, err := t.file.text.toUTF8(span)
	if err == nil {
		span, err = t.normalize(make([]byte, 0, len(span)), span, false)
	}
	if err != nil {
		return nil, err
	}
	cells, err := t.cells(span)
	switch {
	case err != nil:
		return nil, err
	case len(cells) < filled(t.header) || filled(cells) > len(t.header):
		return nil, t.wrongWidth(len(cells))
	case len(t.header) > 1 && strings.TrimPrefix(cells[0], byteOrderMark) == t.header[0] && slices.Equal(cells[1:], t.header[1:]):
		return nil, errors.New("the row repeats the header, as in files that were joined: name the files one by one")
	}
	row := make(map[string]string, len(t.kept))
	for _, i := range t.kept {
		if name := t.header[i]; name != "" {
			row[name] = cells[i]
		} else if i < len(cells) && cells[i] != "" {
			row[fmt.Sprint("column ", i+1)] = cells[i]
		}
	}
	return row, nil
}

// filled returns the number of cells up to the last that is not blank.
func filled(cells []string) int {
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return len(cells)
}
