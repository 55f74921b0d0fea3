package inspect

import "fmt"

// The kinds of repair.
const (
	RollbackRepair = "rollback"
	SkipRepair     = "skip"
	AcceptRepair   = "accept"
)

// A Repair is a rollback, a skip or an accept.
type Repair struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
	// Pending is set until an attempt has applied the repair. For a skip, that attempt must have saved.
	Pending bool `json:"pending"`
}

func (o Repair) String() string {
	if o.Pending {
		return o.Kind + " " + o.Text + ": pending"
	}
	return o.Kind + " " + o.Text + ": applied"
}

func (h *history) listRepairs() []Repair {
	list := []Repair{}
	for i, a := range h.attempts {
		if a.isRollback() {
			list = append(list, Repair{RollbackRepair, fmt.Sprintf("from step %d to step %d", a.rolledBackFrom().Step, a.Base().Step), i == len(h.attempts)-1})
		}
	}
	if h.repairs == nil {
		return list
	}
	for _, s := range h.repairs.Skips {
		text := fmt.Sprintf("%s (positions %d to %d)", s.Asked, s.Positions.From, s.Positions.To-1)
		list = append(list, Repair{SkipRepair, text, h.Head.Attempt <= s.After})
	}
	for _, b := range h.repairs.SkippedSamples {
		list = append(list, Repair{SkipRepair, fmt.Sprint("sample ", b.Sample), h.Head.Attempt <= b.After})
	}
	if a := h.repairs.Accept; a != nil {
		from := "the same position"
		if a.FromStart {
			from = "its start"
		}
		list = append(list, Repair{AcceptRepair, fmt.Sprintf("changed data after step %d, from %s", a.Step, from), a.Pipeline == nil})
	}
	return list
}
