package gomlx

import (
	"fmt"
	"iter"

	"github.com/gomlx/gomlx/ml/model"

	"github.com/cairn/cairn/checkpoint"
)

// namedVariables yields variables under the names that a checkpoint has for them.
type namedVariables = iter.Seq2[string, *model.Variable]

// renewalAdvice ends the error for a variable whose shape has changed.
const renewalAdvice = "to start a resized layer afresh, raise its scope in Options.Versions"

// A stash holds the tensors of an item between their load and their use.
type stash map[string]checkpoint.RawTensor

// item returns a checkpoint item that saves the variables and loads into s.
func (s *stash) item(variables namedVariables, allowNaN func(name string) bool) checkpoint.Item {
	return checkpoint.TensorFuncs(
		func() (ts checkpoint.Tensors, err error) {
			err = guard(func() (err error) { ts, err = views(variables, allowNaN); return err })
			return ts, err
		},
		func(loaded map[string]checkpoint.RawTensor) error { *s = loaded; return nil },
	)
}

func views(variables namedVariables, allowNaN func(name string) bool) (checkpoint.Tensors, error) {
	ts := make(checkpoint.Tensors)
	for name, v := range variables {
		if _, twice := ts[name]; twice {
			return nil, fmt.Errorf("two variables are named %q", name)
		}
		value, err := v.Value()
		if err == nil {
			ts[name], err = view(value)
		}
		if err != nil {
			return nil, fmt.Errorf("variable %q: %w", name, err)
		}
		if allowNaN != nil && allowNaN(name) {
			ts[name] = ts[name].AllowNaN()
		}
	}
	return ts, nil
}

// put moves a tensor from the stash to a variable, which it creates if need be.
func (s stash) put(key string, store *model.Store, path string) (*model.Variable, error) {
	raw, ok := s[key]
	if !ok {
		return nil, fmt.Errorf("the checkpoint lists the variable %q, but lacks its tensor", key)
	}
	delete(s, key) // A large model is then never held twice.
	value, err := adopt(raw)
	if err != nil {
		return nil, fmt.Errorf("variable %q: %w", key, err)
	}
	v := store.GetVariable(path)
	if v == nil {
		return store.CreateVariable(path, value)
	}
	if !v.Shape().Equal(value.Shape()) {
		return nil, fmt.Errorf("%w: variable %q is %s in the checkpoint, but %s in the model; %s", ErrModelChanged, key, value.Shape(), v.Shape(), renewalAdvice)
	}
	return v, v.SetValuePreservingOld(value) // The old one may be the user's own.
}
