package supervise

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
)

// firstPause is the wait before a restart. It doubles while there is no progress.
const (
	firstPause = 100 * time.Millisecond
	maxPause   = 30 * time.Second
)

// A leader decides for all nodes when the command starts, is killed, and is given up.
type leader struct {
	*supervisor
	last     instructionID
	watchdog watchdog
	// members names the supervisor of each node, as of the last gathering. Once a member is
	// lost or replaced, the leader waits for it no longer.
	members []string
	// signalled is set once a supervisor has been seen with a signal. It may have been killed since.
	signalled bool
}

func newLeader(s *supervisor) *leader {
	return &leader{supervisor: s, last: instructionID{Leader: rand.Text()}, watchdog: watchdog{policy: s.policy, doubt: 1}}
}

// lead returns once all nodes know how the job has ended.
func (l *leader) lead(ctx context.Context) {
	l.instruct(instruction{Do: doStop})
	v, err := l.keepRunning(ctx)
	if err != nil {
		v.Error = err.Error()
	}
	// A node that got a signal while the job came to its end need not come back.
	v.Signalled = (v.Preempted || err != nil) && (l.signalled || l.signal(l.board.view()) != 0)
	l.noteMembers(l.board.view())
	l.instruct(instruction{Do: doExit, Exit: v})
	l.awaitDone(ctx)
}

// keepRunning starts the command until it succeeds, is preempted or is given up.
func (l *leader) keepRunning(ctx context.Context) (verdict, error) {
	// Earlier starts set no mark, since a rollback may have undone their steps.
	var best highWater
	starts, _ := rundir.Starts(ctx, l.local) // The job reports an unreadable folder better.
	now, number := l.snapshot(ctx), slices.Max(append(starts, 0))
	if last, _ := rundir.Read[rundir.Start](ctx, l.local, rundir.StartName(number)); last != nil {
		l.watchdog.longest = last.Pauses
	}
	addr := l.masterAddr(ctx)
	var note string
	for restarts, pause, wait := 0, firstPause, time.Duration(0); ; restarts++ {
		if err := l.gather(ctx, wait); err != nil {
			return verdict{}, fmt.Errorf("%w; %s", err, l.resumeAdvice(now))
		}
		number++
		o := &outcome{leader: l, record: rundir.Start{Number: number}, before: now}
		o.run(ctx, instruction{Do: doRun, Note: note, Run: runDetails{l.shape(), number, now.Attempt, addr, ranks.MasterPort(ctx)}})
		now = o.after
		if v, over, err := o.verdict(ctx); over {
			return v, err
		}
		progressed := best.raise(now)
		if progressed {
			restarts, pause = 0, firstPause
		}
		if restarts >= l.policy.Restarts {
			return verdict{}, fmt.Errorf("%s; giving up after %d restarts without progress\n%s", o.summary(), restarts, o.diagnosis())
		}
		l.watchdog.endStart(o.hang != nil, progressed)
		l.logf("%s; restarting in %v", o.summary(), pause)
		note, wait, pause = o.summary()+"; restarting", pause, min(2*pause, maxPause)
	}
}

func (l *leader) instruct(in instruction) {
	l.last.Number++
	in.ID = l.last
	l.board.post(true, func(own *notice) { own.Instruction = in })
}

// await returns once done is true of the board, or when the limit has passed, unless that is 0.
func (l *leader) await(ctx context.Context, limit time.Duration, done func(view) bool) view {
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	for {
		v := l.board.view()
		if done(v) || ctx.Err() != nil {
			return v
		}
		select {
		case <-v.changed:
		case <-ctx.Done():
		}
	}
}

// joined reports whether a node is alive, and has taken an instruction of this leader.
func (l *leader) joined(v view, node int) bool {
	return !v.lost(node) && v.peers[node].Report.Done.Leader == l.last.Leader
}

func (l *leader) noteMembers(v view) {
	l.members = make([]string, len(v.peers))
	for node, p := range v.peers {
		if node == 0 || l.joined(v, node) {
			l.members[node] = p.Supervisor
		}
	}
}

func (l *leader) gone(v view, node int) bool {
	return v.lost(node) || l.members[node] == "" || v.peers[node].Supervisor != l.members[node]
}

// awaitDone waits until the members have carried out the last instruction.
func (l *leader) awaitDone(ctx context.Context) view {
	return l.await(ctx, 0, func(v view) bool {
		for node, p := range v.peers {
			if !l.gone(v, node) && p.Report.Done != l.last {
				return false
			}
		}
		return true
	})
}

// signal returns a signal that some supervisor of the job has got, or 0.
func (l *leader) signal(v view) (sig syscall.Signal) {
	for node, p := range v.peers {
		if node == 0 || l.joined(v, node) {
			sig = cmp.Or(sig, p.Report.Signal)
		}
	}
	return sig
}

// gather waits for a pause, and until every node has stopped and is ready for a start.
func (l *leader) gather(ctx context.Context, pause time.Duration) (err error) {
	var missing []int
	look := func(v view) bool {
		missing = nil
		for node, p := range v.peers {
			switch {
			case !l.joined(v, node) || p.Report.Done != l.last:
				missing = append(missing, node)
			case p.Report.Shape != l.shape():
				err = shapeError(node, p.Report.Shape, l.shape())
			}
		}
		if sig := l.signal(v); sig != 0 {
			err = fmt.Errorf("%s while waiting to start the command", signalName(sig))
		}
		return err != nil
	}
	if pause > 0 {
		l.await(ctx, pause, look)
	}
	ready := func(v view) bool { return look(v) || len(missing) == 0 }
	v := l.await(ctx, min(time.Second, l.policy.NodeTimeout), ready)
	if !ready(v) {
		l.logf("waiting for %s, for up to %v", l.nodeNames(missing), l.policy.NodeTimeout)
		v = l.await(ctx, l.policy.NodeTimeout, ready)
	}
	switch {
	case err != nil || ctx.Err() != nil:
		return errors.Join(err, ctx.Err())
	case len(missing) > 0 && l.members != nil:
		return fmt.Errorf("%s was lost, and no replacement has come in %v", l.nodeNames(missing), l.policy.NodeTimeout)
	case len(missing) > 0:
		return fmt.Errorf("%s has not come in %v: %s", l.nodeNames(missing), l.policy.NodeTimeout, l.meetingAdvice())
	}
	l.noteMembers(v)
	return nil
}

func (l *leader) nodeNames(nodes []int) string {
	return "node" + strings.TrimPrefix(ranks.Names(nodes, l.Place.Nodes), "rank")
}

func (s *supervisor) resumeAdvice(now *inspect.Snapshot) string {
	return fmt.Sprintf("continue from step %d with: cairn resume %s", now.ResumeStep(), quote(s.dir))
}

// A highWater is the furthest that a run has come.
type highWater struct {
	steps int64 // summed over the ranks, since they need not be at the same step
	saved int64
}

// raise reports whether a snapshot shows progress beyond the mark.
func (h *highWater) raise(now *inspect.Snapshot) bool {
	var steps int64
	for _, mark := range now.Cursors {
		steps += mark.Step
	}
	was := *h
	*h = highWater{max(h.steps, steps), max(h.saved, now.Head.Step)}
	return *h != was
}
