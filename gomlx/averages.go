package gomlx

import (
	"fmt"
	"strings"

	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/metric"
)

// averages are the variables of a trainer's training metrics. GoMLX gives their
// scopes random names, so they are stored by each metric's place and name.
type averages struct {
	trainer *train.Trainer
	loaded  stash
}

func scopeOf(m metric.Interface) string { return model.JoinPath("/", metric.Scope, m.ScopeName()) }

func averagePrefix(i int, m metric.Interface) string { return fmt.Sprintf("%d/%s/", i, m.Name()) }

func (a *averages) all(yield func(string, *model.Variable) bool) {
	for i, m := range a.trainer.TrainMetrics() {
		scope := a.trainer.Store().Scope(scopeOf(m))
		for v := range scope.IterVariables() {
			if v.Scope() == scope.Scope() && v.HasValue() && !yield(averagePrefix(i, m)+v.Name(), v) {
				return
			}
		}
	}
}

// restore must follow the reset with which GoMLX begins a loop. Metrics may come
// and go between attempts, and a new one starts from nothing.
func (a *averages) restore() error {
	for i, m := range a.trainer.TrainMetrics() {
		for key := range a.loaded {
			name, ok := strings.CutPrefix(key, averagePrefix(i, m))
			if !ok {
				continue
			}
			v, err := a.loaded.put(key, a.trainer.Store(), model.JoinPath(scopeOf(m), name))
			if err != nil {
				return err
			}
			v.SetTrainable(false)
		}
	}
	return nil
}
