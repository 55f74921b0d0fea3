package dataset

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxTitleRows is how many rows may be passed over in search of the header.
const maxTitleRows = 20

// findHeader returns the number of rows above the header, which is the first row that
// spans the table. No row is left out, or taken for names, if it could be a sample.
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
	h := max(slices.IndexFunc(top, func(r row) bool { return filled(r.cells) >= used }), 0)
	unclear := func(a, b int) error {
		return fmt.Errorf("line %d or line %d could be its header: set HeaderLine, or Columns", rows[a].line, rows[b].line)
	}

	// Words above a column of numbers give a header away.
	for i := h; i < len(top); i++ {
		r := rows[i]
		if filled(r.cells) < used || slices.ContainsFunc(r.cells, isNumber) || !r.namesNumbers(columnsOf(rows[i+1:], width), isFilled) {
			continue
		}
		plain := !slices.ContainsFunc(r.cells, isMissing)
		switch {
		case i == h && plain, len(rows[h].cells) != len(r.cells) && filled(rows[h].cells) != filled(r.cells):
			return i, nil
		case i > h && (gapAbove(rows, i) || plain && len(rows) > i+3):
			return 0, unclear(h, i)
		}
		break
	}
	for i, r := range rows[:h] {
		if filled(r.cells) != 1 || !gapAbove(rows, h) && !d.isCaption(r, rows[h]) {
			return 0, unclear(i, h)
		}
	}
	if i := afterTitle(top); width == 1 && i > 0 {
		return 0, unclear(0, i)
	}
	if err := rows[h].checkNames(rows[h+1:], width); err != nil {
		return 0, fmt.Errorf("line %d %w, so it may not be a header: name the columns with Header, or set HeaderLine", rows[h].line, err)
	}
	return h, nil
}

// afterTitle is for a table of one column, whose title is as wide as its header. It
// returns the number of rows that are comments, or a phrase with a gap below it.
func afterTitle(rows []row) int {
	text := func(r row) string { return strings.Join(r.cells, "") }
	switch {
	case strings.HasPrefix(text(rows[0]), "# "):
		return slices.IndexFunc(rows, func(r row) bool { return !strings.HasPrefix(text(r), "# ") })
	case len(rows) < 3 || !strings.Contains(text(rows[0]), " "):
		return 0
	case text(rows[1]) == "" && !gapAbove(rows, 2):
		return 2
	case gapAbove(rows, 1):
		return 1
	}
	return 0
}

// gapAbove reports whether blank lines set a row apart from the one above, and not
// also from the one below.
func gapAbove(rows []row, i int) bool {
	return rows[i].line > rows[i-1].end+1 && (i+1 == len(rows) || rows[i+1].line == rows[i].end+1)
}

// isCaption recognises a phrase without delimiters. It could only be the header of a
// column whose cells all have as many delimiters, unquoted, as is unlikely from two on.
func (d dialect) isCaption(r, header row) bool {
	return len(r.cells) == 1 && strings.Contains(strings.TrimSpace(r.cells[0]), " ") &&
		(d.delimiter == ',' || d.delimiter == '\t') && filled(header.cells) > 2 && !isSpaced(header.cells)
}

func (r row) hasAll(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool {
		return !slices.ContainsFunc(r.cells, func(cell string) bool { return strings.Trim(cell, " \t\"") == name })
	})
}

// columnsOf returns the cells that are not blank, of the rows of a width.
func columnsOf(rows []row, width int) [][]string {
	columns := make([][]string, width)
	for _, r := range rows {
		for i, cell := range r.cells {
			if len(r.cells) == width && isFilled(cell) {
				columns[i] = append(columns[i], strings.TrimSpace(cell))
			}
		}
	}
	return columns
}

// namesNumbers reports whether the row has a name above a column of numbers.
func (r row) namesNumbers(columns [][]string, isName func(string) bool) bool {
	for i, cell := range r.cells[:min(len(r.cells), len(columns))] {
		if isName(cell) && areNumbers(columns[i]) {
			return true
		}
	}
	return false
}

// checkNames says how the row resembles those below, if it does.
func (r row) checkNames(below []row, width int) error {
	if len(below) == 0 {
		return nil
	}
	if width > 1 { // The header of a joined file is an error of its own.
		below = slices.DeleteFunc(slices.Clone(below), func(b row) bool { return slices.Equal(b.cells, r.cells) })
	}
	columns := columnsOf(below, width)
	isWord := func(cell string) bool { return isFilled(cell) && !isNumber(cell) && !isMissing(cell) }
	// pandas leaves its index without a name.
	if r.namesNumbers(columns, isWord) || len(r.cells) > 1 && r.cells[0] == "" && areNumbers(columns[0]) {
		return nil
	}
	several := count(r.cells, isPeriod) > 1
	for i, cell := range r.cells[:min(len(r.cells), width)] {
		cell, column := strings.TrimSpace(cell), columns[i]
		asLong := func(other string) bool { return len(other) == len(cell) }
		switch {
		// A year names other numbers, but a lone 2000 above 1500 may be one of them.
		case isPeriod(cell) && len(column) > 0 && 2*count(column, isPeriod) <= len(column) && (several || count(column, asLong) == 0):
		case isNumber(cell) && count(column, isNumber) == len(column):
			return errors.New("has numbers where the rows below do")
		case slices.Contains(column, cell):
			return fmt.Errorf("has %q where a row below does", cell)
		}
	}
	return nil
}

func count(cells []string, are func(string) bool) (n int) {
	for _, cell := range cells {
		if are(cell) {
			n++
		}
	}
	return n
}

func areNumbers(cells []string) bool { return len(cells) > 0 && count(cells, isNumber) == len(cells) }

func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" }

// isNumber takes dates and times for numbers too.
func isNumber(cell string) bool {
	cell = strings.TrimSpace(cell)
	return strings.ContainsAny(cell, "0123456789") && strings.IndexAny(cell, "eE") != 0 && strings.Trim(cell, "0123456789+-.,eE:/% ") == ""
}

// isPeriod recognises a year, a month or a date.
var isPeriod = regexp.MustCompile(`^\s*((19|20)\d\d([-/]\d\d?){0,2}|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})\s*$`).MatchString

// isMissing recognises what stands in for a number, and so names no column.
func isMissing(cell string) bool {
	return slices.Contains([]string{"na", "n/a", "#n/a", "nan", "null", "none", "?", `\n`}, strings.ToLower(strings.TrimSpace(cell)))
}
