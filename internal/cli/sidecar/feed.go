package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cairn/cairn/internal/engine"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/loader"
	"github.com/cairn/cairn/metrics"
)

// A feed is one of the trainer's loaders. Its three loops call back "batch" for each batch.
type feed interface {
	engine.Loader
	io.Closer
	train(context.Context) error
	evaluate(ctx context.Context, name string) (map[string]float64, error)
	iterate(context.Context) error
}

// An openFeed is a feed and the data sets that it reads.
type openFeed struct {
	feed
	sets []io.Closer
}

func (f openFeed) close() error { return errors.Join(f.Close(), closeAll(f.sets)) }

func closeAll(sets []io.Closer) (err error) {
	for _, set := range sets {
		err = errors.Join(err, set.Close())
	}
	return err
}

type feedOptions struct {
	Number int    `json:"number"`
	Source source `json:"source"`
	// Kind is the type of the samples.
	Kind string `json:"kind"`
	// Ahead is how many batches the trainer is told of early, for its workers to load. With zero,
	// it takes each batch as it is.
	Ahead int `json:"ahead"`
	// The place is zero in a run, which attaches its own.
	place

	BatchSize        int    `json:"batch_size"`
	DropLast         *bool  `json:"drop_last"`
	Lanes            int    `json:"lanes"`
	MaxBad           int    `json:"max_bad"`
	Seed             uint64 `json:"seed"`
	Nondeterministic bool   `json:"nondeterministic"`
}

func (o feedOptions) forLoader() loader.Options {
	opts := loader.Options{
		Batch: o.BatchSize, Rank: o.Rank, World: o.World, Lanes: o.Lanes, MaxBad: o.MaxBad, Seed: o.Seed, Nondeterministic: o.Nondeterministic,
	}
	switch {
	case o.DropLast == nil:
	case *o.DropLast:
		opts.Tail = loader.DropTail
	default:
		opts.Tail = loader.KeepTail
	}
	return opts
}

// addFeed returns the place that the new loader has.
func (s *session) addFeed(ctx context.Context, o feedOptions) (at place, err error) {
	if s.attempt == nil && o.World == 0 {
		if o.Rank, o.World, err = ranks.FromEnvironment(os.Getenv); err != nil {
			return at, err
		}
	}
	at = o.place
	if s.attempt != nil {
		at = place{s.attempt.DataPlace.Rank, s.attempt.DataPlace.World}
	}
	var f feed
	switch o.Kind {
	case "tokens":
		f, err = newFeed(ctx, s, o, s.tokens, (*parcel).addTokens)
	case "rows":
		f, err = newFeed(ctx, s, o, s.rows, (*parcel).addRow)
	case "records":
		f, err = newFeed(ctx, s, o, s.records, (*parcel).addRecord)
	case "dataset":
		f, err = newFeed(ctx, s, o, s.indexes, (*parcel).addIndex)
	case "iterable":
		f, err = newFeed(ctx, s, o, s.iterables(o.Number), (*parcel).addYielded)
	default:
		err = fmt.Errorf("there are no samples of the kind %q", o.Kind)
	}
	sets := s.sets
	s.sets = nil
	if err != nil {
		return at, errors.Join(err, closeAll(sets))
	}
	s.feeds[o.Number] = openFeed{f, sets}
	return at, nil
}

func (s *session) closeFeed(_ context.Context, number int) (none, error) {
	defer delete(s.feeds, number)
	return none{}, s.feeds[number].close()
}

func newFeed[T any](ctx context.Context, s *session, o feedOptions, own builder[T], add func(*parcel, T)) (feed, error) {
	src, err := build(ctx, o.Source, own)
	if err != nil {
		return nil, err
	}
	if o.Ahead > 0 {
		return newDelegated(ctx, s, o, src, add)
	}
	data, err := loader.New(src, o.forLoader())
	return &plainFeed[[]T]{data, s, func(b loader.Batch[[]T]) *parcel {
		p := new(parcel)
		for i, sample := range b.Data {
			add(p, sample)
			if o.Kind == "iterable" {
				p.Seeds = append(p.Seeds, b.Rand(i).Uint64())
			}
		}
		return p
	}}, err
}

// A plainFeed is a feed whose batches are a D.
type plainFeed[D any] struct {
	*loader.Loader[D]
	session *session
	// parcelOf returns nil if the trainer has the samples already.
	parcelOf func(loader.Batch[D]) *parcel
}

// A batch is what the trainer is told of one.
type batch struct {
	Step      int64    `json:"step"`
	Epoch     int64    `json:"epoch"`
	EpochEnds bool     `json:"epoch_ends"`
	Last      bool     `json:"last"`
	IDs       []int64  `json:"ids"`
	Sources   []string `json:"sources"`
	Parcel    *parcel  `json:"parcel"`
}

// hand returns once the trainer has used the batch, with the scores of an evaluation.
func (f *plainFeed[D]) hand(ctx context.Context, b loader.Batch[D]) ([]weighted, error) {
	s, p := f.session, f.parcelOf(b)
	if p != nil {
		if err := post(s.batches, p); err != nil {
			return nil, err
		}
	}
	b.Release()
	defer s.state.changed()
	return callBack[[]weighted](ctx, s.channel, "batch", batch{b.Step, b.Epoch, b.EpochEnds, b.Last, b.IDs, b.Sources, p})
}

func (f *plainFeed[D]) train(ctx context.Context) error {
	var unfinished error
	err := engine.Each(ctx, f.session.attempt, f.Loader, func(b loader.Batch[D]) bool {
		_, unfinished = f.hand(ctx, b)
		return unfinished == nil
	})
	return cmp.Or(err, unfinished)
}

func (f *plainFeed[D]) evaluate(ctx context.Context, name string) (map[string]float64, error) {
	return engine.Evaluate(ctx, f.session.attempt, name, f.Loader, func(b loader.Batch[D], means *metrics.Averager) error {
		scores, err := f.hand(ctx, b)
		for _, score := range scores {
			means.Add(score.Name, float64(score.Value), float64(score.Weight))
		}
		return err
	})
}

func (f *plainFeed[D]) iterate(ctx context.Context) error {
	for b, err := range f.All(ctx) {
		if err == nil {
			_, err = f.hand(ctx, b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
