package gomlx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/graph"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
)

// lastStepName is the variable in which GoMLX's schedules look up the end.
var lastStepName = mlcontext.JoinScope(train.TrainerAbsoluteScope, train.TrainLastStepVarName)

// A model is the variables of a trainer that a checkpoint holds.
//
// GoMLX creates a variable when a graph first asks for it, so nothing says in
// advance which ones a program has. They are all restored, and the first step
// then shows whether they are the ones that it uses.
type model struct {
	trainer *train.Trainer
	varies  func(name string) bool
	layout  layout // after the last step; empty before the first
	loaded  stash
}

// all yields the variables in the order of their creation.
func (m *model) all(yield func(string, *mlcontext.Variable) bool) {
	var metricScopes []string
	for _, metric := range slices.Concat(m.trainer.TrainMetrics(), m.trainer.EvalMetrics()) {
		metricScopes = append(metricScopes, scopeOf(m.trainer, metric).Scope())
	}
	for v := range m.trainer.Context().IterVariables() {
		if v.HasValue() && !transient(v) && !slices.Contains(metricScopes, v.Scope()) && !yield(v.ScopeAndName(), v) {
			return
		}
	}
}

// transient reports whether GoMLX has a variable only for its own bookkeeping:
// the last step, which each attempt sets; a sum of gradients, which is zero at a
// boundary; or the state of any trainer's metric.
func transient(v *mlcontext.Variable) bool {
	name := v.ScopeAndName()
	_, metric, _ := strings.Cut(name, "/"+metrics.Scope+"/")
	return name == lastStepName || strings.HasPrefix(name, "/"+train.AccumulatedGradientsScope+"/") || strings.Contains(metric, "_uuid_")
}

// restore creates the variables that were loaded. GoMLX's own way, a loader that
// supplies each on demand, would leave a finished run without them, and would
// make every one trainable.
func (m *model) restore() error {
	defer clear(m.loaded)
	if len(m.layout) == 0 {
		return nil // No step has been saved, so the model is as the program makes it.
	}
	ctx := m.trainer.Context()
	for _, e := range m.layout {
		v, err := m.loaded.put(e.fullName(), ctx.InAbsPath(e.Scope), e.Name)
		if err != nil {
			return err
		}
		v.SetTrainable(e.Trainable)
	}
	m.trainer.SetContext(ctx.Checked(false)) // or building the graph would find them taken
	return m.layout.match(m.describe(nil).usingAlso(m.layout), m.varies)
}

// describe describes the variables as they are after a step that ran those graphs.
func (m *model) describe(graphs []*graph.Graph) (l layout) {
	for _, v := range m.all {
		l = append(l, entry{v.Scope(), v.Name(), v.Trainable, slices.ContainsFunc(graphs, v.InUseByGraph)})
	}
	return l
}

// advance takes the layout after a step, unless the model has changed or has a
// variable that no checkpoint could hold.
func (m *model) advance(now layout) error {
	if slices.Equal(now, m.layout) {
		return nil
	}
	if len(m.layout) > 0 {
		if err := m.layout.match(now, m.varies); err != nil {
			return err
		}
	}
	for name, v := range m.all {
		if _, ok := storedAs[v.DType()]; !ok {
			return fmt.Errorf("variable %q cannot be saved: safetensors has no type for %s", name, v.DType())
		}
	}
	m.layout = now
	return nil
}
