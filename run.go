package cairn

import (
	"context"
	"io"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/engine"
	"github.com/cairn/cairn/internal/guard"
)

// A Run is a job that lives in a folder. Each time that a program opens and starts it is
// one attempt.
//
// Log, LogWeighted, Metric, Step, MaxSteps, Rank, World, Save, Pin and Stop may be
// called from any goroutine. All else, including the run's [Loop], belongs to one
// goroutine at a time.
type Run struct{ attempt *engine.Attempt }

// Open opens the run in dir, or creates it if dir is missing or empty. It
// refuses a folder that a live job is using, and names that job. Nothing is
// restored before the first batch is asked for, or [Start] is called.
//
// Under `cairn drill`, a scratch folder takes the place of dir, [Options.Storage] and [Options.FS].
func Open(ctx context.Context, dir string, opts Options) (*Run, error) {
	config, err := opts.config()
	if err != nil {
		return nil, engine.FailOpen(dir, opts.Rank, guard.Refuse(err))
	}
	attempt, err := engine.Open(ctx, dir, config)
	if err != nil {
		return nil, err
	}
	return &Run{attempt}, nil
}

// Track adds an item to what the run saves and restores. Every attempt must
// track the same items, before it starts. A mistake is reported by [Start] or
// [Batches], before the first step.
//
// Tracked state may change only within a step: in the body of a loop over
// Batches, or between [Loop.Next] and [Loop.Done].
func (r *Run) Track(name string, item checkpoint.Item) { r.attempt.Track(name, item) }

// Configure records how the trainer is set up, such as its learning rate and its sizes. config is a
// struct, a map, or a set of parsed flags such as [flag.CommandLine]. Each attempt stores rank 0's, and logs how
// it differs from that of the work that it resumes. A mistake is reported as one of [Run.Track] is.
//
// A field's setting has the name of its json tag, or else its own, after those of the fields around it and a dot.
// The tag `cairn:"fixed"` or `cairn:"secret"` marks it as [Fixed] or [Secret] does, and `cairn:"-"` leaves it out.
func (r *Run) Configure(config any, marks ...Mark) {
	var all Mark
	for _, m := range marks {
		all = Mark{append(all.fixed, m.fixed...), append(all.secret, m.secret...)}
	}
	r.attempt.Configure(config, all.fixed, all.secret)
}

// A Mark applies to some settings of [Run.Configure], and to all within them.
type Mark struct{ fixed, secret []string }

// Fixed marks settings that may not change: a resume with other values is refused.
func Fixed(names ...string) Mark { return Mark{fixed: names} }

// Secret marks settings whose values are neither stored nor logged. Those named as credentials
// are, such as "hf-token", "APIKey" or "password", need no mark.
func Secret(names ...string) Mark { return Mark{secret: names} }

// Attach adds a file to each checkpoint, such as a config.json or a tokenizer, which `cairn export`
// writes beside the weights. A resume neither restores nor compares it. Every rank
// calls Attach with the same names before the run starts, and rank 0's content counts.
func (r *Run) Attach(name string, content []byte) { r.attempt.Attach(name, content) }

// Output returns the rank's file of results, such as output/predictions.rank-0.jsonl
// in the run's folder for the name "predictions.jsonl". What a step writes to it is
// there exactly once, whatever happens: a resume cuts off all that the steps to be
// repeated have written, and checks the rest against its checksum. That holds on
// another number of ranks too, if they share the folder.
//
// Every attempt and every rank calls it once, before the run starts. A mistake is
// reported as one of [Run.Track] is. The writer is buffered, safe for concurrent
// use, and fails outside a step. Under [FromCursor] each step that has written
// ends with a sync.
func (r *Run) Output(name string) io.Writer { return r.attempt.Output(name) }

// Step returns the number of steps done, over all attempts. It is 0 until the
// run has started.
func (r *Run) Step() int64 { return r.attempt.Step() }

// Rank returns this process's rank, from 0.
func (r *Run) Rank() int { return r.attempt.Rank }

// World returns the number of ranks.
func (r *Run) World() int { return r.attempt.World }

// MaxSteps returns this attempt's [Options.MaxSteps], which is 0 for no limit.
func (r *Run) MaxSteps() int64 { return r.attempt.MaxSteps }

// Save asks for a checkpoint at the next step boundary. If only some of several
// ranks call it, that is the first boundary that none has passed.
func (r *Run) Save() { r.attempt.Save() }

// Pin is like Save, and that checkpoint is never pruned. On several ranks, only
// rank 0's call pins.
func (r *Run) Pin() { r.attempt.Pin() }

// Fence waits until an [Overlapped] save has copied the tracked tensors. In that
// mode each step must call it before it changes them; if it does not, the save is
// dropped and the loop ends with an error. In other modes it does nothing.
func (r *Run) Fence(ctx context.Context) error { return r.attempt.Fence(ctx) }

// Heartbeat tells a supervisor that the job is alive. Steps, saves and [Evaluate]
// do so themselves: call it during other work that may take minutes, or
// `cairn run` takes the job for hung.
func (r *Run) Heartbeat() { r.attempt.Heartbeat() }

// Stop ends the run at the next step boundary, with a save. A further attempt then
// trains nothing, unless its MaxSteps is higher. If only some of several ranks
// call it, all end at the first boundary that none has passed.
func (r *Run) Stop() { r.attempt.Stop() }

// Close releases the folder, and gives the signals back. It waits for a save in
// the background, but begins none, since the state may be in the middle of a
// step. It may be called again.
func (r *Run) Close() error { return r.attempt.Close() }
