package gomlx

import (
	"fmt"
	"strings"

	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
)

// averages are the variables of a trainer's training metrics. GoMLX gives their
// scopes random names, so they are stored by each metric's place and name.
type averages struct {
	trainer *train.Trainer
	loaded  stash
}

func scopeOf(trainer *train.Trainer, m metrics.Interface) *mlcontext.Context {
	return trainer.Context().In(metrics.Scope).In(m.ScopeName())
}

func averagePrefix(i int, m metrics.Interface) string { return fmt.Sprintf("%d/%s/", i, m.Name()) }

func (a *averages) all(yield func(string, *mlcontext.Variable) bool) {
	for i, m := range a.trainer.TrainMetrics() {
		scope := scopeOf(a.trainer, m)
		for v := range scope.IterVariablesInScope() {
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
			v, err := a.loaded.put(key, scopeOf(a.trainer, m), name)
			if err != nil {
				return err
			}
			v.SetTrainable(false)
		}
	}
	return nil
}
