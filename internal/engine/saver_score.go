package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/metrics"
)

// A scorer gives checkpoints the value of the metric BestBy. A value counts only for the
// weights that it was measured on, so it must be logged within the step that is saved.
type scorer struct {
	*env
	summaries *summaries
	// early is the last step that began with a value already logged. Such a value is of
	// the weights before the step.
	early  int64
	warned bool
}

// option returns the score for the save of a step, if it has one.
func (s *scorer) option(ctx context.Context, step, newest int64, saved map[string]metrics.Summary) checkpoint.SaveOption {
	m, logged := saved[s.Store.BestBy]
	if logged && m.Step == step && step != s.early {
		return checkpoint.Scored(m.Value)
	}
	if logged && m.Step != step && m.Step > newest {
		s.warnUnsaved(ctx, "log it in a step that is saved, or call Save on all ranks")
	}
	return checkpoint.SaveOption{}
}

func (s *scorer) beginStep(ctx context.Context) {
	if s.Store.BestBy == "" {
		return
	}
	if m, _ := s.summaries.get(s.Store.BestBy); m.Step > s.Step() {
		s.early = s.Step() + 1
		s.warnUnsaved(ctx, "log it within a step, before its Done")
	}
}

func (s *scorer) warnUnsaved(ctx context.Context, remedy string) {
	if !s.warned && s.Leads() {
		s.warned = true
		s.Log.WarnContext(ctx, "a score has no checkpoint: "+remedy, "metric", s.Store.BestBy, "step", s.Step())
	}
}

// warnIfNeverLogged is called when the run is over, and catches a misspelt name.
func (s *scorer) warnIfNeverLogged(ctx context.Context) {
	all := s.summaries.snapshot()
	if _, ok := all[s.Store.BestBy]; !ok && s.Store.BestBy != "" && s.Leads() {
		s.Log.WarnContext(ctx, "BestBy was never logged, so no checkpoint is kept as the best",
			"metric", s.Store.BestBy, "logged", slices.Sorted(maps.Keys(all)))
	}
}
