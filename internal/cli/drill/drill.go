// Package drill implements `cairn drill`: it runs a trainer twice without a break and once
// with kills, and compares the traces that its run writes.
package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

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
	// Guard is the command of a [subprocess.Tree]'s guard.
	Guard []string
	// Log is told of each stage as it begins.
	Log func(text string)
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
	// Each run did that many Steps, on that many Ranks.
	Steps int64 `json:"steps"`
	Ranks int   `json:"ranks"`
	// ResumedAt holds the steps after which the broken run was resumed.
	ResumedAt []int64 `json:"resumed_at"`
	// Compared names all that was compared.
	Compared []Item `json:"compared"`
	// Difference is the first that was found. It is nil if the verdict is Exact.
	Difference *Difference `json:"difference,omitempty"`
}

type drill struct {
	Options
	tree     *subprocess.Tree
	scratch  string
	attempts int
}

// Run carries out a drill in a temporary folder, which it removes.
func Run(ctx context.Context, opts Options) (_ *Result, err error) {
	if err := checkProgram(opts.Command[0]); err != nil {
		return nil, err
	}
	d := &drill{Options: opts}
	if d.scratch, err = os.MkdirTemp("", "cairn-drill-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(d.scratch)) }()
	if d.scratch, err = filepath.Abs(d.scratch); err != nil {
		return nil, err
	}
	if d.tree, err = subprocess.NewTree(opts.Guard); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.tree.Close()) }()
	return d.run(ctx)
}

func (d *drill) run(ctx context.Context) (*Result, error) {
	want, err := d.unbroken(ctx, "first")
	if err != nil {
		return nil, err
	}
	r := &Result{Verdict: Exact, Steps: want.lastStep(), Ranks: len(want), ResumedAt: []int64{}, Compared: d.items(want)}
	if r.Steps < MinSteps {
		return nil, fmt.Errorf("the run is over after step %d, which leaves nothing to resume", r.Steps)
	}
	again, err := d.unbroken(ctx, "second")
	if err != nil {
		return nil, err
	}
	r.Difference = d.compare(want, again, d.Steps)
	if r.Difference != nil {
		r.Verdict = Nondeterministic
		return r, nil
	}

	if err := d.broken(ctx, "broken", want, r); err != nil || r.Verdict != UntrackedState {
		return r, err
	}

	// A trainer that differs from itself only now and then can get this far.
	repeated := *r
	if err := d.broken(ctx, "second broken", want, &repeated); err != nil {
		return nil, err
	}
	if again, err = d.unbroken(ctx, "third"); err != nil {
		return nil, err
	}
	if second := repeated.Difference; second == nil || second.Step != r.Difference.Step || d.compare(want, again, d.Steps) != nil {
		r.Verdict = Nondeterministic
	}
	return r, nil
}

// broken does the run with kills, and records in r how it compares with want.
func (d *drill) broken(ctx context.Context, name string, want trace, r *Result) (err error) {
	runs := filepath.Join(d.scratch, name)
	defer func() { err = errors.Join(err, os.RemoveAll(runs)) }()
	r.ResumedAt = []int64{}
	for i, plan := range brokenPlans(r.Steps, d.Steps) {
		plan.Runs = runs
		if plan.SaveAt > 0 {
			d.Log(fmt.Sprintf("%s run: saving step %d, and killing it after step %d", name, plan.SaveAt, plan.HoldAt))
		} else {
			d.Log(name + " run: resuming to the end")
		}
		got, err := d.attempt(ctx, plan)
		if err != nil {
			return err
		}
		if i > 0 {
			if got.firstStep() == 0 {
				return errors.New("the trainer has started over instead of resuming: it must open the same folder each time")
			}
			r.ResumedAt = append(r.ResumedAt, got.firstStep())
		}
		r.Difference = d.compare(want, got, plan.HoldAt)
		if r.Difference != nil {
			r.Verdict = UntrackedState
			if i == 0 {
				r.Verdict = Nondeterministic
			}
			break
		}
	}
	return nil
}

func (d *drill) unbroken(ctx context.Context, which string) (trace, error) {
	d.Log(fmt.Sprintf("%s unbroken run: %d steps", which, d.Steps))
	plan := drillplan.Plan{Runs: filepath.Join(d.scratch, which), HoldAt: d.Steps}
	t, err := d.attempt(ctx, plan)
	return t, errors.Join(err, os.RemoveAll(plan.Runs))
}

// brokenPlans returns the attempts of the broken run, which ends after steps, at most
// those asked for. Its two checkpoints are at steps without a common factor, so that state
// which is reset every few steps, such as accumulated gradients, is in at least one of them.
func brokenPlans(steps, asked int64) (plans []drillplan.Plan) {
	first := max(steps/3, 1)
	for _, save := range []int64{first, 2*first + 1} {
		if save < steps {
			plans = append(plans, drillplan.Plan{SaveAt: save, HoldAt: min(save+2, 2*save, steps-1)})
		}
	}
	return append(plans, drillplan.Plan{HoldAt: asked})
}
