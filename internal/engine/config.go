package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/format/settings"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

// A Config is cairn.Options, sorted by the parts that use them. [Open] checks it, and fills in the defaults.
type Config struct {
	ranks.Place
	MaxSteps   int64
	FromCursor bool
	Storage    storage.Backend // nil for the run's folder
	FS         afero.Fs        // nil for the operating system's
	LocalTier  string          // empty for none
	Saves      SaveConfig
	Store      checkpoint.Options
	Journal    journal.Options
	GC         gc.Options
	Smoothing  float64
	Agree      func(ctx context.Context, value int) (int, error)
	Sink       metrics.Sink
	Signals    []os.Signal
	// Preemption, if set, has the effect of one of the Signals when it ends.
	Preemption context.Context
	// Trainer is this process by default.
	Trainer Trainer
	Log     *slog.Logger
}

// A Trainer is the process that makes the steps. Locks and reports name it, so that
// users know whom to signal.
type Trainer struct {
	PID   int             `json:"pid"`
	Args  []string        `json:"args"`
	Build settings.Values `json:"build"`
}

// A SaveConfig says when and how to save.
type SaveConfig struct {
	Every    int64
	Interval time.Duration
	Auto     bool
	// Background writes regular saves behind the steps, and Overlapped copies the
	// tensors there too.
	Background, Overlapped bool
	StoreTimeout           time.Duration
	OnError                func(error) error
}

func (c *Config) check() error {
	switch s := c.Saves; {
	case s.Every < -1 || min(c.MaxSteps, c.Journal.MaxBytes, int64(s.Interval), int64(s.StoreTimeout)) < 0:
		return fmt.Errorf("SaveEvery (%d), SaveInterval (%v), StoreTimeout (%v), MaxSteps (%d) and JournalBytes (%d) cannot be negative, but for Never",
			s.Every, s.Interval, s.StoreTimeout, c.MaxSteps, c.Journal.MaxBytes)
	case min(c.GC.Every, c.GC.MemoryLimit) < 0:
		return fmt.Errorf("GC.Every (%d) and GC.MemoryLimit (%d) cannot be negative", c.GC.Every, c.GC.MemoryLimit)
	case (c.Store.KeepBest > 0) != (c.Store.BestBy != ""):
		return errors.New("KeepBest and BestBy go together")
	case !(c.Smoothing >= 0 && c.Smoothing <= 1):
		return fmt.Errorf("Options.Smoothing is %v, but must be from 0 to 1", c.Smoothing)
	case c.World == 0 && c.Rank != 0:
		return fmt.Errorf("Options.Rank is %d, but Options.World is not set", c.Rank)
	}
	return nil
}

// complete checks the settings, and fills in the defaults.
func (c *Config) complete() error {
	err := c.check()
	if err == nil && c.World == 0 {
		c.Rank, c.World, err = ranks.FromEnvironment(os.Getenv)
	}
	if err != nil {
		return err
	}
	c.Smoothing, c.Saves.StoreTimeout = cmp.Or(c.Smoothing, 0.99), cmp.Or(c.Saves.StoreTimeout, 30*time.Minute)
	c.Saves.Auto = c.Saves.Auto || c.Saves.Every == 0 && c.Saves.Interval == 0
	if c.FromCursor {
		c.LocalTier = ""
	}
	if c.Preemption == nil {
		c.Preemption = context.Background()
	}
	if c.Trainer.PID == 0 {
		c.Trainer = Trainer{os.Getpid(), os.Args, settings.Build()}
	}
	c.Log = cmp.Or(c.Log, slog.Default())
	if c.World > 1 {
		c.Log = c.Log.With("rank", c.Rank)
	}
	c.Store.Rank, c.Store.World, c.Store.RankTimeout = c.Rank, c.World, c.Timeout
	c.Store.PromoteTimeout, c.Store.Logger, c.Journal.Logger = c.Saves.StoreTimeout, c.Log, c.Log
	return c.Check()
}
