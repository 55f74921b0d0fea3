package rundir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/storage"
)

// An Identity is written by a run's first attempt. If the checkpoints are kept
// in another store, both places hold it, which ties them together.
type Identity struct {
	ID     string `json:"id"`
	Resume string `json:"resume"`
	// In the local folder's record, Storage describes that other store, and Folder is
	// where the last attempt found the record.
	Storage string `json:"storage,omitempty"`
	Folder  Folder `json:"folder,omitzero"`
}

// FromCursor reports whether the run resumes after its last step, not its last
// checkpoint. It is false for a nil Identity.
func (id *Identity) FromCursor() bool { return id != nil && id.Resume == "FromCursor" }

// A Stop records that the trainer ended the run by its own choice. It is stored before
// the step's checkpoint, and applies only to an attempt that resumes at that step.
type Stop struct {
	Attempt  int   `json:"attempt"`
	Step     int64 `json:"step"`
	MaxSteps int64 `json:"max_steps"`
}

// An Outcome says how an attempt ended.
type Outcome string

// The outcomes. An attempt that was killed has none.
const (
	Finished    Outcome = "finished"    // at the end of the data or the budget
	Stopped     Outcome = "stopped"     // by Run.Stop
	Preempted   Outcome = "preempted"   // by a signal, after a save
	Failed      Outcome = "failed"      // with an error of cairn's
	Interrupted Outcome = "interrupted" // closed before any of these
)

// Complete reports whether the attempt left no step to do.
func (o Outcome) Complete() bool { return o == Finished || o == Stopped }

// An End is what an attempt stores last.
type End struct {
	Outcome Outcome   `json:"outcome"`
	Step    int64     `json:"step"`
	Time    time.Time `json:"time"`
	Error   string    `json:"error,omitempty"`
	// Waited is how long the trainer waited for batches, in seconds.
	Waited float64 `json:"waited_for_data"`
}

// EndName is the name of an attempt's End within the store.
func EndName(attempt int) string {
	return fmt.Sprintf("%s/%06d.end.json", catalog.AttemptsDir, attempt)
}

// Progress is how far an attempt has come. Its rank 0 stores it when it is ready to
// train, every ten seconds, and at its end.
type Progress struct {
	// Began is when the attempt was ready to train the steps after From.
	Began    time.Time `json:"began"`
	From     int64     `json:"from"`
	MaxSteps int64     `json:"max_steps"`
	// Found is the cursor at that time. The earlier attempt that it names may have been
	// killed before it could record that step itself.
	Found LastStep `json:"found,omitzero"`
	// Time is when the record was made.
	Time time.Time `json:"time"`
	// Step ended at StepTime, and Batches were taken up to it, over all attempts.
	Step     int64     `json:"step"`
	StepTime time.Time `json:"step_time,omitzero"`
	Batches  int64     `json:"batches"`
	// Rate is in steps a second, over the latest steps.
	Rate float64 `json:"rate"`
	// These are the seconds that the trainer has spent outside its steps.
	Waited     float64 `json:"waited_for_data"`
	Saving     float64 `json:"saving"`
	Evaluating float64 `json:"evaluating"`
	// Metrics holds the last value of each metric.
	Metrics map[string]Latest `json:"metrics,omitempty"`
	// Batching describes the batch size.
	Batching string `json:"batching,omitempty"`
	// Silent lists the ranks whose heartbeat has stopped.
	Silent []int   `json:"silent,omitempty"`
	Outage *Outage `json:"outage,omitempty"`
	Replay *Replay `json:"replay,omitempty"`
	// Local lists the checkpoints that are only in the local tier, oldest first.
	Local []LocalCheckpoint `json:"local,omitempty"`
}

// Latest is the last value of a metric. That is text, since JSON has no NaN.
type Latest struct {
	Step  int64  `json:"step"`
	Value string `json:"value"`
}

// A LocalCheckpoint is in the local tier of each machine.
type LocalCheckpoint struct {
	iterstate.StepID
	Created time.Time `json:"created,omitzero"`
}

