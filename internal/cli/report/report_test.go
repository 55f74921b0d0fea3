package report

import (
	"crypto/sha256"
	"encoding/base64"
	"flag"
	"html"
	"math"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/series"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/metrics"
)

var keep = flag.String("page", "", "write the page of an eventful run to this `file`, to look at")

func render(t *testing.T, runs ...*inspect.Overview) string {
	var page strings.Builder
	testutil.Must(t, Write(&page, Page{Runs: runs}))
	return page.String()
}

func points(steps int, value func(step float64) float64) *series.Curve {
	return everyNth(1, steps, value)
}

func everyNth(n, steps int, value func(step float64) float64) *series.Curve {
	c := new(series.Curve)
	for step := n; step <= steps; step += n {
		c.Add(metrics.Point{Step: int64(step), Value: value(float64(step))})
	}
	return c
}

func chartOf(c *series.Curve) chart {
	return newCharts([]*inspect.Overview{{Status: new(inspect.Status), Curves: map[string]*series.Curve{"x": c}}})[0]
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
		Curves: map[string]*series.Curve{
			"loss": points(100_000, func(x float64) float64 { return 2 + 4*math.Exp(-x/9000) + math.Sin(x*x)/8 }),
			"lr":   points(100_000, func(x float64) float64 { return 3e-4 * min(x/5000, math.Cos(x/160_000)) }),
			"grad norm": points(100_000, func(x float64) float64 {
				return map[float64]float64{31_000: 5000, 77_000: math.NaN()}[x] + 1 + math.Sin(x*x)/2
			}),
			"val/loss": everyNth(30_000, 90_000, func(x float64) float64 { return 2 + 12_000/x }),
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
	testutil.Equal(t, regexp.MustCompile(`src=|href=|url\(|ZgotmplZ`).FindString(page), "")
	testutil.Equal(t, len(page) < 250<<10, true)
}

func TestNamesStayText(t *testing.T) {
	const hostile = "\"><script>alert(1)</script>\u202e\x1b"
	s := eventful()
	s.Path, s.Reason, s.Warnings, s.Attempts[0].Outcome, s.Checkpoints[0].Damage = hostile, hostile, []string{hostile}, hostile, hostile
	s.Repairs[0].Text, s.Curves[hostile] = hostile, s.Curves["val/loss"]
	s.Config, s.Parent = settings.Values{hostile: hostile}, &catalog.Parent{Run: hostile}
	page := render(t, s) + render(t, s, eventful())
	testutil.WantText(t, page, `<h3>&#34;&gt;&lt;script&gt;alert(1)&lt;/script&gt;\u202e\x1b</h3>`)
	testutil.Equal(t, strings.Count(page, "<script") != 2 || strings.ContainsAny(page, "\u202e\x1b"), false)
}

func TestThePolicyAllowsOnlyThePagesOwnScript(t *testing.T) {
	page := render(t, eventful())
	hash := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<script>(.*)</script>`).FindStringSubmatch(page)[1]))
	testutil.WantText(t, html.UnescapeString(page), "script-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+`'">`)
}

func TestRunsShareTheirAxesAndShowWhatDiffers(t *testing.T) {
	parent, fork := eventful(), eventful()
	parent.Config, fork.Config = settings.Values{"lr": "3e-4", "width": "8"}, settings.Values{"lr": "1e-4", "width": "8", "clip": ""}
	fork.Path, fork.Parent = "runs/low", &catalog.Parent{Run: "runs/lm", StepID: iterstate.StepID{Step: 40_000}}
	fork.Curves = map[string]*series.Curve{"loss": points(120_000, func(float64) float64 { return 50 })}
	runs := []*inspect.Overview{parent, fork}
	testutil.Equal(t, differences(runs), []difference{{"clip", []string{"(absent)", `""`}}, {"lr", []string{"3e-4", "1e-4"}}})
	testutil.WantText(t, render(t, runs...), "runs/lm, step 40000", "forked after step 40000", "<td>1e-4</td>")
	loss := newCharts(runs)[0]
	testutil.Equal(t, [2]int64{loss.Last, int64(len(loss.Plots[0].Curves))}, [2]int64{120_000, 2})
	testutil.Equal(t, loss.Plots[0].Y.lo < 2 && loss.Plots[0].Y.hi > 50, true)
}

func TestASpikeOfOneStepShows(t *testing.T) {
	p := chartOf(points(100_000, func(x float64) float64 { return map[float64]float64{54_321: 9}[x] })).Plots[0]
	testutil.Equal(t, strings.Count(p.Curves[0].Band, "M"), 1)
	testutil.WantText(t, p.Curves[0].Band, p.Y.at(0).String()+"V"+p.Y.at(9).String())
}

func TestAnyValuesStayWithinTheChart(t *testing.T) {
	for _, values := range [][]float64{
		{0}, {7, 7}, {-3, -3}, {math.MaxFloat64, -math.MaxFloat64}, {math.MaxFloat64}, {5e-324, 0}, {1e-300, 1e-300, 1e300}, {1, 1 + 1e-15}, {math.Inf(1), 2}, {2.1, 2.4}, {0.3, 9}, {0, 1e-6, 3e-4},
	} {
		for _, p := range chartOf(points(len(values), func(x float64) float64 { return values[int(x)-1] })).Plots {
			for _, v := range values {
				extreme := p.Y.log && math.Abs(p.Y.lo) > 307 // Few round numbers are left there.
				if y := float64(p.Y.at(v)); !math.IsInf(v, 0) && !(y >= p.Top && y <= p.Bottom) || len(p.Y.Ticks) < 2 && !extreme {
					t.Errorf("of %v, %v is drawn at %v, with the %s ticks %v", values, v, y, p.Scale, p.Y.Ticks)
				}
			}
		}
	}
	c := chartOf(points(1, func(float64) float64 { return math.NaN() }))
	testutil.Equal(t, c.Plots[0].Curves[0].Line, "")
	testutil.Equal(t, c.Readings, []reading{{Caption: "NaN at step 1, 1 not finite", Columns: "1 1 NaN"}})
}

func TestARunWithoutAttemptsHasAPage(t *testing.T) {
	testutil.WantText(t, render(t, &inspect.Overview{Status: &inspect.Status{State: inspect.Dead}}), "none yet", "none to draw")
}
