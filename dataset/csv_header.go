package dataset

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile/option"
)

// findHeader returns the number of rows above the header, which is the first row that spans the table.
// It fails rather than skip a row, or take a row for the header, that could be a sample.
func (d dialect) findHeader(rows []row, columns []string) (int, error) {
	top := rows[:min(len(rows), maxTitleRows+1)]
	if columns != nil {
		return max(slices.IndexFunc(top, func(r row) bool { return r.hasAll(columns) }), 0), nil
	}
	width, _ := usualWidth(rows)
	used := 0 // the columns up to the last that holds anything
	for _, r := range rows {
		if len(r.cells) == width {
			used = max(used, filled(r.cells))
		}
	}
	h := max(slices.IndexFunc(top, func(r row) bool { return used <= filled(r.cells) && filled(r.cells) <= width }), 0)
	ambiguous := func(a, b int) error {
		return option.HeaderLine.Or(option.Columns).Errorf("line %d or line %d could be its header: set HeaderLine, or Columns", rows[a].line, rows[b].line)
	}
	// Words above a column of numbers indicate a header. A blank line indicates a title above it.
	isHeader := func(i int) bool {
		return !slices.ContainsFunc(rows[i].cells, isValue) && rows[i].namesNumbers(rows[i+1:])
	}
	gapAbove := func(i int) bool {
		return rows[i].line > rows[i-1].end+1 && (i+1 == len(rows) || rows[i+1].line == rows[i].end+1)
	}
	if isHeader(h) {
		return h, nil
	}
	for i, r := range rows[:h] {
		// A lone phrase above a wider table is a caption. As a header, it would need each row below to
		// be one cell with the same number of unquoted delimiters.
		caption := len(r.cells) == 1 && isPhrase(r.cells[0]) && used > 2 && strings.IndexByte(",\t", d.delimiter) >= 0 && !isSpaced(rows[h].cells)
		if filled(r.cells) != 1 || !caption && !gapAbove(h) {
			return 0, ambiguous(i, h)
		}
	}
	// A title may be as wide as the table, as it always is if the table has one column.
	for i := h + 1; i < len(top)-1; i++ {
		setApart := i == 1 && gapAbove(i) || i == 2 && rows[1].text() == "" || isComment(rows[0].text()) && !isComment(rows[i].text())
		second := isHeader(i) && (gapAbove(i) || len(rows) > i+3) && !slices.Equal(rows[i].cells, rows[h].cells)
		if second || width == 1 && isPhrase(rows[0].text()) && setApart {
			return 0, ambiguous(h, i)
		}
	}
	if likeness := rows[h].resembles(rows[h+1:]); likeness != "" {
		return 0, option.Header.Or(option.HeaderLine).Errorf("line %d has %s, so it may not be a header: name the columns with Header, or set HeaderLine", rows[h].line, likeness)
	}
	return h, nil
}

func (r row) text() string { return strings.Join(r.cells, "") }

func (r row) hasAll(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool {
		return !slices.ContainsFunc(r.cells, func(cell string) bool { return strings.Trim(cell, " \t\"") == name })
	})
}

// column returns the cells of column i that are not blank.
func column(rows []row, i int) (cells []string) {
	for _, r := range rows {
		if i < len(r.cells) && strings.TrimSpace(r.cells[i]) != "" {
			cells = append(cells, strings.TrimSpace(r.cells[i]))
		}
	}
	return cells
}

func all(cells []string, are func(string) bool) bool {
	return len(cells) > 0 && !slices.ContainsFunc(cells, func(cell string) bool { return !are(cell) })
}

// namesNumbers reports whether the row has a word above a column of numbers. pandas leaves its
// index without a name.
func (r row) namesNumbers(below []row) bool {
	for i, cell := range r.cells {
		if !isValue(cell) && (i == 0 || strings.TrimSpace(cell) != "") && all(column(below, i), isNumber) {
			return true
		}
	}
	return false
}

// resembles says in what way the row looks like the data below it, or returns "".
func (r row) resembles(below []row) string {
	if len(r.cells) > 1 { // A repeated header, as in concatenated files, gets its own error later.
		below = slices.DeleteFunc(slices.Clone(below), func(b row) bool { return slices.Equal(b.cells, r.cells) })
	}
	if len(below) == 0 || r.namesNumbers(below) {
		return ""
	}
	for i, cell := range r.cells {
		cell, cells := strings.TrimSpace(cell), column(below, i)
		asLong := func(other string) bool { return len(other) == len(cell) }
		switch {
		// Years are common names for columns of numbers, but a lone 2000 above 1500 may be data.
		case isPeriod(cell) && cells != nil && !all(cells, asLong) && (r.hasPeriods() || !slices.ContainsFunc(cells, asLong)):
		case isNumber(cell) && (cells == nil || all(cells, isNumber)):
			return "numbers where the rows below do"
		case slices.Contains(cells, cell):
			return fmt.Sprintf("%q where a row below does", cell)
		}
	}
	return ""
}

func (r row) hasPeriods() bool {
	return len(slices.DeleteFunc(slices.Clone(r.cells), func(cell string) bool { return !isPeriod(cell) })) > 1
}

var (
	// isNumber takes dates and times for numbers too.
	isNumber  = regexp.MustCompile(`^\s*([-+.,:/% ][-+.,eE:/% ]*)?\d[-+.,eE:/% \d]*\s*$`).MatchString
	isMissing = regexp.MustCompile(`(?i)^\s*(na|#?n/a|nan|null|none|\?|\\n)\s*$`).MatchString
	isPeriod  = regexp.MustCompile(`^\s*((19|20)\d\d([-/]\d\d?){0,2}|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})\s*$`).MatchString
)

func isValue(cell string) bool { return isNumber(cell) || isMissing(cell) }

func isPhrase(cell string) bool { return strings.Contains(strings.TrimSpace(cell), " ") }

func isComment(cell string) bool { return strings.HasPrefix(cell, "# ") }
