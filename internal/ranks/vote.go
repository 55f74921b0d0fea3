package ranks

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Request is what a rank wants all ranks to do at one step. If they differ, the
// highest is agreed.
type Request int

// The requests.
const (
	Nothing  Request = iota
	Report           // how the save in the background has ended
	SaveSoon         // at a step far enough ahead that no trainer waits for the vote
	Rehearse         // a save that is not kept
	Save
	Preempt // save and exit
	Stop    // save and end the run
)

// A Voter finds a step at which all ranks act on a request of any one of them.
//
// A trainer must never wait for another rank's trainer, which may be inside a
// collective and waiting for it. So each rank has a goroutine that answers a call
// for votes with a bid: a boundary that its trainer has not passed, and will not
// pass before the result is known. The highest bid wins. No rank can miss that
// step, and a trainer waits only for goroutines that wait for no trainer.
type Voter struct {
	group  *Group
	cancel context.CancelFunc
	exited chan struct{}
	wake   chan struct{}

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced after each vote
	passed   int64         // the last boundary
	passedAt time.Time
	stepTime time.Duration
	retired  bool
	request  Request // not yet put to the vote
	voting   bool
	bid      ballot // while voting
	decided  map[int64]Request
	err      error
}

const voteLabel = "vote"

type ballot struct {
	Step    int64   `json:"step"`
	Request Request `json:"request"`
	Ahead   bool    `json:"ahead"` // the step is later than it need be
}

// StartVoter starts the voter of a rank that stands after a step.
func StartVoter(g *Group, step int64) *Voter {
	ctx, cancel := context.WithCancel(context.Background())
	v := &Voter{
		group: g, cancel: cancel, exited: make(chan struct{}), wake: make(chan struct{}, 1),
		changed: make(chan struct{}), passed: step, decided: make(map[int64]Request),
	}
	go v.run(ctx)
	return v
}

// Close stops the voter. It may be called again.
func (v *Voter) Close() {
	v.cancel()
	<-v.exited
}

// Boundary is called once after each step, with the rank's own request. It returns
// what all ranks are to do here.
func (v *Voter) Boundary(ctx context.Context, step int64, request Request) (Request, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.want(request)
	// A rank that wants this very step waits for its vote, so as to bid it.
	for v.err == nil && (v.request > SaveSoon || v.voting && v.bid.Step <= step) {
		changed := v.changed
		v.mu.Unlock()
		select {
		case <-changed:
			v.mu.Lock()
		case <-ctx.Done():
			v.mu.Lock()
			return Nothing, ctx.Err()
		}
	}
	now := time.Now()
	if !v.passedAt.IsZero() {
		v.stepTime += (now.Sub(v.passedAt) - v.stepTime) / 4
	}
	v.passed, v.passedAt = step, now
	agreed := v.decided[step]
	delete(v.decided, step)
	return agreed, v.err
}

// Retire says that the rank has taken its last step, and that the others have
// saved up to a step. It can still have a request.
func (v *Voter) Retire(saved int64, request Request) {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.decided, func(step int64, _ Request) bool { return step <= saved })
	v.retired = true
	v.want(request)
}

// want calls a vote, unless one that covers the request is under way or decided.
func (v *Voter) want(request Request) {
	covered := slices.Max(append(slices.Collect(maps.Values(v.decided)), v.request))
	if v.voting {
		covered = max(covered, v.bid.Request)
	}
	if request > covered {
		v.request = request
		select {
		case v.wake <- struct{}{}:
		default:
		}
	}
}

func (v *Voter) run(ctx context.Context) {
	defer close(v.exited)
	for {
		request, err := v.awaitCall(ctx)
		if ctx.Err() != nil {
			return
		}
		result, err := Decide(ctx, v.group, voteLabel, v.cast(request), err, func(bids []ballot, err error) (ballot, error) {
			return winner(bids), err
		})
		v.count(result, err)
		if err != nil {
			return
		}
	}
}

func winner(bids []ballot) (result ballot) {
	for _, b := range bids {
		result = ballot{max(result.Step, b.Step), max(result.Request, b.Request), result.Ahead || b.Ahead}
	}
	if result.Ahead {
		result.Request = SaveSoon // A higher request must not be put off. It gets the next vote.
	}
	return result
}

// idleInterval is the least pause between looks for a call, which go on for as
// long as the job does.
const idleInterval = 250 * time.Millisecond

func (v *Voter) interval() time.Duration { return max(v.group.interval(), idleInterval) }

// awaitCall returns once this rank or another has called a vote.
func (v *Voter) awaitCall(ctx context.Context) (Request, error) {
	pause := v.interval()
	if v.group.Leads() {
		pause = idleInterval / 2 // The others hear of a call only through rank 0.
	}
	for {
		v.mu.Lock()
		request := v.request
		v.mu.Unlock()
		if request > Nothing {
			// A call that cannot be made now is made later, unless a trainer waits for it.
			if err := Call(ctx, v.group, voteLabel, request); err == nil || request > SaveSoon {
				return request, err
			}
		}
		select {
		case <-ctx.Done():
			return Nothing, ctx.Err()
		case <-v.wake:
		case <-time.After(pause):
			// A store that fails for a moment is no reason to stop training.
			if request, ok, _ := called[Request](ctx, v.group, voteLabel); ok {
				return request, nil
			}
		}
	}
}

func (v *Voter) cast(call Request) ballot {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.bid = ballot{Step: v.passed + 1, Request: max(call, v.request)}
	switch {
	case v.retired:
		v.bid.Step = v.passed
	case v.bid.Request == SaveSoon && v.stepTime > 0:
		v.bid.Ahead = true
		v.bid.Step += int64(2 * v.interval() / v.stepTime)
	}
	v.voting, v.request = true, Nothing
	return v.bid
}

func (v *Voter) count(result ballot, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.voting, v.err = false, err
	if err == nil {
		v.decided[result.Step] = max(v.decided[result.Step], result.Request)
		v.request = max(v.request, v.bid.Request)
		if v.request <= result.Request {
			v.request = Nothing
		}
	}
	close(v.changed)
	v.changed = make(chan struct{})
}
