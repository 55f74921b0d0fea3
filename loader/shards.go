package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/cairn/cairn/internal/foreign"
	"github.com/cairn/cairn/internal/keyed"
	"github.com/cairn/cairn/internal/wire"
)

// Sharded is a [Dataset] whose parts can each be read from start to end, such as
// compressed files. If its Len is negative, [From] makes a stream of it: each lane
// reads every Lth shard, and a resume opens the one in hand again.
type Sharded[T any] interface {
	// Shards is the number of shards. There are no more lanes than that.
	Shards() int
	// OpenShard returns a reader of a shard, after its first skip samples. ctx
	// lasts as long as the reader. It is called concurrently for different shards.
	OpenShard(ctx context.Context, shard int, skip int64) (ShardReader[T], error)
}

// A ShardReader reads the samples of one shard.
type ShardReader[T any] interface {
	// Next returns the id of the next sample, or io.EOF itself at the end. decode
	// is called later, on any goroutine, and only if the sample is needed. Its
	// errors count towards [Options.MaxBad], while one of Next ends the batch.
	Next() (id int64, decode func() (T, error), err error)
	Close() error
}

func fromShards[T any](data Sharded[T], t traits) Source[T] {
	shards := int64(data.Shards())
	if shards < 1 {
		return invalid[T](fmt.Errorf("the data set has %d shards", shards))
	}
	r := recipe{length: unknown, traits: t | inShards, pool: math.MaxInt32}.limitedTo(shards)
	if f, ok := data.(Fingerprinter); ok {
		r = r.then("data(shards=%d, %s)", shards, f.Fingerprint())
	} else {
		r = r.then("data(shards=%d)", shards)
	}
	return Source[T]{recipe: r, open: func(sh share, saved []byte) lane[T] {
		r := wire.NewReader(saved)
		return &shardLane[T]{data: data, shards: shards, share: sh, done: r.Int(), n: r.Int()}
	}}
}

// ShuffleShards has the shards of a [Sharded] stream read in a random order, which
// under a later [Source.Repeat] is new for each epoch. Follow it with
// [Source.ShuffleWindow] to shuffle their samples too.
func (s Source[T]) ShuffleShards(seed uint64) Source[T] {
	if err := s.require(s.has(inShards), "only compressed or streamed files are read in shards: use Shuffle"); err != nil {
		return invalid[T](err)
	}
	r := s.then("shuffle_shards(seed=%d)", seed).keyedBy(shardTag, seed)
	return Source[T]{recipe: r, open: func(sh share, saved []byte) lane[T] {
		sh.shardOrder = &r.key
		return s.open(sh, saved)
	}}
}

// A shardLane reads every Lth shard of the epoch's order.
type shardLane[T any] struct {
	data   Sharded[T]
	shards int64
	share  share
	// done counts the lane's shards that have ended, and n the samples of the next.
	done, n int64
	reader  ShardReader[T] // nil between shards
}

func (l *shardLane[T]) next(ctx context.Context) (it item[T], err error) {
	for {
		turn := l.done*int64(l.share.count) + int64(l.share.index)
		if turn >= l.shards {
			return it, errEnd
		}
		if err := ctx.Err(); err != nil {
			return it, err
		}
		var decode func() (T, error)
		it.ref = l.share.origin
		err := foreign.Call(func() (err error) {
			it.id, decode, err = l.read(ctx, turn)
			return err
		})
		if err != nil {
			return it, err
		}
		if decode == nil {
			continue
		}
		it.compute = func(ctx context.Context, r *ref) (value T, err error) {
			err = r.try(ctx, func() (err error) { value, err = decode(); return err })
			return value, err
		}
		return it, nil
	}
}

// read returns the next sample of the shard whose turn it is, or else no function.
func (l *shardLane[T]) read(ctx context.Context, turn int64) (id int64, decode func() (T, error), err error) {
	if l.reader == nil {
		if order := l.share.shardOrder; order != nil {
			turn = keyed.Permute(keyed.Hash(*order, uint64(l.share.origin.epoch)), l.shards, turn)
		}
		reader, err := l.data.OpenShard(ctx, int(turn), l.n)
		if err != nil {
			return 0, nil, err
		}
		l.reader = reader
	}
	switch id, decode, err = l.reader.Next(); {
	case err == io.EOF && ctx.Err() == nil: //nolint:errorlint // as io.Reader has it
		l.done, l.n = l.done+1, 0
		return 0, nil, l.close()
	case err == nil && decode == nil:
		return 0, nil, errors.New("a shard's reader has returned no function")
	}
	l.n++
	return id, decode, err
}

func (l *shardLane[T]) save(b []byte) ([]byte, error) {
	return wire.AppendInt(wire.AppendInt(b, l.done), l.n), nil
}

func (l *shardLane[T]) close() error {
	reader := l.reader
	if l.reader = nil; reader == nil {
		return nil
	}
	return foreign.Call(reader.Close)
}
