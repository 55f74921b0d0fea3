package serve

import (
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cairn/cairn/internal/cli/inspect"
)

var states = []string{"alive", "finished", "preempted", "forked", "dead", "unknown"}

// gauges returns the metrics of some runs. None is a counter, since a rollback or a crash can lower each.
func gauges(members []inspect.Member) prometheus.Gatherer {
	registry, vectors := prometheus.NewRegistry(), make(map[string]*prometheus.GaugeVec)
	for _, m := range members {
		describe(m, func(name, help string, value float64, label ...string) {
			labels := prometheus.Labels{"run": strings.ToValidUTF8(m.Path, "\uFFFD")}
			if label != nil {
				labels[label[0]] = strings.ToValidUTF8(label[1], "\uFFFD")
			}
			if vectors[name] == nil {
				vectors[name] = prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "cairn", Name: name, Help: help}, slices.Collect(maps.Keys(labels)))
				registry.MustRegister(vectors[name])
			}
			vectors[name].With(labels).Set(value)
		})
	}
	return registry
}

// describe calls set for each gauge of a run, with the name and value of its second label if it has one.
func describe(m inspect.Member, set func(name, help string, value float64, label ...string)) {
	set("readable", "1 if the run can be read. Otherwise it has no other metric.", oneIf(m.Status != nil))
	if m.Status == nil {
		return
	}
	for _, state := range states {
		set("state", "1 for the state that the run is in, as cairn status shows it.", oneIf(m.Label() == state), "state", state)
	}
	set("step", "The last step done.", float64(m.Step))
	if m.MaxSteps > 0 {
		set("max_steps", "The step at which the run ends.", float64(m.MaxSteps))
	}
	set("steps_per_second", "The recent rate of a job that is making steps, or else 0.", m.CurrentRate())
	set("stalled_seconds", "How long a live job has had no heartbeat, if that looks like a hang, or else 0.", float64(m.Stalled))
	set("at_risk_steps", "The steps that a crash would lose.", float64(m.AtRisk.Steps))
	set("at_risk_seconds", "The work that a crash would lose.", float64(m.AtRisk.Time))
	if c := m.Checkpoint; c != nil && !c.Created.IsZero() {
		set("checkpoint_step", "The step of the newest checkpoint.", float64(c.Step))
		set("checkpoint_age_seconds", "The time since the newest checkpoint was saved.", float64(m.Ago(c.Created)))
	}
	set("data_wait_seconds", "The time that the trainer has waited for data, in all attempts.", float64(m.Times.Waiting))
	set("restarts", "The attempts after the first.", float64(max(len(m.Attempts)-1, 0)))
	set("goodput_ratio", "The share of the run's time that went to steps which still count.", m.Goodput)
	for name, v := range m.Metrics {
		set("metric", "The newest value that the trainer has logged under a name.", float64(v.Value), "name", name)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
