// Package series turns a run's history into what the commands show of it: curves of bounded size,
// spikes, and the files of other tools.
package series

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/metrics/history"
	"github.com/cairn/cairn/storage"
)

// maxColumns bounds the size of a curve, however many points it has.
const maxColumns = 512

// A Curve is a metric's points in columns. All but the last hold equally many, which is one in a short curve.
type Curve struct {
	Columns []Column
	Last    metrics.Point
	each    int64 // points in a full column, less one
}

// A Column sums up consecutive points. Lo, Hi and Mean are those of the finite ones, so no spike is hidden.
type Column struct {
	First, Last    int64 // steps
	Points, Finite int64
	Lo, Hi, Mean   float64
	// Bad is the first point that is not finite, if any.
	Bad metrics.Point
}

// Add appends a point.
func (c *Curve) Add(p metrics.Point) {
	col := Column{First: p.Step, Last: p.Step, Points: 1, Finite: 1, Lo: p.Value, Hi: p.Value, Mean: p.Value}
	if !isFinite(p.Value) {
		col = Column{First: p.Step, Last: p.Step, Points: 1, Bad: p}
	}
	c.Last = p
	if n := len(c.Columns); n > 0 && c.Columns[n-1].Points <= c.each {
		c.Columns[n-1].Merge(col)
		return
	}
	if len(c.Columns) == maxColumns {
		for i := range maxColumns / 2 {
			c.Columns[i] = c.Columns[2*i]
			c.Columns[i].Merge(c.Columns[2*i+1])
		}
		c.Columns, c.each = c.Columns[:maxColumns/2], 2*c.each+1
	}
	c.Columns = append(c.Columns, col)
}

func isFinite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// Merge takes in the column that follows.
func (c *Column) Merge(next Column) {
	if c.Points == c.Finite {
		c.Bad = next.Bad
	}
	switch total := float64(c.Finite + next.Finite); {
	case c.Finite == 0:
		c.Lo, c.Hi, c.Mean = next.Lo, next.Hi, next.Mean
	case next.Finite > 0:
		c.Lo, c.Hi = min(c.Lo, next.Lo), max(c.Hi, next.Hi)
		c.Mean = min(max(c.Mean*(float64(c.Finite)/total)+next.Mean*(float64(next.Finite)/total), c.Lo), c.Hi)
	}
	c.Last, c.Points, c.Finite = next.Last, c.Points+next.Points, c.Finite+next.Finite
}

// Names returns the keys of a map of metrics in the order in which people are shown them: losses first.
func Names[V any](byName map[string]V) []string {
	losses := func(name string) int { return min(strings.Count(strings.ToLower(name), "loss"), 1) }
	return slices.SortedFunc(maps.Keys(byName), func(a, b string) int { return cmp.Or(losses(b)-losses(a), strings.Compare(a, b)) })
}

// A Sketch keeps the curves of a run up to date. The zero value is ready to use.
type Sketch struct {
	Query history.Query

	reader *history.Reader
	curves map[string]*Curve
}

// Update reads what the history has gained, and returns the curves, which the next call changes.
func (s *Sketch) Update(ctx context.Context, store storage.Backend) (_ map[string]*Curve, err error) {
	if s.reader == nil {
		if s.reader, err = history.Open(ctx, store, s.Query); err != nil {
			return nil, err
		}
		s.curves = make(map[string]*Curve)
	}
	for e, err := range s.reader.Read(ctx) {
		switch {
		case err != nil:
			return nil, err
		case e.Withdrawn: // A column cannot give back some of its points.
			s.reader = nil
			return s.Update(ctx, store)
		case s.curves[e.Name] == nil:
			s.curves[e.Name] = new(Curve)
		}
		s.curves[e.Name].Add(metrics.Point{Step: e.Step, Value: e.Value})
	}
	return s.curves, nil
}

// Sparkline draws a curve in at most so many characters of a terminal. A nil curve is empty.
func (c *Curve) Sparkline(width int) string {
	if c == nil {
		return ""
	}
	cells := make([]Column, min(width, len(c.Columns)))
	lo, hi := math.Inf(1), math.Inf(-1)
	for i := range cells {
		for _, col := range c.Columns[i*len(c.Columns)/len(cells) : (i+1)*len(c.Columns)/len(cells)] {
			cells[i].Merge(col)
		}
		if cells[i].Finite > 0 {
			lo, hi = min(lo, cells[i].Mean), max(hi, cells[i].Mean)
		}
	}
	blocks, line := []rune("▁▂▃▄▅▆▇█"), make([]rune, len(cells))
	for i, cell := range cells {
		switch span := hi/2 - lo/2; {
		case cell.Finite < cell.Points:
			line[i] = '!'
		case span == 0:
			line[i] = blocks[0]
		default:
			line[i] = blocks[int(math.Round((cell.Mean/2-lo/2)/span*float64(len(blocks)-1)))]
		}
	}
	return string(line)
}
