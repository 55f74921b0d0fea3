package sidecar

import (
	"context"
	"io"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/loader"
)

// A yielded names something that the trainer's iterable has given, and that the trainer still holds.
type yielded struct {
	// Number counts from 0 in each Epoch.
	Epoch, Number int64
	// Digest lets the run see if the iterable gives something else after a resume.
	Digest uint64
}

// An iterable follows the trainer's in chunks, which spares a callback for each sample.
// Its state is the number of the next sample, and the trainer's own state before that sample's chunk.
type iterable struct {
	*channel
	feed          int
	epoch, number int64
	before        []byte
	// chunk is that of the next sample, or nil if it has not been asked for.
	chunk *chunk
}

// A chunk is some consecutive samples, from the number First on.
type chunk struct {
	First   int64    `json:"first"`
	Digests []uint64 `json:"digests"`
	// Last is set if the epoch ends with it.
	Last bool `json:"last"`
	// After is the iterable's state. It is empty if the iterable has none, and has to be read again from its start.
	After string `json:"after"`
}

// iterables returns the builder for one of the trainer's loaders.
func (s *session) iterables(feed int) builder[yielded] {
	return func(_ context.Context, src source) (loader.Source[yielded], error) {
		var opts loader.StreamOptions
		if src.ByRank {
			opts.Sharing = loader.ByRank
		}
		return loader.FromIterator(func(_ context.Context, share loader.Share, state []byte) (loader.Iterator[yielded], error) {
			it := &iterable{channel: s.channel, feed: feed, epoch: share.Epoch}
			if state == nil {
				return it, nil
			}
			r := wire.NewReader(state)
			it.number, it.before = r.Int(), r.Bytes()
			return it, r.Finish()
		}, opts), nil
	}
}

func (it *iterable) Next(ctx context.Context) (_ yielded, err error) {
	if it.chunk == nil {
		it.chunk, err = callBack[*chunk](ctx, it.channel, "chunk", struct {
			Loader int    `json:"loader"`
			Epoch  int64  `json:"epoch"`
			Number int64  `json:"number"`
			Before string `json:"before"`
		}{it.feed, it.epoch, it.number, string(it.before)})
		if err != nil {
			return yielded{}, err
		}
	}
	within := it.number - it.chunk.First
	if within >= int64(len(it.chunk.Digests)) {
		return yielded{}, io.EOF
	}
	sample := yielded{it.epoch, it.number, it.chunk.Digests[within]}
	it.number++
	if within+1 == int64(len(it.chunk.Digests)) && !it.chunk.Last {
		it.before, it.chunk = []byte(it.chunk.After), nil
	}
	return sample, nil
}

func (it *iterable) State() ([]byte, error) {
	return wire.AppendBytes(wire.AppendInt(nil, it.number), it.before), nil
}
