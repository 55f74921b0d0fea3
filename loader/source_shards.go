package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/stablehash"
)

// Sharded is a [Dataset] whose parts can each be read from start to end, such as
// compressed files. If its Len is negative, [From] makes a stream of it: each lane
// reads some of the shards, and a resume opens its current shard again. It may also be
// [Measured].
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

// A recordReader is a [ShardReader] that can append its records to the caller's memory, and so make no garbage.
type recordReader[T any] interface {
	NextIn(memory *[]byte) (id int64, decode func() (T, error), err error)
}

// Measured is [Sharded] data that knows how large its shards are, so that lanes can get
// equal shares. Without it, all shards are taken to be the same size.
type Measured interface {
	// ShardSizes returns the number of samples in each shard. If exact is false, they
	// are only in proportion to those, as the sizes of files are.
	ShardSizes() (sizes []int64, exact bool)
}

// shardSet is what lanes know of Sharded data.
type shardSet[T any] struct {
	Sharded[T]
	units
	exact bool
	// enough is how many pieces a lane needs to even out the errors in guessed sizes.
	enough int64
	// sampleBytes is 0 unless the set may be read ahead.
	sampleBytes int64
}

// fromShards returns the stream of a set. wrapped is set for a user's type that embeds one of
// cairn's sets, whose sizes need not match the shards that the user's type opens.
func fromShards[T any](set *shardSet[T], r spec, identity string, wrapped bool) Source[T] {
	data := set.Sharded
	sizes := slices.Repeat([]int64{1 << 20}, max(data.Shards(), 0))
	if m, ok := data.(Measured); ok {
		sizes, set.exact = m.ShardSizes()
		set.exact = set.exact && !wrapped
	}
	if n := data.Shards(); n < 1 || len(sizes) != n || slices.Min(sizes) < 0 {
		return constant(invalid[T](fmt.Errorf("the data set has %d shards, with the sizes %d", n, sizes)))
	}
	if !set.exact { // A shard of size 0 may still hold samples, and each must divide into equal pieces.
		sizes = slices.Clone(sizes)
		for i := range sizes {
			sizes[i] = max(sizes[i], 1) * anyPieces
		}
	}
	set.units = unitsOf(sizes)
	if set.exact {
		identity, set.enough = identity+fingerprint.Counts(set.hash()), 0
	}
	r.length, r.pool, r.traits = unknown, math.MaxInt32, r.traits|inShards
	r = r.limitedTo(set.count()).then(&fingerprint.Shards{Count: set.count(), Identity: identity})
	return Source[T]{func(in setting) node[T] {
		s := node[T]{spec: r, open: set.open}
		if set.exact && !in.format1 {
			s.length, s.pool = set.length, set.length
		}
		return s
	}}
}

func (set *shardSet[T]) open(sh share, saved []byte) lane[T] {
	l := &shardLane[T]{data: set, origin: sh.origin, shardState: readShardState(wire.NewReader(saved))}
	// Guessed sizes are worth cutting shards by only under a Repeat, whose epochs need equal shares.
	l.whole = sh.format1 || !set.exact && !sh.repeated
	if l.whole {
		l.pieces = set.assignWhole(sh, sh.shardOrder)
	} else {
		l.pieces = set.assignEvenly(sh, sh.shardOrder, sh.piecesWanted(set.enough))
	}
	if set.sampleBytes > 0 {
		return newAheadLane(l, set.sampleBytes+sampleOverhead)
	}
	return l
}

// A shardLane reads a lane's pieces of the shards.
type shardLane[T any] struct {
	data   *shardSet[T]
	origin ref
	pieces pieceList
	whole  bool // each piece is a whole shard
	shardState
	reader ShardReader[T] // nil between pieces
	piece  piece          // the one that reader is in
	// memory, if set, is where a [recordReader] may keep records until they are decoded.
	memory *[]byte
}

func (l *shardLane[T]) next(ctx context.Context) (item[T], error) {
	s := l.nextSample(ctx)
	return l.item(s), s.err
}

func (l *shardLane[T]) nextSample(ctx context.Context) (s shardSample[T]) {
	for s.decode == nil && s.err == nil {
		ok := true
		if l.reader == nil {
			l.piece, ok = l.pieces(l.done)
		}
		switch {
		case !ok:
			s.err = errEnd
		case ctx.Err() != nil:
			s.err = ctx.Err()
		default:
			s.err = guard.Call(func() (err error) {
				s.id, s.decode, err = l.read(ctx)
				return err
			})
		}
	}
	s.after = l.shardState
	return s
}

func (l *shardLane[T]) item(s shardSample[T]) item[T] {
	it := item[T]{ref: l.origin, value: s.value}
	it.id = s.id
	if decode := s.decode; decode != nil {
		it.compute = func(ctx context.Context, r *ref) (value T, err error) {
			err = r.try(ctx, func() (err error) { value, err = decode(); return err })
			return value, err
		}
	}
	return it
}

// read returns the next sample of the piece. decode is nil if the piece has ended, or if the
// sample is another lane's.
func (l *shardLane[T]) read(ctx context.Context) (id int64, decode func() (T, error), err error) {
	p, counted, skip := l.piece, l.data.exact && !l.whole, l.n
	if counted {
		skip += p.from
	}
	if counted && skip == p.to || !l.whole && p.size() == 0 {
		return 0, nil, l.endPiece()
	}
	if l.reader == nil {
		reader, err := l.data.OpenShard(ctx, int(p.unit), skip)
		if err != nil {
			return 0, nil, err
		}
		l.reader = reader
	}
	if r, ok := l.reader.(recordReader[T]); ok && l.memory != nil {
		id, decode, err = r.NextIn(l.memory)
	} else {
		id, decode, err = l.reader.Next()
	}
	switch ended := err == io.EOF && ctx.Err() == nil; { //nolint:errorlint // as io.Reader has it
	case ended && counted:
		return 0, nil, fmt.Errorf("shard %d ends after %d of its %d samples", p.unit, skip, l.data.whole(p.unit).size())
	case ended:
		return 0, nil, l.endPiece()
	case err == nil && decode == nil:
		return 0, nil, errors.New("a shard's reader has returned no function")
	}
	l.n++
	if !counted && !l.whole {
		// Without a count, a piece is a fraction of the samples, from all over the shard.
		if at := stablehash.Spread(skip, l.data.whole(p.unit).size()); at < p.from || at >= p.to {
			decode = nil
		}
	}
	return id, decode, err
}

func (l *shardLane[T]) endPiece() error {
	l.done, l.n = l.done+1, 0
	return l.close()
}

type shardState struct {
	// done counts the pieces that have ended, and n the samples read of the next.
	done, n int64
}

func (s shardState) append(b []byte) []byte { return wire.AppendInt(wire.AppendInt(b, s.done), s.n) }

func (l *shardLane[T]) save(b []byte) ([]byte, error) { return l.append(b), nil }

func readShardState(r *wire.Reader) shardState { return shardState{done: r.Int(), n: r.Int()} }

func (e *explainer) shards(s *storedStage, r *wire.Reader) {
	state := readShardState(r)
	e.add(s, "has read %d shards or pieces of them, and %d samples of the next", state.done, state.n)
}

func (l *shardLane[T]) close() error {
	reader := l.reader
	l.reader = nil
	if reader == nil {
		return nil
	}
	return guard.Call(reader.Close)
}
