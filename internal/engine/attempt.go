// Package engine carries out one attempt at a run. Package cairn is its public face.
//
// To follow an attempt from top to bottom, read these files in order:
//
//	attempt.go  open the folder, and start
//	resume.go   find the starting point, and restore it
//	step.go     hand out a batch, finish the step, and act at its boundary
//	saver.go    decide on a save, gather its items, and survive its failure
//	end.go      make the last save, and record the outcome
//
// The [Attempt] calls its parts, and no part calls the Attempt. Each part owns its
// state, and uses only the parts that are listed after it:
//
//	saver        when to save, and the saves that have been made
//	outputFile   the file of results that holds each step once
//	input        the loader, and its place at the last boundary
//	history      the stored values of the metrics
//	status       the record that cairn status reads
//	coordinator  what the ranks have agreed
//	runJournal   the record of batches, and the cursor
//	summaries    the averages of the metrics
//
// All of them share an env: the settings, the folder, the signals, the step, and the
// rank's health, which its supervisor watches.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/ranks/health"
)

var errClosed = errors.New("cairn: the run is closed")

// A phase is how far an attempt has come.
//
//	opened → resumed → atBoundary ⇄ inStep
//	   ↓         ↓          ↓          ↓
//	refused    ended      ended      ended
//
// Any phase can be followed by closed.
type phase int

const (
	opened     phase = iota // state can be tracked
	resumed                 // state is restored, and no batch has been asked for
	atBoundary              // between two steps
	inStep                  // the trainer has a batch, and may change the tracked state
	ended                   // no step will follow
	refused                 // the resume has failed
	closed
)

// An env is what the parts of an attempt share.
type env struct {
	Config
	folder  *folder
	store   *checkpoint.Store
	tracked checkpoint.State
	runtime checkpoint.Item // nil for none
	// DataPlace is the rank and the world size, unless the trainer sets it before Start.
	DataPlace DataPlace
	// attached holds an item for each attached file, and described the trainer's configuration.
	attached  checkpoint.State
	described settings.Description
	signals   *signals // nil before Start
	health    *health.Tracker
	// step counts the steps that are done, over all attempts. Only the Attempt sets it.
	step atomic.Int64
}

// Step returns the number of steps that are done.
func (e *env) Step() int64 { return e.step.Load() }

func (e *env) alone() bool { return e.World == 1 }

// An Attempt is one process's part in a run, from Open to Close. Its exported methods
// are documented on cairn.Run.
type Attempt struct {
	*env
	phase phase
	// result is what all further calls return, in the phases ended and refused.
	result error
	// misuse is a mistake in a call of Track or Output, kept for a call that can return it.
	misuse error
	// number is 0 before the attempt is recorded, and once its end is.
	number int
	end    rundir.End
	// stopped is set once the decision to stop the run is durable.
	stopped bool
	// panicked is set while the body of a loop runs, and stays so if that never returns.
	panicked bool

	// Any goroutine may set these.
	stopAsked, saveAsked, pinAsked, abandoned atomic.Bool

	stopReports func()
	summaries   *summaries
	output      *outputFile
	tracer      *tracer // nil outside a drill

	// These are nil before Start.
	saver   *saver
	input   *input
	history *history
	status  *status
	peers   *coordinator
	journal *runJournal
	sink    *sink        // nil without one
	gc      *gc.Schedule // also without Config.GC
}

// Open locks the run in dir, and writes nothing else.
func Open(ctx context.Context, dir string, c Config) (*Attempt, error) {
	if err := c.complete(); err != nil {
		return nil, FailOpen(dir, c.Rank, guard.Refuse(err))
	}
	a, err := open(ctx, dir, c)
	if err != nil {
		return nil, FailOpen(dir, c.Rank, err)
	}
	return a, nil
}

func open(ctx context.Context, dir string, c Config) (*Attempt, error) {
	tracer, dir, err := redirectForDrill(dir, &c)
	if err != nil {
		return nil, err
	}
	e := &env{Config: c, tracked: make(checkpoint.State), health: health.NewTracker(c.Rank, c.World, c.Trainer.PID)}
	e.DataPlace = DataPlace{Rank: c.Rank, World: c.World}
	if e.folder, err = openFolder(ctx, dir, c); err != nil {
		return nil, err
	}
	if c.LocalTier != "" {
		if e.Store.LocalTier, err = e.folder.openTier(c.LocalTier); err != nil {
			return nil, err
		}
	}
	if e.store, err = checkpoint.Open(ctx, e.folder.link, e.Store); err != nil {
		return nil, err
	}
	if _, _, err := e.folder.identities(ctx, e.store); err != nil {
		return nil, err
	}
	if err := e.folder.lock(ctx, c.Rank, c.Trainer); err != nil {
		return nil, err
	}
	return &Attempt{
		env: e, stopReports: health.Send(e.folder.dir, e.report),
		summaries: newSummaries(c.Smoothing), output: &outputFile{env: e}, tracer: tracer,
	}, nil
}

