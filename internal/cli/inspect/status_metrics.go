package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/metriclog"
)

// A Value is that of a metric in a step.
type Value struct {
	Step  int64  `json:"step"`
	Value Number `json:"value"`
}

// A Number is a float that in JSON may also be one of the strings "NaN", "+Inf" and "-Inf".
type Number float64

// AppendJSON appends what MarshalJSON returns.
func (n Number) AppendJSON(b []byte) []byte {
	if x := float64(n); math.IsNaN(x) || math.IsInf(x, 0) {
		return strconv.AppendQuote(b, fmt.Sprint(x))
	}
	return strconv.AppendFloat(b, float64(n), 'g', -1, 64)
}

// MarshalJSON implements [json.Marshaler].
func (n Number) MarshalJSON() ([]byte, error) { return n.AppendJSON(nil), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (n *Number) UnmarshalJSON(text []byte) error {
	x, err := strconv.ParseFloat(strings.Trim(string(text), `"`), 64)
	*n = Number(x)
	return err
}

func (n Number) String() string { return fmt.Sprintf("%.6g", float64(n)) }

// Values returns the last value of each metric as of the checkpoint.
func (s *Summary) Values() map[string]Value {
	values := make(map[string]Value)
	for name, text := range s.Metrics {
		values[name] = valueOf(s.MetricSteps[name], text)
	}
	return values
}

func valueOf(step int64, text json.RawMessage) Value {
	v := Value{Step: step}
	_ = v.Value.UnmarshalJSON(text) // cairn has written it, and its checksum holds.
	return v
}

// Text gives a value, and its step unless that is the step in question.
func (v Value) Text(step int64) string {
	if v.Step == step {
		return v.Value.String()
	}
	return fmt.Sprintf("%v (step %d)", v.Value, v.Step)
}

// readNewestValues starts from the last record that has them all, so it reads only the end of the history.
func (r *Run) readNewestValues(ctx context.Context, s *Status, h *history) error {
	values, known := make(map[string]Value), int64(0)
	if c := s.Checkpoint; c != nil {
		values, known = c.Values(), c.Step
	}
	if p := h.Progress; p != nil && p.Metrics != nil {
		known = max(known, p.Step)
		for name, m := range p.Metrics {
			if m.Step >= values[name].Step {
				values[name] = valueOf(m.Step, json.RawMessage(m.Value))
			}
		}
	}
	if s.ByCursor && len(s.Attempts) > 1 { // The records lack what was logged between a checkpoint and the cursor that was resumed.
		for _, v := range values {
			if v.Step < last(s.Attempts).From {
				known = min(known, v.Step)
			}
		}
		if len(values) == 0 {
			known = 0
		}
	}
	s.Metrics = values
	return metriclog.Walk(ctx, r.store, metriclog.Query{Attempt: s.newest, ByCursor: s.ByCursor, First: known + 1}, func(es metriclog.Entries) error {
		for _, e := range es {
			if e.Step > values[e.Name].Step {
				values[e.Name] = Value{e.Step, Number(e.Value)}
			}
		}
		return nil
	})
}
