package report

import (
	"flag"
	"math"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/metrics"
)

var keep = flag.String("page", "", "write the page of an eventful run to this `file`, to look at")

func render(t *testing.T, s *inspect.Overview) string {
	var page strings.Builder
	testutil.Must(t, Write(&page, s))
	return page.String()
}

func points(steps int, value func(step float64) float64) (ps []metrics.Point) {
	for step := 1; step <= steps; step++ {
		ps = append(ps, metrics.Point{Step: int64(step), Value: value(float64(step))})
	}
	return ps
}

// eventful has hung, been rolled back, and is running again.
func eventful() *inspect.Overview {
	at := func(minute int) time.Time { return time.Date(2026, 3, 1, 8, minute, 0, 0, time.UTC) }
	saved := func(step int64, attempt, minute int, abandoned bool) inspect.Listed {
		return inspect.Listed{Summary: inspect.Summary{StepID: iterstate.StepID{Step: step, Attempt: attempt}, Created: at(minute), Bytes: 3 << 30}, Abandoned: abandoned}
	}
	checkpoints := []inspect.Listed{saved(40_000, 1, 170, false), saved(60_000, 2, 390, false), saved(80_000, 2, 470, true), saved(90_000, 4, 690, false)}
	return &inspect.Overview{
		Path: "runs/lm", Checkpoints: checkpoints,
		Status: &inspect.Status{
			Time: at(730), State: inspect.Alive, Reason: "attempt 4 is running", Step: 100_000, StepTime: at(730), MaxSteps: 250_000, Rate: 4.17,
			Checkpoint: &checkpoints[3].Summary, AtRisk: inspect.Work{Steps: 10_000, Time: 2400}, Goodput: 0.507,
			Times:   inspect.Times{Training: 22_200, StartUp: 1800, Waiting: 1200, Saving: 600, Repeated: 3600, RolledBack: 4800, Hangs: 2400, Down: 7200},
			Repairs: []inspect.Repair{{Kind: "rollback", Text: "from step 80000 to step 60000"}},
			Attempts: []inspect.Attempt{
				{
					Number: 1, World: 8, Outcome: "hung", Started: at(0), Began: at(10), StepTime: at(210), HungSince: at(210), Ended: at(250),
					Step: 50_000, Kept: 40_000, Repeated: 10_000, Times: inspect.Times{StartUp: 600, Hangs: 2400},
				},
				{
					Number: 2, World: 8, Outcome: "killed", Started: at(300), Began: at(310), StepTime: at(490), Ended: at(490), From: 40_000,
					Step: 85_000, Kept: 20_000, RolledBack: 20_000, Repeated: 5000, Times: inspect.Times{StartUp: 600, Down: 3000},
				},
				{
					Number: 4, World: 8, Outcome: "running", Started: at(560), Began: at(570), StepTime: at(730), Ended: at(730), From: 60_000,
					Step: 100_000, Kept: 40_000, Times: inspect.Times{StartUp: 600, Down: 4200},
				},
			},
		},
		Curves: map[string][]metrics.Point{
			"loss": points(100_000, func(x float64) float64 { return 2 + 4*math.Exp(-x/9000) + math.Sin(x*x)/8 }),
			"lr":   points(100_000, func(x float64) float64 { return 3e-4 * min(x/5000, math.Cos(x/160_000)) }),
			"grad norm": points(100_000, func(x float64) float64 {
				return map[float64]float64{31_000: 5000, 77_000: math.NaN()}[x] + 1 + math.Sin(x*x)/2
			}),
			"val/loss": {{Step: 30_000, Value: 2.4}, {Step: 60_000, Value: 2.2}, {Step: 90_000, Value: 2.15}},
		},
	}
}

func TestThePageTellsTheStory(t *testing.T) {
	page := render(t, eventful())
	if *keep != "" {
		testutil.Must(t, os.WriteFile(*keep, []byte(page), 0o666))
	}
	testutil.WantText(t, page,
		"attempt 1 (hung), steps 40001 to 50000: repeated steps", "attempt 2 (killed), steps 60001 to 80000: rolled-back steps",
		"hangs: 40m00s", "down time: 1h10m", "abandoned checkpoint of step 80000", "resumed after step 60000", "NaN at step 77000",
		`class="down-time" style="width: 16.4%"`)
	testutil.Equal(t, regexp.MustCompile(`<script|src=|href=|url\(|ZgotmplZ`).FindString(page), "")
	testutil.Equal(t, len(page) < 100<<10, true)
}

func TestNamesStayText(t *testing.T) {
	const hostile = "\"><script>alert(1)</script>\u202e\x1b"
	s := eventful()
	s.Path, s.Reason, s.Warnings, s.Attempts[0].Outcome, s.Checkpoints[0].Damage = hostile, hostile, []string{hostile}, hostile, hostile
	s.Repairs[0].Text, s.Curves[hostile] = hostile, s.Curves["val/loss"]
	page := render(t, s)
	testutil.WantText(t, page, `<h3>&#34;&gt;&lt;script&gt;alert(1)&lt;/script&gt;\u202e\x1b</h3>`)
	testutil.Equal(t, strings.Contains(page, "<script") || strings.ContainsAny(page, "\u202e\x1b"), false)
}

func TestASpikeOfOneStepShows(t *testing.T) {
	c := newCurve("loss", points(100_000, func(x float64) float64 { return map[float64]float64{54_321: 9}[x] }), 100_000, nil)
	testutil.Equal(t, strings.Count(c.Band, "M"), 1)
	testutil.WantText(t, c.Band, c.Y.at(0).String()+"V"+c.Y.at(9).String())
}

func TestAnyValuesStayWithinTheChart(t *testing.T) {
	for _, values := range [][]float64{
		{0}, {7, 7}, {-3, -3}, {math.MaxFloat64, -math.MaxFloat64}, {math.MaxFloat64}, {5e-324, 0}, {1e-300, 1e-300, 1e300}, {1, 1 + 1e-15}, {math.Inf(1), 2},
	} {
		c := newCurve("x", points(len(values), func(x float64) float64 { return values[int(x)-1] }), int64(len(values)), nil)
		for _, v := range values {
			if y := float64(c.Y.at(v)); isFinite(v) && !(y >= c.Top && y <= c.Bottom) || len(c.Y.Ticks) < 2 {
				t.Errorf("of %v, %v is drawn at %v, with the ticks %v", values, v, y, c.Y.Ticks)
			}
		}
	}
	c := newCurve("x", []metrics.Point{{Step: 1, Value: math.NaN()}}, 1, nil)
	testutil.Equal(t, []string{c.Line, c.Caption}, []string{"", "NaN at step 1, 1 not finite"})
}

func TestARunWithoutAttemptsHasAPage(t *testing.T) {
	testutil.WantText(t, render(t, &inspect.Overview{Status: &inspect.Status{State: inspect.Dead}}), "none yet", "none to draw")
}
