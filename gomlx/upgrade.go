package gomlx

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"

	"github.com/cairn/cairn/checkpoint"
)

// upgradeVariables gives the variables of a checkpoint from GoMLX v0.27 the names,
// types and shapes that they have now.
func upgradeVariables(l layout, loaded stash) (layout, error) {
	adams := l.adamScopes()
	old := maps.Clone(loaded)
	for name, raw := range old {
		if owner := ownerOf(name, adams); !inEnsemble(owner, old) {
			raw.Shape = flattenOutputs(owner, raw.Shape)
			loaded[name] = raw
		}
	}
	return renameOwn(l, loaded)
}

// inEnsemble reports whether a variable's layer has weights of [members, in, out] and biases of [members, out], which stay so.
func inEnsemble(name string, loaded stash) bool {
	scope, _ := model.SplitPath(name)
	weights, biases := loaded[model.JoinPath(scope, "weights")].Shape, loaded[model.JoinPath(scope, "biases")].Shape
	return len(weights) > 1 && len(biases) > 0 && weights[1] != biases[0]
}

// flattenOutputs returns a variable's dimensions. A dense layer, such as those of
// attention, now has one axis for all of its outputs. The elements keep their order.
func flattenOutputs(name string, dims []int) []int {
	scope, base := model.SplitPath(name)
	if layer := model.BasePath(scope); layer != "dense" && layer != "fnn_output_layer" {
		return dims
	}
	inputs, ok := map[string]int{"weights": 1, "biases": 0}[base]
	if !ok || len(dims) <= inputs+1 {
		return dims
	}
	outputs := 1
	for _, n := range dims[inputs:] {
		outputs *= n
	}
	return append(dims[:inputs:inputs], outputs)
}

// renameOwn renames GoMLX's own variables. With T for the scope of the context
// that the trainer was given, these have changed:
//
//	T/global_step                             /global_step
//	T/optimizers/learning_rate                /optimizers/learning_rate
//	T/optimizers/cosine_schedule/global_step  /optimizers/cosine_schedule/step
//	T/AdamOptimizer/global_step               /AdamOptimizer/step
//	/#rngState                                /#rngState_philox
//
// A "step" is no longer an integer, but has the type of the learning rate.
func renameOwn(l layout, loaded stash) (layout, error) {
	t := l.trainerScope()
	rate := model.JoinPath("/", optimizer.Scope, optimizer.ParamLearningRate)
	rateType := loaded[model.JoinPath(t, rate)].DType
	renamed := map[string]string{
		model.JoinPath(t, globalStepName): globalStepName,
		model.JoinPath(t, rate):           rate,
		"/#rngState":                      "/" + model.RNGStateVariablePrefix + compute.RNGPhilox.String(),
	}
	const counter = "step"
	for _, scope := range append(l.adamScopes(), model.JoinPath("/", optimizer.Scope, cosineschedule.Scope)) {
		renamed[model.JoinPath(t, scope, globalStepName)] = model.JoinPath(scope, counter)
	}

	// Asking for the step or the rate outside of T made an idle variable, which has the new name.
	l = slices.DeleteFunc(l, func(e entry) bool { return t != "/" && (e.path() == globalStepName || e.path() == rate) })
	for i, e := range l {
		name, raw := renamed[e.path()], loaded[e.path()]
		if name == "" {
			continue
		}
		l[i].Scope, l[i].Name = model.SplitPath(name)
		if l[i].Name == counter {
			var err error
			raw, err = convertCount(raw, rateType)
			if err != nil {
				return nil, fmt.Errorf("variable %q of GoMLX v0.27: %w", e.path(), err)
			}
		}
		delete(loaded, e.path())
		loaded[name] = raw
	}
	return l, nil
}

// trainerScope returns the outermost scope in which the steps of v0.27 counted themselves.
func (l layout) trainerScope() (scope string) {
	for _, e := range l {
		if e.Name == optimizer.GlobalStepVariableName && e.Used && (scope == "" || len(e.Scope) < len(scope)) {
			scope = e.Scope
		}
	}
	return scope
}

func convertCount(count checkpoint.RawTensor, to checkpoint.DType) (checkpoint.RawTensor, error) {
	var n int64
	if _, err := binary.Decode(count.Data, binary.LittleEndian, &n); err != nil {
		return count, err
	}
	if to == checkpoint.F16 || to == checkpoint.BF16 {
		return count, fmt.Errorf("this GoMLX would count the steps in %s, in which the count and any schedule soon stand still: finish the run with the old version", to)
	}
	dtype, err := typeOf(to)
	if err != nil {
		return count, err
	}
	data, err := bytesOf(tensors.MustFromAnyValue(shapes.CastAsDType(n, dtype)))
	return checkpoint.RawTensor{DType: to, Data: data}, err
}

// upgrade gives the averages of GoMLX v0.27 the keys that they have now. It had other
// names for its two moving losses, and the second is now there only on request.
func (a *averages) upgrade() {
	const total, main = "Moving Average Loss", "Moving Average Loss (no-reg)"
	renamer := strings.NewReplacer("1/"+total+"+Regularization/", "1/"+total+"/", "2/"+total+"/", "2/"+main+"/")
	upgraded := make(stash)
	for key, raw := range a.loaded {
		_, key, _ = strings.Cut(renamer.Replace(key), "/")
		for i, m := range a.trainer.TrainMetrics() {
			if name, ok := strings.CutPrefix(key, m.Name()+"/"); ok {
				upgraded[averagePrefix(i, m)+name] = raw
			}
		}
	}
	a.loaded = upgraded
}
