package gomlx

import (
	"slices"
	"strings"

	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"
)

// This file holds what the adapter knows of the names that GoMLX gives its own variables.

const (
	// lastStepName is the variable in which GoMLX's schedules look up the end.
	lastStepName   = train.TrainerAbsoluteScope + "/" + train.TrainLastStepVarName
	globalStepName = "/" + optimizer.GlobalStepVariableName

	// Adam keeps the moments of "/a/b" in a scope of its own, as in "/AdamOptimizer/a/b_1st_moment".
	firstMoment, secondMoment = "_1st_moment", "_2nd_moment"
)

// rooted returns the one spelling of a scope.
func rooted(scope string) string { return model.JoinPath("/", scope) }

// within reports whether name is the scope itself, or lies in it.
func within(name, scope string) bool {
	scope = rooted(scope)
	return scope == "/" || name == scope || strings.HasPrefix(name, scope+"/")
}

// transientIn picks the variables that GoMLX has only for its own bookkeeping: the
// last step, which each attempt sets; the sums of gradients, which are zero at a
// boundary; and the state of this or any other trainer's metrics.
func transientIn(trainer *train.Trainer) func(name string) bool {
	var scopes []string
	for _, m := range slices.Concat(trainer.TrainMetrics(), trainer.EvalMetrics()) {
		scopes = append(scopes, scopeOf(m)+"/")
	}
	scopes = append(scopes, "/"+train.AccumulatedGradientsScope+"/")
	return func(name string) bool {
		_, ofMetric, _ := strings.Cut(name, "/"+metric.Scope+"/")
		return name == lastStepName || strings.Contains(ofMetric, "_uuid_") ||
			slices.ContainsFunc(scopes, func(scope string) bool { return strings.HasPrefix(name, scope) })
	}
}

// adamScopes returns the top scopes that hold moments. A program may choose their names.
func (l layout) adamScopes() (scopes []string) {
	for _, e := range l {
		if !e.Trainable && e.Scope != "/" && strings.HasSuffix(e.Name, secondMoment) {
			top, _, _ := strings.Cut(e.Scope[1:], "/")
			scopes = append(scopes, "/"+top)
		}
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

// isOptimizerState reports whether a variable is needed only to go on training.
func isOptimizerState(name string, adamScopes []string) bool {
	return name == globalStepName || strings.HasPrefix(name, "/"+model.RNGStateVariablePrefix) || within(name, optimizer.Scope) ||
		slices.ContainsFunc(adamScopes, func(scope string) bool { return within(name, scope) })
}

// ownerOf returns the variable that a moment belongs to, and any other name as it is.
func ownerOf(name string, adamScopes []string) string {
	for _, scope := range adamScopes {
		for _, suffix := range []string{firstMoment, secondMoment} {
			if within(name, scope) && strings.HasSuffix(name, suffix) {
				return name[len(scope) : len(name)-len(suffix)]
			}
		}
	}
	return name
}
