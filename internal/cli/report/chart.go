package report

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/series"
)

// A frame is the size of a chart, and the rectangle within it that holds the data.
type frame struct {
	Width, Height            float64
	Left, Right, Top, Bottom float64
	X, Y                     *axis
}

func newFrame(width, height float64) frame {
	return frame{Width: width, Height: height, Left: 76, Right: width - 28, Top: 12, Bottom: height - 26}
}

// Span is the width of the rectangle.
func (f frame) Span() float64 { return f.Right - f.Left }

// Depth is the height of the rectangle.
func (f frame) Depth() float64 { return f.Bottom - f.Top }

// spikeRatio is how far above its median a positive curve must reach to begin on a logarithmic scale.
const spikeRatio = 100

// A chart is a metric in each run that has it.
type chart struct {
	Name string
	// First and Last are the steps at the ends of the axis, which all charts share.
	First, Last int64
	Readings    []reading
	// Plots holds the linear one, and the logarithmic one if any value is positive. Log says which is shown at first.
	Plots []plot
	Log   bool
}

// A reading is what is written of a run above a chart.
type reading struct {
	Run     int
	Caption string
	// Columns is for the script: of each, the first and last step, the mean, and the extremes if it has several points.
	Columns string
}

// A plot is a chart on one scale.
type plot struct {
	frame
	Scale   string
	Curves  []curve
	Resumes []spot
}

// A curve's Line goes through the mean of each column, and its Band spans the extremes, so that no spike is hidden.
type curve struct {
	Run        int
	Line, Band string // SVG paths
	NotFinite  []spot
}

// A spot is a place in a chart, with what is shown on pointing at it.
type spot struct {
	X, Y  pixel
	Class string
	Title string
}

func newCharts(runs []*inspect.Overview) (charts []chart) {
	byName := make(map[string]map[int]*series.Curve)
	first, last := int64(math.MaxInt64), int64(0)
	for i, run := range runs {
		for name, c := range run.Curves {
			if byName[name] == nil {
				byName[name] = make(map[int]*series.Curve)
			}
			byName[name][i], first, last = c, min(first, c.Columns[0].First-1), max(last, c.Last.Step)
		}
	}
	f := newFrame(560, 240)
	f.X = stepAxis(first, last, f.Left, f.Right)
	var resumes []spot
	for step, title := range marks(runs) {
		if first < step && step < last {
			resumes = append(resumes, spot{X: f.X.at(float64(step)), Title: fmt.Sprint(title, " after step ", step)})
		}
	}
	for _, name := range series.Names(byName) {
		c := chart{Name: name, First: first, Last: last}
		c.draw(plot{frame: f, Resumes: resumes}, byName[name])
		charts = append(charts, c)
	}
	return charts
}

// marks yields the steps that get a dotted line: those of forks, and for a lone run its resumes.
func marks(runs []*inspect.Overview) iter.Seq2[int64, string] {
	return func(yield func(int64, string) bool) {
		for _, run := range runs {
			if run.Parent != nil && !yield(run.Parent.Step, "forked") {
				return
			}
			for i, a := range run.Attempts {
				if len(runs) == 1 && i > 0 && a.Kept > 0 && !yield(a.From, "resumed") {
					return
				}
			}
		}
	}
}

// draw takes the curves by the numbers of their runs.
func (c *chart) draw(empty plot, curves map[int]*series.Curve) {
	var all series.Column
	var means []float64
	leastPositive := math.Inf(1)
	for _, run := range slices.Sorted(maps.Keys(curves)) {
		c.Readings = append(c.Readings, newReading(run, curves[run]))
		for _, col := range curves[run].Columns {
			all.Merge(col)
			if col.Finite > 0 {
				means = append(means, col.Mean)
			}
			for _, v := range []float64{col.Lo, col.Mean, col.Hi} {
				if v > 0 {
					leastPositive = min(leastPositive, v)
				}
			}
		}
	}
	add := func(scale string, y *axis) {
		p := empty
		p.Scale, p.Y = scale, y
		for _, r := range c.Readings {
			p.Curves = append(p.Curves, p.curve(r.Run, curves[r.Run]))
		}
		c.Plots = append(c.Plots, p)
	}
	if all.Finite == 0 {
		add("linear", new(axis))
		return
	}
	add("linear", valueAxis(all.Lo, all.Hi, empty.Bottom, empty.Top))
	if all.Hi > 0 {
		add("log", logAxis(leastPositive, all.Hi, empty.Bottom, empty.Top))
	}
	slices.Sort(means)
	c.Log = all.Lo > 0 && all.Hi > spikeRatio*means[len(means)/2]
}

func (p *plot) curve(run int, from *series.Curve) curve {
	c := curve{Run: run}
	var line, band strings.Builder
	pen := "M"
	for _, col := range from.Columns {
		x := p.X.at(float64(col.First+col.Last) / 2)
		if col.Finite < col.Points {
			c.NotFinite = append(c.NotFinite, spot{X: x, Title: fmt.Sprintf("%v at step %d", col.Bad.Value, col.Bad.Step)})
		}
		if col.Lo < col.Hi {
			fmt.Fprintf(&band, "M%v %vV%v", x, p.Y.at(col.Lo), p.Y.at(col.Hi))
		}
		if col.Finite == 0 || p.Y.log && col.Mean <= 0 {
			pen = "M"
			continue
		}
		fmt.Fprintf(&line, "%s%v %vh0", pen, x, p.Y.at(col.Mean)) // h0 makes a dot of a lone point.
		pen = "L"
	}
	c.Line, c.Band = line.String(), band.String()
	return c
}

func newReading(run int, c *series.Curve) reading {
	var all series.Column
	var columns []string
	for _, col := range c.Columns {
		all.Merge(col)
		text := fmt.Sprintf("%d %d %.6g", col.First, col.Last, col.Mean)
		switch {
		case col.Finite < col.Points:
			text = fmt.Sprint(col.Bad.Step, col.Bad.Step, col.Bad.Value)
		case col.Points > 1:
			text += fmt.Sprintf(" %.4g %.4g", col.Lo, col.Hi)
		}
		columns = append(columns, text)
	}
	r := reading{Run: run, Caption: fmt.Sprintf("%.6g at step %d", c.Last.Value, c.Last.Step), Columns: strings.Join(columns, ";")}
	if bad := all.Points - all.Finite; bad > 0 {
		r.Caption += fmt.Sprintf(", %d not finite", bad)
	}
	if all.Finite > 0 {
		r.Caption += fmt.Sprintf(", range %.4g to %.4g", all.Lo, all.Hi)
	}
	return r
}
