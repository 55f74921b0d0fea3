package loader

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/owndata"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"

	"github.com/cairn/cairn/internal/guard"
)

// A Dataset is data that can be read in any order. It must not change while it
// is in use, and with several workers Get is called concurrently.
//
// It may also be a [Fingerprinter], a [BatchGetter], [Blocked] and [Sharded].
type Dataset[T any] interface {
	// Len is the number of samples.
	Len() int64
	// Get returns the sample whose id is i, from 0 to Len()-1.
	Get(ctx context.Context, i int64) (T, error)
}

// A Fingerprinter is a [Dataset] that can tell itself from other data. Without
// one, a resume notices only a change of length.
type Fingerprinter interface {
	// Fingerprint is a short text that changes when the samples do, and not
	// when the data is moved or copied.
	Fingerprint() string
}

// A BatchGetter is a [Dataset] that reads several samples faster together.
type BatchGetter[T any] interface {
	// GetBatch sets out[i] to the sample whose id is ids[i]. Each element of
	// out is zero, or a sample of its own from a batch that was released, whose
	// memory it may reuse. If it fails, Get is called to find the sample at fault.
	GetBatch(ctx context.Context, ids []int64, out []T) error
}

// Blocked is a [Dataset] that is cheap to read only in blocks, such as files or
// row groups. See [Source.ShuffleBlocks].
type Blocked interface {
	// BlockEnds returns, for each block, the id after its last sample.
	BlockEnds() []int64
}

// From returns the samples of data, in order. The caller still owns data, and
// closes it after the loader. The source is indexed, unless data is [Sharded] and
// does not know its length.
func From[T any](data Dataset[T]) Source[T] {
	if data == nil {
		return fixed(invalid[T](errors.New("the data set is nil")))
	}
	facts, own := owndata.Of(data)
	r := recipe{length: data.Len(), sampleBytes: facts.SampleBytes}
	if facts.CallsUser {
		r.traits |= callsUser
	}
	if facts.Files != nil {
		r.files = []*datafile.Group{facts.Files}
	}
	if r.sampleBytes == 0 {
		r.traits |= unsized
	}
	var fingerprint string
	if f, ok := data.(Fingerprinter); facts.Fingerprint != "" {
		fingerprint = ", " + facts.Fingerprint
	} else if ok {
		fingerprint = ", " + f.Fingerprint()
	}
	if sharded, ok := data.(Sharded[T]); ok && r.length < 0 {
		set := &shardSet[T]{Sharded: sharded, enough: enoughUnits}
		if facts.Bulky {
			set.enough = enoughBulkyUnits
		}
		return fromShards(set, r, fingerprint, facts.Files != nil && !own)
	}
	r.pool = r.length
	if r.length < 0 {
		return fixed(invalid[T](fmt.Errorf("the data set's length is %d", r.length)))
	}
	r = r.then("data(samples=%d%s)", r.length, fingerprint)
	if b, ok := data.(Blocked); ok {
		r.blocks = b.BlockEnds()
	}
	reserve, _ := any(facts.Reserve).(func([]T))
	batches, batched := data.(BatchGetter[T])
	if batched {
		r.traits |= batchReads
	}
	read := func(ctx context.Context, refs []ref, out []T, bans []iterstate.Sample) error {
		whole := true
		for i := range refs {
			r := &refs[i]
			// A lane bans a sample only as that leaves it, so that its buffers stay as they were.
			if r.id = r.index; len(bans) > 0 && r.position != unplaced && isBanned(bans, r.name()) {
				r.bad, whole = banned, false
			}
		}
		// The samples of a lane go separate ways, so one must not keep the others alive.
		if reserve != nil && len(refs) > 0 && refs[0].position != unplaced {
			reserve(out)
		}
		if batched && whole && getBatch(ctx, batches, refs, out) == nil {
			return nil
		}
		return each(ctx, refs, func(i int) (err error) {
			out[i], err = data.Get(ctx, refs[i].id)
			return err
		})
	}
	return Source[T]{func(set setting) node[T] {
		return node[T]{recipe: r, read: func(ctx context.Context, refs []ref, out []T) error { return read(ctx, refs, out, set.banned) }}
	}}
}

func getBatch[T any](ctx context.Context, data BatchGetter[T], refs []ref, out []T) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ids := make([]int64, len(refs))
	for i := range refs {
		ids[i] = refs[i].id
	}
	return guard.Call(func() error { return data.GetBatch(ctx, ids, out) })
}

// FromSlice returns the elements of rows, in order. It does not copy them, and
// takes its fingerprint from the content of all.
func FromSlice[T any](rows []T) Source[T] { return From[T](slice[T](rows)) }

type slice[T any] []T

func (s slice[T]) Len() int64 { return int64(len(s)) }

func (s slice[T]) Get(_ context.Context, i int64) (T, error) { return s[i], nil }

func (s slice[T]) Fingerprint() string {
	return fmt.Sprintf("content=%016x", stablehash.Of(s)) + fingerprint.All(stablehash.All(s))
}
