// Package drill conducts `cairn drill`: it runs a trainer twice without a break and once
// with kills, and compares the traces that its run writes.
package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/cli/subprocess"
	"github.com/cairn/cairn/internal/format/drillplan"
)

// MinSteps is the fewest steps that leave room for a save and a kill.
const MinSteps = 2

// Options say what to drill.
type Options struct {
	Command []string
	Steps   int64
	// Ranks is how many copies run. With zero, one runs and is not told its rank.
	Ranks int
	// Ignore holds patterns, as for [path.Match], of the names that are not compared.
	Ignore []string
	// Guard is the command of a [subprocess.Family]'s guard.
	Guard []string
	// Say is told what begins.
	Say func(text string)
}

// A Verdict is the outcome of a drill.
type Verdict string

// The verdicts.
const (
	Exact            Verdict = "exact"
	Nondeterministic Verdict = "nondeterministic"
	UntrackedState   Verdict = "untracked_state"
)

// A Result is what a drill has found.
type Result struct {
	Verdict Verdict `json:"verdict"`
	// Steps were made by each run, on so many Ranks.
	Steps int64 `json:"steps"`
	Ranks int   `json:"ranks"`
	// ResumedAt holds the steps from which the broken run went on.
	ResumedAt []int64 `json:"resumed_at"`
	// Compared names all that was compared.
	Compared []Item `json:"compared"`
	// Difference is the first, unless the verdict is Exact.
	Difference *Difference `json:"difference,omitempty"`
}

type conductor struct {
	Options
	family   *subprocess.Family
	scratch  string
	launches int
}

// Run conducts a drill in a temporary folder, which it removes.
func Run(ctx context.Context, opts Options) (_ *Result, err error) {
	// A launcher or a shell has the program among its arguments.
	for _, word := range slices.Concat(opts.Command[:1], strings.Fields(strings.Join(opts.Command[1:], " "))) {
		if err := checkHeedsPlan(word); err != nil {
			return nil, err
		}
	}
	c := &conductor{Options: opts}
	if c.scratch, err = os.MkdirTemp("", "cairn-drill-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.scratch)) }()
	if c.scratch, err = filepath.Abs(c.scratch); err != nil {
		return nil, err
	}
	if c.family, err = subprocess.NewFamily(exec.Command(opts.Guard[0], opts.Guard[1:]...)); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.family.Close()) }()
	return c.conduct(ctx)
}

func (c *conductor) conduct(ctx context.Context) (*Result, error) {
	want, err := c.unbroken(ctx, "first")
	if err != nil {
		return nil, err
	}
	r := &Result{Verdict: Exact, Steps: want.lastStep(), Ranks: len(want), ResumedAt: []int64{}, Compared: c.items(want)}
	if r.Steps < MinSteps {
		return nil, fmt.Errorf("the run is over after step %d, which leaves nothing to resume", r.Steps)
	}
	again, err := c.unbroken(ctx, "second")
	if err != nil {
		return nil, err
	}
	if r.Difference = c.compare(want, again, c.Steps); r.Difference != nil {
		r.Verdict = Nondeterministic
		return r, nil
	}

	if err := c.broken(ctx, "broken", want, r); err != nil || r.Verdict != UntrackedState {
		return r, err
	}

	// A trainer that differs from itself only now and then can get this far.
	repeated := *r
	if err := c.broken(ctx, "second broken", want, &repeated); err != nil {
		return nil, err
	}
	if again, err = c.unbroken(ctx, "third"); err != nil {
		return nil, err
	}
	if d := repeated.Difference; d == nil || d.Step != r.Difference.Step || c.compare(want, again, c.Steps) != nil {
		r.Verdict = Nondeterministic
	}
	return r, nil
}

// broken makes the run with kills, and fills in how that compares.
func (c *conductor) broken(ctx context.Context, name string, want trace, r *Result) (err error) {
	runs := filepath.Join(c.scratch, name)
	defer func() { err = errors.Join(err, os.RemoveAll(runs)) }()
	r.ResumedAt = []int64{}
	for i, plan := range brokenPlans(r.Steps, c.Steps) {
		plan.Runs = runs
		if plan.SaveAt > 0 {
			c.Say(fmt.Sprintf("%s run: saving step %d, and killing it after step %d", name, plan.SaveAt, plan.HoldAt))
		} else {
			c.Say(name + " run: resuming to the end")
		}
		got, err := c.launch(ctx, plan)
		if err != nil {
			return err
		}
		if i > 0 {
			if got.firstStep() == 0 {
				return errors.New("the trainer has started over instead of resuming: it must open the same folder each time")
			}
			r.ResumedAt = append(r.ResumedAt, got.firstStep())
		}
		if r.Difference = c.compare(want, got, plan.HoldAt); r.Difference != nil {
			r.Verdict = UntrackedState
			if i == 0 {
				r.Verdict = Nondeterministic
			}
			break
		}
	}
	return nil
}

func (c *conductor) unbroken(ctx context.Context, which string) (trace, error) {
	c.Say(fmt.Sprintf("%s unbroken run: %d steps", which, c.Steps))
	plan := drillplan.Plan{Runs: filepath.Join(c.scratch, which), HoldAt: c.Steps}
	t, err := c.launch(ctx, plan)
	return t, errors.Join(err, os.RemoveAll(plan.Runs))
}

// brokenPlans returns the launches of the broken run, for one that makes some steps of
// those asked for. Its two checkpoints are at steps without a common factor, so that state
// which is reset every few steps, such as accumulated gradients, is live in at least one.
func brokenPlans(steps, asked int64) (plans []drillplan.Plan) {
	first := max(steps/3, 1)
	for _, save := range []int64{first, 2*first + 1} {
		if save < steps {
			plans = append(plans, drillplan.Plan{SaveAt: save, HoldAt: min(save+2, 2*save, steps-1)})
		}
	}
	return append(plans, drillplan.Plan{HoldAt: asked})
}
