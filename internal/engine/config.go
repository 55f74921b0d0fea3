package engine

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/gc"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/metrics"
	"github.com/cairn/cairn/storage"
)

// A Config is cairn.Options, checked and with the defaults filled in.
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
	Log        *slog.Logger
}

// A SaveConfig says when and how to save. The zero value makes no regular saves.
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
