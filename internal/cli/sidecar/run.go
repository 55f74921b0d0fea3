package sidecar

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/engine"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/storage"
)

func (s *session) requests() map[string]handler {
	return map[string]handler{
		"open": handle(s.open), "track": handle(s.track), "configure": handle(s.configure), "attach": handle(s.attach),
		"data place": handle(s.setDataPlace), "output": handle(s.openOutput), "heartbeat": handle(s.heartbeat), "loader": handle(s.addFeed), "close loader": handle(s.closeFeed),
		"start": handle(s.start), "batches": handle(s.train), "evaluate": handle(s.evaluate), "iterate": handle(s.iterate),
	}
}

// The runOptions are those of cairn.Options that Python has. Times are in seconds.
type runOptions struct {
	Dir     string         `json:"dir"`
	Trainer engine.Trainer `json:"trainer"`
	place
	LogLevel slog.Level `json:"log_level"`

	MaxSteps     int64   `json:"max_steps"`
	FromCursor   bool    `json:"from_cursor"`
	Storage      string  `json:"storage"`
	LocalTier    string  `json:"local_tier"`
	SaveEvery    int64   `json:"save_every"`
	SaveInterval float64 `json:"save_interval"`
	StoreTimeout float64 `json:"store_timeout"`
	RankTimeout  float64 `json:"rank_timeout"`
	Compress     bool    `json:"compress"`

	Keep           int    `json:"keep"`
	KeepEvery      int64  `json:"keep_every"`
	KeepBest       int    `json:"keep_best"`
	BestBy         string `json:"best_by"`
	HigherIsBetter bool   `json:"higher_is_better"`
}

// A place is zero unless torch.distributed has given one.
type place struct {
	Rank  int `json:"rank"`
	World int `json:"world"`
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (s *session) open(ctx context.Context, o runOptions) (_ place, err error) {
	slog.SetLogLoggerLevel(o.LogLevel)
	c := engine.Config{
		Place:    ranks.Place{Rank: o.Rank, World: o.World, Timeout: seconds(o.RankTimeout)},
		MaxSteps: o.MaxSteps, FromCursor: o.FromCursor, LocalTier: o.LocalTier, Preemption: s.preemption, Trainer: o.Trainer,
		Saves: engine.SaveConfig{Every: o.SaveEvery, Interval: seconds(o.SaveInterval), StoreTimeout: seconds(o.StoreTimeout), Background: true},
		Store: checkpoint.Options{
			Keep: o.Keep, KeepEvery: o.KeepEvery, KeepBest: o.KeepBest, BestBy: o.BestBy, HigherIsBetter: o.HigherIsBetter, Compress: o.Compress,
		},
	}
	if o.Storage != "" {
		if c.Storage, err = storage.Open(ctx, o.Storage); err != nil {
			return place{}, err
		}
	}
	if s.attempt, err = engine.Open(ctx, o.Dir, c); err != nil {
		return place{}, err
	}
	s.opened <- s.attempt
	if !o.FromCursor {
		s.attempt.TrackRuntime(s.state.runtime(ctx))
	}
	return place{s.attempt.Rank, s.attempt.World}, nil
}

type tracking struct {
	Name         string `json:"name"`
	PerRank      bool   `json:"per_rank"`
	FromRankZero bool   `json:"from_rank_zero"`
	Optional     bool   `json:"optional"`
	// Drop says that the trainer no longer has the object.
	Drop bool `json:"drop"`
}

func (s *session) track(ctx context.Context, t tracking) (none, error) {
	for name, item := range s.state.object(ctx, t.Name) {
		switch {
		case t.Drop:
			item = checkpoint.Optional(checkpoint.Drop(checkpoint.Tensors{}, ""))
		case t.PerRank:
			item = checkpoint.PerRank(item)
		case t.FromRankZero:
			item = checkpoint.FromRankZero(item)
		}
		if t.Optional {
			item = checkpoint.Optional(item)
		}
		s.attempt.Track(name, item)
	}
	return none{}, nil
}

type configuration struct {
	// Settings holds the text of each, by its dotted name.
	Settings map[string]string `json:"settings"`
	Fixed    []string          `json:"fixed"`
	Secret   []string          `json:"secret"`
}

func (s *session) configure(_ context.Context, c configuration) (none, error) {
	s.attempt.Configure(c.Settings, c.Fixed, c.Secret)
	return none{}, nil
}

type attachment struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

func (s *session) attach(_ context.Context, a attachment) (none, error) {
	s.attempt.Attach(a.Name, a.Content)
	return none{}, nil
}

func (s *session) openOutput(_ context.Context, name string) (none, error) {
	s.output = s.attempt.Output(name)
	return none{}, nil
}

func (s *session) setDataPlace(_ context.Context, p engine.DataPlace) (none, error) {
	s.attempt.DataPlace = p
	return none{}, nil
}

func (s *session) heartbeat(context.Context, none) (none, error) {
	s.attempt.Heartbeat()
	return none{}, nil
}

// The notes are the calls that need no answer. They come with the trainer's next message, so that
// any of its threads and signal handlers can make them.
type notes struct {
	Logged []weighted `json:"logged"`
	Output [][]byte   `json:"output"`
	Save   bool       `json:"save"`
	Pin    bool       `json:"pin"`
	Stop   bool       `json:"stop"`
	// Preempt repeats what the lifeline has said, which may not have been read yet.
	Preempt bool `json:"preempt"`
}

// A weighted is a value of a metric.
type weighted struct {
	Name   string `json:"name"`
	Value  number `json:"value"`
	Weight number `json:"weight"`
}

func (s *session) applyNotes(n *notes) error {
	for _, m := range n.Logged {
		s.attempt.LogMetric(m.Name, float64(m.Value), float64(m.Weight))
	}
	if n.Save {
		s.attempt.Save()
	}
	if n.Pin {
		s.attempt.Pin()
	}
	if n.Stop {
		s.attempt.Stop()
	}
	if n.Preempt {
		s.preempt()
	}
	for _, text := range n.Output {
		if _, err := s.output.Write(text); err != nil {
			return fmt.Errorf("cairn: writing the output: %w", err)
		}
	}
	return nil
}

// start returns the number of steps that are done.
func (s *session) start(ctx context.Context, feed int) (int64, error) {
	s.state.changed()
	err := s.attempt.Start(ctx, s.feeds[feed].feed)
	return s.attempt.Step(), err
}

// train returns the number of steps that are done, once the loop is over.
func (s *session) train(ctx context.Context, feed int) (int64, error) {
	s.state.changed()
	err := s.feeds[feed].train(ctx)
	return s.attempt.Step(), err
}

type evaluation struct {
	Name   string `json:"name"`
	Loader int    `json:"loader"`
}

func (s *session) evaluate(ctx context.Context, e evaluation) (map[string]number, error) {
	means, err := s.feeds[e.Loader].evaluate(ctx, e.Name)
	results := make(map[string]number, len(means))
	for name, mean := range means {
		results[name] = number(mean)
	}
	return results, err
}

// iterate passes through a loader without a run.
func (s *session) iterate(ctx context.Context, feed int) (none, error) {
	return none{}, s.feeds[feed].iterate(ctx)
}
