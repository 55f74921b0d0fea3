package supervise

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cairn/cairn/internal/format/rundir"
)

// run has all nodes start the command, and returns when all have stopped and the record is complete.
func (o *outcome) run(ctx context.Context, in instruction) {
	o.record.Started, o.record.Pauses = time.Now().UTC(), o.watchdog.longest
	o.store(ctx)
	o.instruct(in)
	o.runID, o.nodes, o.hosts = o.last, make([]startReport, o.Place.Nodes), make([]string, o.Place.Nodes)

	var limit time.Duration
	v := o.await(ctx, 0, func(v view) bool {
		o.takeReports(ctx, v)
		limit = o.watchdog.overdue(healthOf(o.nodes))
		return limit > 0 || o.allEnded(v) || o.preempting(v) || o.broken()
	})
	if o.preempting(v) {
		o.signalled = o.signal(v) != 0
		o.instruct(instruction{Do: doSave, Signal: cmp.Or(o.signal(v), o.passed())})
		o.await(ctx, 0, func(v view) bool {
			o.takeReports(ctx, v)
			limit = o.watchdog.overdue(healthOf(o.nodes))
			return limit > 0 || o.allEnded(v)
		})
	}
	if limit > 0 {
		o.dumpStacks(ctx, limit)
	}
	o.instruct(instruction{Do: doStop})
	o.takeReports(ctx, o.awaitDone(ctx))
	if ctx.Err() != nil {
		o.after = o.before
		return // Another leader has taken over, and this one must not write.
	}

	o.after = o.snapshot(ctx)
	for _, n := range o.nodes {
		maps.Copy(o.after.Cursors, n.Cursors) // The node's folder may be its own.
	}
	o.completeRecord()
	o.store(ctx)
}

// takeReports keeps the latest report of each member about this start, and notes the first to go.
func (o *outcome) takeReports(ctx context.Context, v view) {
	attempt := o.record.Attempt
	for node, p := range v.peers {
		if p.Supervisor == o.members[node] {
			o.hosts[node] = p.Report.Host
			if p.Report.Start.Run == o.runID {
				o.nodes[node] = p.Report.Start
			}
		}
		if o.gone(v, node) && !o.nodes[node].Ended && o.lost == nil {
			o.lost = &node
		}
		for _, r := range o.nodes[node].Health.Ranks {
			attempt = max(attempt, r.Attempt)
		}
	}
	if attempt != o.record.Attempt {
		o.record.Attempt = attempt
		o.store(ctx)
	}
}

// store writes the start's record. No resume depends on it.
func (o *outcome) store(ctx context.Context) {
	if o.board.view().replaced {
		return // The start's number may be the successor's too.
	}
	if err := rundir.Write(ctx, o.local, rundir.StartName(o.record.Number), o.record); err != nil {
		o.logf("cannot record this start: %v", err)
	}
}

func (o *outcome) allEnded(v view) bool {
	for node, n := range o.nodes {
		// A node that missed the start has gone straight on to a later instruction.
		missed := n.Run != o.runID && v.peers[node].Report.Done.Number > o.runID.Number
		if !n.Ended && !missed && !o.gone(v, node) {
			return false
		}
	}
	return true
}

func (o *outcome) preempting(v view) bool {
	return o.signal(v) != 0 || o.passed() != 0 || slices.ContainsFunc(o.exits(), exit.preempted)
}

// broken reports whether the job has lost a rank.
func (o *outcome) broken() bool {
	return o.lost != nil || o.startError() != nil || slices.ContainsFunc(o.exits(), exit.failed)
}

func (o *outcome) dumpStacks(ctx context.Context, limit time.Duration) {
	o.hang = new(explainHang(healthOf(o.nodes), limit, o.Place.Nodes*o.copies()))
	note := fmt.Sprintf("no heartbeat for %v; asking for a goroutine dump", limit)
	o.logf("%s", note)
	o.instruct(instruction{Do: doFreeze, Note: note})
	o.awaitDone(ctx)
	o.instruct(instruction{Do: doDump})
	o.awaitDone(ctx)
}
