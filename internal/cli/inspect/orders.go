package inspect

import "fmt"

// The kinds of order.
const (
	RollbackOrder = "rollback"
	SkipOrder     = "skip"
	AcceptOrder   = "accept"
)

// An Order is a rollback, a skip or an accept.
type Order struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
	// Pending is set until a launch has taken it, or for a skip has saved since.
	Pending bool `json:"pending"`
}

func (o Order) String() string {
	if o.Pending {
		return o.Kind + " " + o.Text + ": pending"
	}
	return o.Kind + " " + o.Text + ": applied"
}

func (e *evidence) listOrders() []Order {
	list := []Order{}
	for i, a := range e.attempts {
		if a.isRollback() {
			list = append(list, Order{RollbackOrder, fmt.Sprintf("from step %d to step %d", a.left().Step, a.Base().Step), i == len(e.attempts)-1})
		}
	}
	if e.orders == nil {
		return list
	}
	for _, s := range e.orders.Skips {
		text := fmt.Sprintf("%s (positions %d to %d)", s.Asked, s.Positions.From, s.Positions.To-1)
		list = append(list, Order{SkipOrder, text, e.head.Attempt <= s.After})
	}
	for _, b := range e.orders.Bans {
		list = append(list, Order{SkipOrder, fmt.Sprint("sample ", b.Sample), e.head.Attempt <= b.After})
	}
	if a := e.orders.Accept; a != nil {
		from := "the same position"
		if a.FromStart {
			from = "its start"
		}
		list = append(list, Order{AcceptOrder, fmt.Sprintf("changed data after step %d, from %s", a.Step, from), a.Pipeline == nil})
	}
	return list
}
