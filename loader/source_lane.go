package loader

import (
	"context"
	"errors"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// Lanes
//
// The order of samples must not depend on workers, world size or batch size, and a resume
// must not read everything before its position again. For an indexed source that is easy:
// the sample at position p is a function of p. A stream has no such function. After a
// filter, nobody knows which sample comes millionth without running the filter that far.
//
// So a stream runs as L lanes, and L stays the same for the whole run. Each lane is a copy of
// the pipeline that reads its own share of the data, and the lanes take turns:
//
//	position   0  1  2  3  4  5  6  7  8 …
//	lane       0  1  2  3  0  1  2  3  0 …   p mod L, for L = 4
//	rank       0  1  0  1  0  1  0  1  0 …   p mod W, for a world size W = 2
//
// The plain steps are these:
//
//  1. A pass opens the lanes that its rank needs, each from its saved state. Every stage
//     opens its input in turn, passing down a share, until the data is reached.
//  2. For each batch, the streamCutter works out whose turns the batch's positions are, and
//     pulls that many samples from each lane. Lanes share nothing, so they run in parallel.
//  3. Each lane then saves its state: a few counters for each stage, from the last stage down
//     to the data. Those bytes travel with the batch, as an iterstate.Lane.
//
// What complicates them:
//
// World sizes. Rank r needs only the lanes that equal r modulo gcd(L, W). If W divides L, each
// lane runs on one rank. If not, the ranks that need the same lanes form a group: each of them
// runs all of the group's lanes, and keeps its own positions. A Map at the end of a pipeline is
// deferred (see item), so that it still runs only on the rank that keeps the sample.
//
// Ends. Lanes of unknown length end at different times. So the actual rule is that the next
// position goes to the group's lane that has yielded least, and among those to the lowest. That
// is p mod L while all lanes last, and lets the others drain once one has ended. A rank cannot
// see the lanes of other groups, which is why such a stream needs Options.UnevenEnds.
//
// Epochs. An epoch ends at one position only if each lane's share is exactly as long as the
// number of positions that the lane fills, its quota. source_pieces.go cuts files and blocks to
// that length. Where a stage changes the number of samples, no quota is known; shares are
// then made alike instead, and Repeat swaps them between the lanes in each epoch.
//
// Buffers. A shuffle window, a FlatMap and a Pack hold samples that they have read but not
// yet yielded. They save the state that their input had before those samples, and an offset.
// A restore reads the samples again; see buffer.
//
// Changed mixes. A buffer that is filled again may need draws that an earlier program made
// with other weights or parts, so a state keeps the history of its mixes; see era.
//
// The invariants:
//
//   - What a lane yields depends only on the data, the pipeline, the seeds, its index and L.
//   - A lane that is opened from its saved state goes on exactly as the saved lane would have.
//   - A state holds no sample, so its size grows with neither buffers nor progress.
//   - A sample that is bad or skipped keeps its position, so that no other sample moves.
//   - A state keeps the rules of the format that it began under, in both its order and its
//     bytes. That is the only reason for each test of format1.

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

// An opener returns a lane that goes on from a saved state. It reads no data. An empty state
// is the start: a wire.Reader reads zeros from it.
type opener[T any] func(sh share, saved []byte) lane[T]

// A share says which part of a stream a lane yields, and how.
type share struct {
	index, count int
	// scatter asks indexed data to vary which lane gets which sample. Under a
	// plain i mod L, a pattern in the data can starve a lane of what it needs.
	scatter bool
	// format1 is set if the state follows the rules of format 1.
	format1 bool
	// repeated is set under a Repeat.
	repeated bool
	// thinned is set if a later stage changes the number of samples, so that the lane has no
	// quota.
	thinned bool
	replay  replay
	// draws is where the lane's mixes note how far they have come.
	draws *drawLog
	// fresh is set if there is no saved state to go on from, and mixes are to begin at draws
	// instead.
	fresh bool
	// seam, unless it is 0, is how many samples the source had given by index before an
	// accepted change made it run in lanes.
	seam int64
	// shardOrder, if set, is the key by which shards are shuffled.
	shardOrder *uint64
	// origin is the ref that each of the share's samples starts with.
	origin ref
}

// A replay says what the later stages of a lane read again after a restore.
type replay int

const (
	noReplay   replay = iota
	replayOne         // one sample
	replayMany        // a known number
	replayAny         // a number that depends on the samples' content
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

// key derives from a stage's key one for this share and this epoch.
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
	// omit is set, as the sample leaves its lane, if the [Omission] has it.
	omit bool
	// compute, if set, has yet to produce the value. It defers a Map until a later stage, or
	// the batch, needs the value.
	compute func(ctx context.Context, r *ref) (T, error)
}

func (it *item[T]) force(ctx context.Context) (err error) {
	if it.compute != nil {
		it.value, err = it.compute(ctx, &it.ref)
		it.compute = nil
	}
	return err
}

// use computes the item's value and passes it to a user's function, unless the sample is bad.
func (it *item[T]) use(ctx context.Context, f func(T)) error {
	if err := it.force(ctx); err != nil {
		return err
	}
	return it.try(ctx, func() error { f(it.value); return nil })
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
	return newIndexedLane(s, sh, wire.NewReader(saved).Int())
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