// Track adds an item to the tracked state.
func (a *Attempt) Track(name string, item checkpoint.Item) {
	_, twice := a.tracked[name]
	switch {
	case a.misuse != nil:
	case a.phase != opened:
		a.misuse = fmt.Errorf("cairn: %q is tracked after the run has started, too late to be restored", name)
	case twice:
		a.misuse = fmt.Errorf("cairn: %q is tracked twice", name)
	case strings.HasPrefix(name, rundir.ItemPrefix):
		a.misuse = fmt.Errorf("cairn: cannot track %q: names that start with %q are reserved", name, rundir.ItemPrefix)
	default:
		a.tracked[name] = item
	}
}

// TrackRuntime sets the state that a framework keeps behind the trainer's back, such as its random
// generators. It is saved and restored with the tracked state, but compared with nothing: a generator
// that the trainer does not use is seeded anew in each process.
func (a *Attempt) TrackRuntime(item checkpoint.Item) { a.runtime = item }

// Output returns the rank's file of results.
func (a *Attempt) Output(name string) io.Writer {
	file, err := newOutput(name)
	switch {
	case a.misuse != nil:
	case a.phase != opened || a.output.File != nil:
		a.misuse = errors.New("cairn: Output can be called only once, and before the run starts")
	case err != nil:
		a.misuse = err
	default:
		a.output.File = file
	}
	return file
}

// Start resumes the run, unless it has done so with the same loader.
func (a *Attempt) Start(ctx context.Context, data Loader) error {
	switch {
	case a.phase == closed:
		return errClosed
	case a.phase == opened:
	case a.input.Loader != data:
		return errors.New("cairn: the run has been started with another loader")
	case a.phase == refused:
		return a.result
	default:
		return nil
	}
	if err := a.checkStart(); err != nil {
		a.noteRefusal(guard.Refuse(err))
		return err
	}
	a.assemble(data)

	ctx, done := a.signals.shield(ctx)
	defer done()
	defer guard.Remind(func(waited time.Duration) {
		a.Log.InfoContext(ctx, "still resuming", "store", a.folder.backend, "waited", waited)
	})()
	a.phase = resumed
	if err := a.noteError(guard.HideEOF(a.resume(ctx))); err != nil {
		a.phase, a.result = refused, err
		a.noteRefusal(err)
		a.releaseProcess()
		return err
	}
	return nil
}

// checkStart reports the mistakes that must stop an attempt before it writes.
func (a *Attempt) checkStart() error {
	switch {
	case a.misuse != nil:
		return a.misuse
	case !a.FromCursor && len(a.tracked) == 0:
		return errors.New("cairn: nothing is tracked, so a resume would skip data with fresh weights: call Track, or resume FromCursor")
	case a.FromCursor && len(a.tracked) > 0:
		return errors.New("cairn: FromCursor cannot restore tracked state to the step that it resumes at: use FromCheckpoint")
	case len(a.tracked) > 0:
		return a.tracked.Check()
	}
	return nil
}

// assemble makes the parts, each from those before it.
func (a *Attempt) assemble(data Loader) {
	e := a.env
	e.signals = watchSignals(e.Preemption, e.Signals, e.folder.backend.Signal)
	a.journal = &runJournal{env: e}
	a.peers = &coordinator{env: e}
	a.status = &status{env: e, peers: a.peers, summaries: a.summaries, stats: data.Stats, due: make(chan struct{}, 1)}
	a.history = &history{env: e, status: a.status}
	a.input = &input{env: e, Loader: data, control: data.Control()}
	a.saver = &saver{
		env: e, output: a.output, input: a.input, history: a.history, status: a.status, peers: a.peers,
		journal: a.journal, summaries: a.summaries, pinAsked: &a.pinAsked, newest: -1,
	}
}

// usable returns the reason why the attempt cannot go on, if there is one.
func (a *Attempt) usable() error {
	switch {
	case a.phase == closed:
		return errClosed
	case a.misuse != nil:
		return a.misuse
	}
	return a.result
}

// Stop asks to end the run at the next boundary.
func (a *Attempt) Stop() { a.stopAsked.Store(true) }

// Save asks for a checkpoint at the next boundary.
func (a *Attempt) Save() { a.saveAsked.Store(true) }

// Pin asks for a checkpoint that is never pruned.
func (a *Attempt) Pin() {
	a.pinAsked.Store(true)
	a.Save()
}

// Fence waits until an overlapped save has copied the tracked tensors.
func (a *Attempt) Fence(ctx context.Context) error {
	if a.saver == nil {
		return nil
	}
	return a.saver.fence(ctx)
}

// Heartbeat tells a supervisor that the job is alive. Once the loop is over, it also
// says that no further heartbeat is to be expected.
func (a *Attempt) Heartbeat() {
	a.health.Heartbeat()
	if a.journal != nil && !a.journal.closed.Load() {
		a.journal.heartbeat(a.result != nil)
	}
}
