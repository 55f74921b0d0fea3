package sidecar

import (
	"context"
	"sync"

	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/loader"
)

// A delegated is a feed whose samples pass through the trainer's code, such as its Dataset.
//
// It works as a loader for a device does. Each prefetched batch is lent, which queues its parcel. Before a
// batch is handed out, the callback "load" passes the queue on to the trainer's workers, and returns once they
// have made that batch. So the time counts as a wait for data, and after a failure the loader has not moved.
//
// The answer is a digest of the batch. That stands for the collated batch in a checkpoint, so a resume
// sees if the trainer's code has come to give other data.
type delegated struct {
	plainFeed[*parcel]
	number int
	// digest is that of the last batch with any samples.
	digest uint64

	mu     sync.Mutex
	serial int64
	queue  []*parcel
	// newest is the last parcel to have been made.
	newest *parcel
}

// A seeded is a sample with its epoch and the seed of its random numbers.
type seeded[T any] struct {
	Sample T
	Epoch  int64
	Seed   uint64
}

func newDelegated[T any](ctx context.Context, s *session, o feedOptions, src loader.Source[T], add func(*parcel, T)) (feed, error) {
	d := &delegated{number: o.Number}
	opts := o.forLoader()
	opts.Workers, opts.Prefetch = 1, o.Ahead // One worker lends the batches in order.
	withSeeds := loader.Map(src, func(s loader.Sample, sample T) (seeded[T], error) {
		return seeded[T]{sample, s.Epoch, s.Rand().Uint64()}, nil
	})
	parcels, err := loader.NewCollated(withSeeds, opts, func(_ *parcel, samples []seeded[T]) (*parcel, error) {
		p := new(parcel)
		for _, s := range samples {
			add(p, s.Sample)
			p.Epochs, p.Seeds = append(p.Epochs, s.Epoch), append(p.Seeds, s.Seed)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.newest = p
		return p, nil
	})
	if err != nil {
		return nil, err
	}
	lent, err := loader.Lend(parcels, func(_ context.Context, b loader.Batch[*parcel]) (loader.Loan[*parcel], error) {
		d.enqueue(b.Data)
		return loader.Loan[*parcel]{Data: b.Data, Deliver: func() error { return d.deliver(ctx, b.Data) }}, nil
	})
	d.plainFeed = plainFeed[*parcel]{lent, s, func(loader.Batch[*parcel]) *parcel { return nil }}
	return d, err
}

func (d *delegated) enqueue(p *parcel) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.serial++
	p.Serial, d.queue = d.serial, append(d.queue, p)
}

func (d *delegated) deliver(ctx context.Context, p *parcel) error {
	digest, err := d.load(ctx, p)
	if err == nil && len(p.Seeds) > 0 {
		d.digest = digest
	}
	return err
}

// load returns the digest of the batch that the trainer has made of a queued parcel.
func (d *delegated) load(ctx context.Context, p *parcel) (uint64, error) {
	d.mu.Lock()
	queue := d.queue
	d.queue = nil
	d.mu.Unlock()
	if err := post(d.session.batches, queue...); err != nil {
		return 0, err
	}
	return callBack[uint64](ctx, d.session.channel, "load", struct {
		Loader  int       `json:"loader"`
		Serial  int64     `json:"serial"`
		Parcels []*parcel `json:"parcels,omitempty"`
	}{d.number, p.Serial, queue})
}

func (d *delegated) Control() loader.Control { return trainerDigests{d.Loader.Control(), d} }

// trainerDigests puts the trainer's digests in place of those of the parcels.
type trainerDigests struct {
	loader.Control
	feed *delegated
}

func (c trainerDigests) LastDigest() *iterstate.BatchDigest {
	digest := c.Control.LastDigest()
	if digest != nil && len(digest.Contents) > 0 {
		digest.Collated = c.feed.digest
	}
	return digest
}

// Redigest comes before the first batch, so no other parcel is being made.
func (c trainerDigests) Redigest(ctx context.Context, was iterstate.BatchDigest) (*iterstate.BatchDigest, error) {
	now, err := c.Control.Redigest(ctx, was)
	if now == nil {
		return nil, err
	}
	c.feed.enqueue(c.feed.newest)
	now.Collated, err = c.feed.load(ctx, c.feed.newest)
	return now, err
}
