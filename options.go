package cairn

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/engine"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

// A ResumeMode says where a run goes on after a crash. A run keeps the mode of
// its first attempt.
type ResumeMode int

const (
	// FromCheckpoint resumes at the newest good checkpoint and repeats the
	// steps since, because weights and data must agree. It is for training, and
	// needs tracked state.
	FromCheckpoint ResumeMode = iota
	// FromCursor resumes after the last step that was done, and repeats only
	// the step that was cut off. It is for inference, evaluation and preprocessing, and
	// allows no tracked state.
	FromCursor
)

func (m ResumeMode) String() string {
	switch m {
	case FromCheckpoint:
		return "FromCheckpoint"
	case FromCursor:
		return "FromCursor"
	}
	return fmt.Sprintf("ResumeMode(%d)", int(m))
}

// A SaveMode says how long a save holds up the trainer. A save that ends the
// attempt is always waited for.
type SaveMode int

const (
	// Sync waits until the checkpoint is committed, and needs no memory.
	Sync SaveMode = iota
	// Async waits for a copy of the state, and writes that in the background.
	Async
	// Overlapped copies in the background too. Each step must call [Run.Fence]
	// before it changes a tracked tensor.
	Overlapped
)

// Never is the [Options.SaveEvery] of a run that makes no regular saves.
const Never = -1

// Options configure a [Run]. The zero value is ready to use. All but Resume,
// Storage and FS may change between attempts, and all but Rank must be the same on
// every rank.
type Options struct {
	// MaxSteps ends the run after that step, counted over all attempts. With
	// zero it runs until the data ends.
	MaxSteps int64
	// Resume says where the run goes on after a crash.
	Resume ResumeMode
	// Storage is where checkpoints and the run's records go. The default is the run's
	// folder, which in any case holds the journal and the output.
	Storage storage.Backend
	// LocalTier is a fast folder on each machine, such as a RAM disk. A save then goes
	// there, and is promoted to the store in the background. After a crash the run resumes
	// from there, and after the loss of a machine from the store. The folder needs room
	// for three checkpoints of the machine's ranks, and several runs may share it.
	// [FromCursor] has no use for it.
	LocalTier string
	// FS is the file system that the run's folder is on, such as one in memory for
	// a test. The default is the operating system's. On any other, the folder is not
	// locked against a second job.
	FS afero.Fs

	// SaveEvery saves after each step that is a multiple of it. A run also
	// saves when it ends, when it is preempted, and on [Run.Save].
	//
	// A run with none of SaveEvery, SaveInterval and SaveAuto saves as with SaveAuto.
	// To turn that off, set SaveEvery to [Never].
	SaveEvery int64
	// SaveInterval saves when that much time has passed since the last save.
	SaveInterval time.Duration
	// SaveAuto saves after four seconds of steps, and then at the interval that
	// loses the least time, given what a save costs and how often this run has crashed.
	SaveAuto bool
	// SaveMode says how long a save holds up the trainer.
	SaveMode SaveMode
	// StoreTimeout is how long a run trains on and tries again while its saves fail
	// with [storage.ErrUnavailable], 30 minutes by default. Any other failure ends the
	// loop: at once, or for a save in the background at the next boundary.
	StoreTimeout time.Duration
	// OnSaveError, if set, decides instead about each failed save, other than one that
	// ends the attempt. If it returns nil the run goes on.
	OnSaveError func(error) error
	// Healthy, if set, is called before each save. An error from it, on any
	// rank, vetoes the save with a warning; if the save was to end the attempt,
	// with an error that wraps [checkpoint.ErrVetoed].
	Healthy func() error
	// Compress stores checkpoints without loss in less room, in a format that other
	// tools cannot open.
	Compress bool

	// Keep is how many of the newest checkpoints are kept: 3 by default, or
	// [checkpoint.KeepAll]. KeepEvery also keeps the steps that are its multiples.
	Keep      int
	KeepEvery int64
	// KeepBest also keeps that many with the lowest value of the metric BestBy,
	// or with HigherIsBetter the highest. A value counts only for the checkpoint
	// of the step in which rank 0 logged it, so a value logged between steps never
	// counts. If BestBy changes, the best checkpoints by the earlier metric stay too.
	KeepBest       int
	BestBy         string
	HigherIsBetter bool
	// Smoothing is the Beta of each metric's exponential average, 0.99 by default.
	Smoothing float64
	// Sink, if set, is handed each step's metrics in the background, as for a dashboard.
	// Only rank 0 uses it, and a drill does not.
	Sink metrics.Sink

	// Rank and World place this process in the job. If World is zero they come
	// from the environment of torchrun, Open MPI, MPICH, Intel MPI, Slurm or Kubernetes,
	// or else there is one rank.
	Rank, World int
	// RankTimeout bounds each wait for other ranks, 10 minutes by default.
	RankTimeout time.Duration
	// Agree, if set, is the job's own all-reduce: it returns the highest value
	// that any rank passes. It is called at every boundary, and takes the place
	// of the votes by which ranks otherwise choose a step to save or stop at.
	Agree func(ctx context.Context, value int) (int, error)

	// Signals preempt the run: it saves at the next step boundary and returns
	// [ErrPreempted]. nil means SIGTERM, SIGINT and SIGUSR1; an empty slice
	// leaves all signals alone.
	Signals []os.Signal
	// SyncEveryStep makes each step wait until the journal is on disk.
	// Otherwise a power loss, unlike a kill, may undo the journal's last second.
	SyncEveryStep bool
	// JournalBytes caps the size of the journal's records, 128 MiB by default.
	JournalBytes int64
	// GC schedules garbage collection from Start until the attempt ends, if its
	// Every is set.
	GC gc.Options
	// Logger gets a line for each resume and save, and warnings of damage and long waits.
	// The default is [slog.Default].
	Logger *slog.Logger
}

func (o Options) config() (engine.Config, error) {
	switch {
	case o.Resume != FromCheckpoint && o.Resume != FromCursor:
		return engine.Config{}, fmt.Errorf("%v is not a resume mode", o.Resume)
	case o.SaveMode < Sync || o.SaveMode > Overlapped:
		return engine.Config{}, fmt.Errorf("%d is not a save mode", o.SaveMode)
	}
	if o.Signals == nil {
		o.Signals = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1}
	}
	return engine.Config{
		Place:    ranks.Place{Rank: o.Rank, World: o.World, Timeout: o.RankTimeout},
		MaxSteps: o.MaxSteps, FromCursor: o.Resume == FromCursor, Storage: o.Storage, FS: o.FS, LocalTier: o.LocalTier,
		GC: o.GC, Smoothing: o.Smoothing, Sink: o.Sink, Agree: o.Agree, Signals: o.Signals, Log: o.Logger,
		Saves: engine.SaveConfig{
			Every: o.SaveEvery, Interval: o.SaveInterval, Auto: o.SaveAuto,
			Background: o.SaveMode != Sync, Overlapped: o.SaveMode == Overlapped,
			StoreTimeout: o.StoreTimeout, OnError: o.OnSaveError,
		},
		Store: checkpoint.Options{
			Keep: o.Keep, KeepEvery: o.KeepEvery, KeepBest: o.KeepBest, BestBy: o.BestBy, HigherIsBetter: o.HigherIsBetter,
			Compress: o.Compress, Healthy: o.Healthy,
		},
		Journal: journal.Options{SyncEveryStep: o.SyncEveryStep, MaxBytes: o.JournalBytes},
	}, nil
}
