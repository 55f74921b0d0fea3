package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cairn/cairn/metrics"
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

// Depth is the height of the rectangle.
func (f frame) Depth() float64 { return f.Bottom - f.Top }

const (
	// columns bounds the size of a curve, however many points it has.
	columns = 400
	// spikeRatio is how far above its median a positive curve must reach to get a
	// logarithmic scale.
	spikeRatio = 100
)

// A curve is the chart of a metric. Where points share a column, Line goes through
// their mean and Band spans their extremes, so that no spike is hidden.
type curve struct {
	frame
	Name, Caption string
	Line, Band    string // SVG paths
	NotFinite     []spot
	Resumes       []spot
}

// A spot is a place in a chart, with what is shown on pointing at it.
type spot struct {
	X, Y  pixel
	Class string
	Title string
}

func isFinite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// newCurve draws points, which are in order, over the steps up to last.
func newCurve(name string, points []metrics.Point, last int64, resumes []int64) curve {
	c := curve{frame: newFrame(560, 240), Name: name}
	c.X = stepAxis(0, last, c.Left, c.Right)
	c.scale(points)
	for _, step := range resumes {
		c.Resumes = append(c.Resumes, spot{X: c.X.at(float64(step)), Title: fmt.Sprint("resumed after step ", step)})
	}

	var line, band strings.Builder
	pen := "M"
	for width := last/columns + 1; len(points) > 0; {
		n := slices.IndexFunc(points, func(p metrics.Point) bool { return p.Step/width != points[0].Step/width })
		if n < 0 {
			n = len(points)
		}
		col := summarize(points[:n])
		x := c.X.at(float64(points[0].Step+points[n-1].Step) / 2)
		points = points[n:]
		if col.bad != nil {
			c.NotFinite = append(c.NotFinite, spot{X: x, Title: fmt.Sprintf("%v at step %d", col.bad.Value, col.bad.Step)})
		}
		if col.finite == 0 {
			pen = "M"
			continue
		}
		fmt.Fprintf(&line, "%s%v %vh0", pen, x, c.Y.at(col.mean)) // h0 makes a dot of a lone point.
		pen = "L"
		if col.lo < col.hi {
			fmt.Fprintf(&band, "M%v %vV%v", x, c.Y.at(col.lo), c.Y.at(col.hi))
		}
	}
	c.Line, c.Band = line.String(), band.String()
	return c
}

// scale chooses the vertical axis, and writes the caption.
func (c *curve) scale(points []metrics.Point) {
	var values []float64
	for _, p := range points {
		if isFinite(p.Value) {
			values = append(values, p.Value)
		}
	}
	last := points[len(points)-1]
	c.Caption = fmt.Sprintf("%.6g at step %d", last.Value, last.Step)
	if bad := len(points) - len(values); bad > 0 {
		c.Caption += fmt.Sprintf(", %d not finite", bad)
	}
	if len(values) == 0 {
		c.Y = new(axis)
		return
	}
	slices.Sort(values)
	lo, median, hi := values[0], values[len(values)/2], values[len(values)-1]
	c.Y = valueAxis(lo, hi, lo > 0 && hi > spikeRatio*median, c.Bottom, c.Top)
	c.Caption += fmt.Sprintf(", range %.4g to %.4g", lo, hi)
	if c.Y.log {
		c.Caption += ", log scale"
	}
}

// A column sums up the points that are drawn at one place.
type column struct {
	lo, hi, mean float64
	finite       float64
	bad          *metrics.Point // the first that is not finite
}

func summarize(points []metrics.Point) column {
	col := column{lo: math.Inf(1), hi: math.Inf(-1)}
	for i, p := range points {
		if isFinite(p.Value) {
			col.finite++
			col.lo, col.hi, col.mean = min(col.lo, p.Value), max(col.hi, p.Value), col.mean+(p.Value/col.finite-col.mean/col.finite)
		} else if col.bad == nil {
			col.bad = &points[i]
		}
	}
	return col
}
