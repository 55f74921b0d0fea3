package gomlx

import (
	"fmt"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
)

// allowAnyShapes lifts an executor's limit on its graphs, at which a run would
// otherwise fail whenever its 33rd shape came.
func allowAnyShapes(exec *model.Exec, _ train.GraphType) { exec.SetMaxCache(0) }

// afterEachCall has f called with each graph that an executor has run. Its logger
// is the one hook that is told of them.
func afterEachCall(exec *model.Exec, f func(*graph.Graph)) {
	log := exec.GetNodeLogger()
	exec.SetNodeLogger(func(g *graph.Graph, messages []string, values []*tensors.Tensor, nodes []graph.NodeId) {
		f(g)
		if log != nil {
			log(g, messages, values, nodes)
		}
	})
}

// refuseNewVariables makes a trainer's evaluation fail if its model asks for a
// variable that the store lacks. GoMLX would give it random values.
func refuseNewVariables(trainer *train.Trainer) {
	store := trainer.Store()
	store.SetLoader(sentry{Loader: store.Loader(), scope: scopeOf(trainer.EvalMetrics()[0])})
}

// A sentry is a store's loader, which is asked for each variable that is missing. The
// state of the evaluation's loss is missing until the first graph has built the model, so
// that is the moment at which the model's new variables exist, but have no value yet.
type sentry struct {
	model.Loader // the program's own, or nil
	scope        string
}

func (s sentry) LoadVariable(store *model.Store, name string) (*tensors.Tensor, bool) {
	if within(name, s.scope) {
		for v := range store.IterVariables() {
			if !v.HasValue() {
				// GoMLX takes a graph's faults as panics, and returns them as errors.
				panic(fmt.Errorf("gomlx: %w: the run has ended without a variable %q", ErrModelChanged, v.Path()))
			}
		}
	}
	if s.Loader == nil {
		return nil, false
	}
	return s.Loader.LoadVariable(store, name)
}

func (s sentry) DeleteVariable(store *model.Store, name string) error {
	if s.Loader == nil {
		return nil
	}
	return s.Loader.DeleteVariable(store, name)
}
