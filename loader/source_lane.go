package loader

import (
	"context"
	"errors"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// errEnd is the end of a lane or of the batches. It never reaches a user.
var errEnd = errors.New("end of the samples")

// A lane iterates over one share of a stream. After an error other than errEnd
// it can only be closed.
type lane[T any] interface {
	next(ctx context.Context) (item[T], error)
	// save appends the lane's state: its own numbers, then its input's state.
	save(b []byte) ([]byte, error)
	close() error
}

// An opener returns a lane that goes on from a saved state. It reads nothing.
// An empty state is the start, which suits wire.Reader: it then reads zeros.
type opener[T any] func(sh share, saved []byte) lane[T]

// A share says which part of a stream a lane yields, and how.
type share struct {
	index, count int
	// scatter asks indexed data to vary which lane gets which sample. Under a
	// plain i mod L, a pattern in the data can starve a lane of what it needs.
	scatter bool
	// format1 is set if the state was made under the rules of that format.
	format1 bool
	// repeated is set if an empty share would be drawn again and again.
	repeated bool
	// thinned is set if a later stage changes the number of samples, so that shares
	// should be alike rather than equally long.
	thinned bool
	replay  replay
	// draws is where the lane's mixes note how far they have come.
	draws *drawLog
	// fresh has mixes begin at those draws, since the lane has no state of its own.
	fresh bool
	// seam, unless it is 0, is where an indexed source was left for lanes.
	seam int64
	// shardOrder, if set, is the key by which shards are shuffled.
	shardOrder *uint64
	// origin is what the refs of its samples start from.
	origin ref
}

// A replay says what the later stages of a lane read again after a restore.
type replay int

const (
	noReplay   replay = iota
	replayOne         // one sample
	replayMany        // a known number
	replayAny         // as many as it takes, which depends on their content
)

// thinning returns the share for the input of a stage that changes the number of samples.
func (sh share) thinning(own replay) share {
	if sh.replay != noReplay {
		own = replayAny
	}
	sh.thinned, sh.replay = true, own
	return sh
}

// quota returns how many of the first n positions are the share's.
func (sh share) quota(n int64) int64 {
	_, count := residues(iterstate.Range{To: n}, int64(sh.index), int64(sh.count))
	return count
}

// after returns the lane's share of a source that begins at a position.
func (sh share) after(position int64) share {
	sh.index = (sh.index + sh.count - int(position%int64(sh.count))) % sh.count
	sh.seam = max(sh.seam-position, 0)
	return sh
}

// key returns a key of the share's own for a stage, in this epoch.
func (sh share) key(stage uint64) uint64 {
	return stablehash.Hash(stage, sh.origin.salt, uint64(sh.origin.epoch), uint64(sh.index))
}

func (sh share) scattered() share {
	sh.scatter = true
	return sh
}

// An item is a sample on its way through a lane.
type item[T any] struct {
	ref
	value T
	// omit is set as the sample leaves its lane, if it is to be omitted.
	omit bool
	// compute, if set, is yet to produce the value. Maps are put off like this,
	// so that those at the end of a pipeline run in parallel, and only on the
	// rank that takes the sample.
	compute func(ctx context.Context, r *ref) (T, error)
}

func (it *item[T]) force(ctx context.Context) (err error) {
	if it.compute != nil {
		it.value, err = it.compute(ctx, &it.ref)
		it.compute = nil
	}
	return err
}

// nextValue returns the next item of a lane with its value computed.
func nextValue[T any](ctx context.Context, l lane[T]) (item[T], error) {
	it, err := l.next(ctx)
	if err == nil {
		err = it.force(ctx)
	}
	return it, err
}

// lane opens a share of the source, whether it is a stream or not.
func (s node[T]) lane(sh share, saved []byte) lane[T] {
	if !s.indexed() {
		return s.open(sh, saved)
	}
	sh.scatter = sh.scatter || s.has(repeated)
	return &indexedLane[T]{src: s, share: sh, round: wire.NewReader(saved).Int()}
}

// counted is the part of a stage that has one input and one counter.
type counted[T any] struct {
	input lane[T]
	n     int64
}

func openCounted[T any](src node[T], sh share, saved []byte) counted[T] {
	n, input := readCounted(wire.NewReader(saved))
	return counted[T]{src.lane(sh, input), n}
}

func (c *counted[T]) save(b []byte) ([]byte, error) { return c.input.save(wire.AppendInt(b, c.n)) }

// readCounted decodes a state that is one number, followed by the state of an input.
func readCounted(r *wire.Reader) (n int64, input []byte) { return r.Int(), r.Rest() }

// counted explains the input of a stage with such a state, and returns the number.
func (e *explainer) counted(s *storedStage, r *wire.Reader) int64 {
	n, input := readCounted(r)
	e.stage(s.inputs[0], input)
	return n
}

func (c *counted[T]) close() error { return c.input.close() }
