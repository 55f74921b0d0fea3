package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A Dataset is data that can be read in any order. It must not change while it
// is in use, and with several workers Get is called concurrently.
//
// It may also be a [Fingerprinter], a [BatchGetter], [Blocked], [Sharded] and a [Describer].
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

// A Describer is a [Dataset] that tells a loader how it can be read. The sets of
// package dataset and its subpackages are Describers.
type Describer interface {
	// DatasetInfo returns the same value each time.
	DatasetInfo() DatasetInfo
}

// DatasetInfo is what a [Describer] knows about itself. A zero field promises nothing.
type DatasetInfo struct {
	// Type is the type of the Describer. A type that embeds a Describer inherits
	// DatasetInfo, but its own Get may do anything. So if Type is not the type that
	// was passed to [From], the loader uses only Files and Bulky.
	Type reflect.Type

	// Files are the files behind the samples. The loader hashes them in the background,
	// and reports a file that changes. Only cairn's own sets can fill this in.
	Files *datafile.Group
	// Bulky is set if the samples of a stream are likely large, as images are. Lanes
	// then split fewer of its files, so Bulky affects the order.
	Bulky bool

	// Prefetch has the set read ahead in the background, by many goroutines, whatever the [Options].
	// Cairn's sets allow it unless reading them runs the user's code.
	Prefetch bool
	// SampleBytes is about the size of a sample. It bounds how much is read ahead.
	SampleBytes int64
	// Tokens is the length of every sample, if the samples are []int32. The loader
	// then passes GetBatch samples that share one allocation.
	Tokens int
	// Fingerprint is used in place of a [Fingerprinter]'s, which may have to read all of Files.
	Fingerprint string
}

// infoOf returns the part of a data set's description that can be trusted, and
// whether the data set has only inherited that description by embedding.
func infoOf[T any](data Dataset[T]) (info DatasetInfo, inherited bool) {
	d, ok := data.(Describer)
	if !ok {
		return DatasetInfo{}, false
	}
	info = d.DatasetInfo()
	if info.Type != reflect.TypeOf(data) {
		return DatasetInfo{Files: info.Files, Bulky: info.Bulky}, true
	}
	return info, false
}

// From returns the samples of data, in order. The caller still owns data, and
// closes it after the loader. The source is indexed, unless data is [Sharded] and
// does not know its length.
func From[T any](data Dataset[T]) Source[T] {
	if data == nil {
		return constant(invalid[T](errors.New("the data set is nil")))
	}
	info, inherited := infoOf(data)
	r := spec{length: data.Len(), tokens: cmp.Or(info.Tokens, anyLength)}
	if info.Prefetch {
		r.traits, r.sampleBytes = readsOwn, cmp.Or(info.SampleBytes, unknownBytes)
	} else {
		r = r.callingUser()
	}
	if info.Files != nil {
		r.files = []*datafile.Group{info.Files}
	}
	var identity string
	if f, ok := data.(Fingerprinter); info.Fingerprint != "" {
		identity = ", " + info.Fingerprint
	} else if ok {
		identity = ", " + f.Fingerprint()
	}
	if sharded, ok := data.(Sharded[T]); ok && r.length < 0 {
		set := &shardSet[T]{Sharded: sharded, enough: enoughUnits, sampleBytes: r.sampleBytes}
		if info.Bulky {
			set.enough = enoughBulkyUnits
		}
		return fromShards(set, r, identity, inherited)
	}
	r.pool = r.length
	if r.length < 0 {
		return constant(invalid[T](fmt.Errorf("the data set's length is %d", r.length)))
	}
	r = r.then(&fingerprint.Data{Samples: r.length, Identity: identity})
	if b, ok := data.(Blocked); ok {
		r.blocks = b.BlockEnds()
	}
	batches, batched := data.(BatchGetter[T])
	if batched {
		r.traits |= batchReads
	}
	read := func(ctx context.Context, refs []ref, out []T, skip []iterstate.Sample) error {
		whole := true
		for i := range refs {
			r := &refs[i]
			// In a lane, a sample is skipped only as it leaves, so that buffers fill as they did.
			r.id = r.index
			if len(skip) > 0 && r.position != unplaced && containsSample(skip, r.name()) {
				r.bad, whole = errSkipped, false
			}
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
		return node[T]{spec: r, read: func(l *load, refs []ref, out []T) {
			// The samples of a lane go separate ways, so they must not share an allocation.
			if rows, ok := any(&out).(*[][]int32); ok && info.Tokens > 0 && !l.presized && refs[0].position != unplaced {
				cutRows(*rows, nil, info.Tokens)
			}
			step := func(ctx context.Context) error { return read(ctx, refs, out, set.skippedSamples) }
			if info.Prefetch {
				l.own, l.remote = append(l.own, step), l.remote || info.Files != nil && info.Files.Remote()
			} else {
				l.then(step)
			}
		}}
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
// takes its fingerprint from the content of all of them.
func FromSlice[T any](rows []T) Source[T] { return From[T](slice[T](rows)) }

type slice[T any] []T

func (s slice[T]) Len() int64 { return int64(len(s)) }

func (s slice[T]) Get(_ context.Context, i int64) (T, error) { return s[i], nil }

func (s slice[T]) Fingerprint() string {
	return fmt.Sprintf("content=%016x", stablehash.Of(s)) + fingerprint.All(stablehash.All(s))
}
