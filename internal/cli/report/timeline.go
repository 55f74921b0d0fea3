package report

import (
	"fmt"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
)

// A timeline charts steps against time. Each attempt is a line, so lost work shows
// as the teeth of a saw.
type timeline struct {
	frame
	Start       time.Time
	Bands       []band
	Strokes     []stroke
	Checkpoints []spot
}

// A band is a time in which no step was done.
type band struct {
	X, Width pixel
	Cause    inspect.Cause
	Title    string
}

// A stroke is the steps of an attempt that were kept, or rolled back, or repeated.
type stroke struct {
	X1, Y1, X2, Y2 pixel
	Cause          inspect.Cause
	Title          string
}

// newTimeline returns nil for a run without attempts.
func newTimeline(s *inspect.Overview) *timeline {
	if len(s.Attempts) == 0 {
		return nil
	}
	t := &timeline{frame: newFrame(1140, 320), Start: s.Attempts[0].Started}
	end, top := s.Attempts[len(s.Attempts)-1].Ended, int64(0)
	for _, a := range s.Attempts {
		top = max(top, a.Step)
	}
	t.X, t.Y = timeAxis(t.Start, end, t.Left, t.Right), stepAxis(0, top, t.Bottom, t.Top)
	for i, a := range s.Attempts {
		if a.Times.Down > 0 {
			t.addBand(inspect.Down, s.Attempts[i-1].Ended, a.Started, a.Times.Down)
		}
		t.addBand(inspect.StartUp, a.Started, a.Began, a.Times.StartUp)
		t.addBand(inspect.Hangs, a.HungSince, a.Ended, a.Times.Hangs)
		t.addStrokes(a)
	}
	for _, c := range s.Checkpoints {
		if c.Step > top || c.Created.IsZero() { // It is newer than the status, or damaged.
			continue
		}
		dot := spot{X: t.x(c.Created), Y: t.Y.at(float64(c.Step)), Title: fmt.Sprintf("checkpoint of step %d, attempt %d", c.Step, c.Attempt)}
		if c.Abandoned {
			dot.Class, dot.Title = "abandoned", "abandoned "+dot.Title
		}
		t.Checkpoints = append(t.Checkpoints, dot)
	}
	return t
}

func (t *timeline) x(when time.Time) pixel { return t.X.at(when.Sub(t.Start).Seconds()) }

func (t *timeline) addBand(cause inspect.Cause, from, to time.Time, length inspect.Seconds) {
	if length > 0 {
		t.Bands = append(t.Bands, band{t.x(from), max(t.x(to)-t.x(from), 1), cause, fmt.Sprintf("%s: %v", cause, length)})
	}
}

// addStrokes takes an attempt's steps to have come at an even rate.
func (t *timeline) addStrokes(a inspect.Attempt) {
	left, right := t.x(a.Began), t.x(a.StepTime)
	x := func(step int64) pixel { return left + (right-left)*pixel(step-a.From)/pixel(a.Step-a.From) }
	from := a.From
	add := func(cause inspect.Cause, steps int64) {
		if to := from + steps; steps > 0 {
			title := fmt.Sprintf("attempt %d (%s), steps %d to %d: %s", a.Number, a.Outcome, from+1, to, cause)
			t.Strokes = append(t.Strokes, stroke{x(from), t.Y.at(float64(from)), x(to), t.Y.at(float64(to)), cause, title})
			from = to
		}
	}
	add(inspect.Training, a.Kept)
	add(inspect.RolledBack, a.RolledBack)
	add(inspect.Repeated, a.Repeated)
}