// An Outage is a fault of the store that a job is waiting out. While it lasts, rank 0
// also keeps it in the run's own folder, where it can be read without the store.
type Outage struct {
	Attempt int       `json:"attempt"`
	Since   time.Time `json:"since"`
	Error   string    `json:"error"`
	// Step is the last step done, and Saved the step of the newest checkpoint, or -1.
	Step  int64 `json:"step"`
	Saved int64 `json:"saved_step"`
}

// A Replay is how the values that repeated steps have logged compare with the first time.
type Replay struct {
	// The steps from First to Last have been compared.
	First int64 `json:"first_step"`
	Last  int64 `json:"last_step"`
	// Differences holds the first difference of each metric that differs.
	Differences []Difference `json:"differences"`
}

// A Difference is a value that a repeated step has logged, and the value of the first time.
// Both are text, since JSON has no NaN.
type Difference struct {
	Metric string `json:"metric"`
	Step   int64  `json:"step"`
	Was    string `json:"was"`
	Now    string `json:"now"`
}

// A LastStep is the last step of an attempt, and when that step ended.
type LastStep struct {
	iterstate.StepID
	StepTime time.Time `json:"step_time,omitzero"`
}

// ProgressName is the name of an attempt's Progress within the store.
func ProgressName(attempt int) string {
	return fmt.Sprintf("%s/%06d.progress.json", catalog.AttemptsDir, attempt)
}

// A FirstBatch is the digest of an attempt's first batch. Under FromCursor it is used while the
// newest checkpoint has no batch digest, since the cursors' work then builds on this batch.
type FirstBatch struct {
	Attempt int `json:"attempt"`
	iterstate.BatchDigest
}

// A Command is what `cairn run` was asked to run. The environment is left out,
// because it holds secrets.
type Command struct {
	Args []string `json:"args"`
	// Concealed is set if credentials have been taken out of Args, which then cannot be run.
	Concealed bool   `json:"concealed,omitempty"`
	Dir       string `json:"dir"` // to run it in
	// Run is where the run's folder was, which is where Args will look for it.
	Run string `json:"run"`
	// Policy is nil in a record that leaves it to the defaults.
	Policy *Policy `json:"policy,omitempty"`
}

// A Policy says how a command is supervised. A limit of zero is none, unless said otherwise.
type Policy struct {
	// Nodes is how many supervisors act together. Zero means one.
	Nodes int `json:"nodes,omitempty"`
	// Ranks is how many copies run on each node. With zero one runs, which on a lone node is not told a rank.
	Ranks int `json:"ranks"`
	// MeetAt is the store through which the supervisors talk, if that is not the run's folder.
	MeetAt string `json:"meet_at,omitempty"`
	// NodeTimeout is how long they wait for a node that is missing.
	NodeTimeout time.Duration `json:"node_timeout_ns"`
	// LogBytes caps the size of each node's logs.
	LogBytes int64 `json:"log_bytes"`
	// Restarts is how many restarts in a row may fail to make progress.
	Restarts int `json:"restarts"`
	// HangTimeout is how long the job may go without a heartbeat. With zero that follows
	// from the job's own step times, unless IgnoreHangs is set.
	HangTimeout time.Duration `json:"hang_timeout_ns"`
	IgnoreHangs bool          `json:"ignore_hangs,omitempty"`
	// BusyTimeout takes its place in start-up, in saves and after the last step.
	// Zero leaves it to be derived from HangTimeout.
	BusyTimeout time.Duration `json:"busy_timeout_ns"`
	// Grace is how long a preempted job has to save and end.
	Grace time.Duration `json:"grace_ns"`
}

// A Record is any of the JSON files that this package describes.
type Record interface {
	Identity | Stop | End | Command | Start | Repairs | Progress | Outage | FirstBatch | Config
}

// Read returns the record in a file, or nil if there is no such file.
func Read[T Record](ctx context.Context, b storage.Backend, name string) (*T, error) {
	record, err := checkedjson.Read[T](ctx, b, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &record, nil
}

// Write durably stores a record.
func Write[T Record](ctx context.Context, b storage.Backend, name string, record T) error {
	return b.Put(ctx, name, checkedjson.Write(record))
}
