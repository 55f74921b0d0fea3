package gomlx

import (
	"fmt"
	"slices"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
)

// variables are those of a trainer that a checkpoint holds.
//
// GoMLX creates a variable when a graph first asks for it, so nothing says in
// advance which ones a program has. They are all restored, and the first step
// then shows whether they are the ones that it uses.
type variables struct {
	trainer *train.Trainer
	opts    Options
	layout  layout // after the last step; empty before the first
	// versions holds the highest of Options.Versions with which a step was trained.
	versions map[string]int
	// declared holds the variables that the program made before the run's first step.
	declared layout
}

// all yields the variables in the order of their creation.
func (vs *variables) all(yield func(string, *model.Variable) bool) {
	transient := transientIn(vs.trainer)
	for v := range vs.trainer.Store().IterVariables() {
		if v.HasValue() && !transient(v.Path()) && !yield(v.Path(), v) {
			return
		}
	}
}

// part returns the variables that are the optimizer's, or else the model's. They
// are saved apart, so that an export holds only the model's.
func (vs *variables) part(optimizer bool) namedVariables {
	return func(yield func(string, *model.Variable) bool) {
		adams := vs.describe(nil).adamScopes()
		for name, v := range vs.all {
			if isOptimizerState(name, adams) == optimizer && !yield(name, v) {
				return
			}
		}
	}
}

// restore creates the variables that were loaded. GoMLX's own way, a loader that
// supplies each on demand, would leave a finished run without them, and would
// make every one trainable.
func (vs *variables) restore(loaded stash) error {
	if len(vs.layout) == 0 {
		vs.declared = vs.describe(nil) // No step has been saved, so the model is as the program makes it.
		return nil
	}
	renewed := vs.renewed(vs.layout)
	vs.layout = slices.DeleteFunc(vs.layout, func(e entry) bool { return renewed(e.path()) })
	for _, e := range vs.layout {
		v, err := loaded.put(e.path(), vs.trainer.Store(), e.path())
		if err != nil {
			return err
		}
		v.SetTrainable(e.Trainable)
	}
	return vs.match(vs.describe(nil).usingAlso(vs.layout))
}

// renewed picks the variables of l, with their moments, whose version the program
// has raised since the last step.
func (vs *variables) renewed(l layout) func(name string) bool {
	adams := l.adamScopes()
	return func(name string) bool {
		for scope, version := range vs.opts.Versions {
			if version > vs.versions[rooted(scope)] && within(ownerOf(name, adams), scope) {
				return true
			}
		}
		return false
	}
}

// describe describes the variables as they are after a step that ran those graphs.
func (vs *variables) describe(graphs []*graph.Graph) (l layout) {
	for _, v := range vs.all {
		l = append(l, entry{v.Scope(), v.Name(), v.Trainable, slices.ContainsFunc(graphs, v.InUseByGraph)})
	}
	return l
}

// match explains how the variables have changed since the last step, unless the options allow it.
func (vs *variables) match(now layout) error {
	renewed := vs.renewed(now)
	return vs.layout.match(now, func(name string) bool { return vs.opts.Varies(name) || renewed(name) })
}

// advance takes the layout after a step, unless the model has changed or has a
// variable that no checkpoint could hold.
func (vs *variables) advance(now layout) error {
	if !slices.Equal(now, vs.layout) {
		if err := vs.check(now); err != nil {
			return err
		}
	}
	vs.layout = now
	for scope, version := range vs.opts.Versions {
		vs.versions[rooted(scope)] = max(vs.versions[rooted(scope)], version)
	}
	return nil
}

func (vs *variables) check(now layout) error {
	for name, v := range vs.all {
		if _, ok := storedAs[v.DType()]; !ok {
			return fmt.Errorf("variable %q cannot be saved: safetensors has no type for %s", name, v.DType())
		}
	}
	if len(vs.layout) > 0 {
		return vs.match(now)
	}
	// Pretrained weights under a wrong name would leave the model with random ones.
	var unused []string
	used := now.usage()
	for _, e := range vs.declared {
		if !used[e.path()] && !isOptimizerState(e.path(), nil) && !vs.opts.Varies(e.path()) {
			unused = append(unused, e.path())
		}
	}
	if len(unused) > 0 {
		return fmt.Errorf("the store came with variables that the model does not use: %s; correct their names, delete them, or allow them in Options.Varies", some(unused))
	}
	return nil
}
