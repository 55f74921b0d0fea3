package loader

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/keyed"
	"github.com/cairn/cairn/iterstate"
)

// A Source is a recipe for a sequence of samples. It is immutable and reads
// nothing: each method returns a new one, and any number of loaders may share
// it. A mistake in the recipe is reported by [New].
//
// A source is indexed if the sample at any position can be computed directly.
// Otherwise it is a stream, and runs as several independent lanes, each over its
// own share of the input, which take turns to fill the positions.
type Source[T any] struct {
	recipe
	read reader[T] // if it is indexed
	open opener[T] // if it is a stream
}

// The lengths of sources that cannot count their samples.
const (
	unbounded = -1 // it never ends
	unknown   = -2 // it is a stream that ends when it does
)

// A recipe is the part of a Source that does not depend on its type.
type recipe struct {
	length   int64
	pipeline iterstate.Pipeline
	// loose holds the counts of Repeats that are not in the pipeline, since
	// nothing depends on them but where the data ends.
	loose []string
	// key sums up the random stages so far. Generators derive from it.
	key uint64
	// blocks holds the ends of the data set's blocks, while they still apply.
	blocks []int64
	// shards, if positive, is the most lanes that all get a share of the data.
	shards int64
	// pool is the number of samples in the data sets, which may be repeated.
	pool int64
	// sampleBytes is about the most memory that an average sample takes, unless
	// the recipe is unsized.
	sampleBytes int64
	// splits counts the Splits so far.
	splits uint64
	traits
	err error
}

// traits are what a stage passes on to all that follow it.
type traits uint16

const (
	digested   traits = 1 << iota // samples have digests
	named                         // samples have the names of their sources
	repeated                      // ids come more than once
	anonymous                     // an id does not stand for the same content, or all of it, each time
	shuffled                      // a Shuffle has been applied
	batchReads                    // the data set is a BatchGetter
	userStream                    // some samples come from an iterator of the user's
	oneLane                       // the stream cannot be split
	rankLanes                     // the stream has a lane for each rank
	inShards                      // some samples come from shards that are read from their start
	callsUser                     // the loader has to call some code of the user's
	unsized                       // the size of some samples is unknown
)

func (t traits) has(trait traits) bool { return t&trait != 0 }

// Each kind of random stage has a tag of its own in a recipe's key.
const (
	shuffleTag = iota + 1
	mapTag
	flatMapTag
	windowTag
	blockTag
	splitTag
	mixTag
	shareTag
	shardTag
)

// then returns the recipe with a further stage in its fingerprint.
func (r recipe) then(format string, args ...any) recipe {
	r.pipeline = append(slices.Clip(r.pipeline), fmt.Sprintf(format, args...))
	r.blocks = nil
	return r
}

// pinned returns the recipe with its loose counts in its fingerprint. It is for
// stages whose output before the end depends on where their input ends.
func (r recipe) pinned() recipe {
	if len(r.loose) > 0 {
		r = r.then("epochs(%s)", strings.Join(r.loose, ", "))
		r.loose = nil
	}
	return r
}

// keyedBy returns the recipe with a random stage mixed into its key.
func (r recipe) keyedBy(tag, seed uint64) recipe {
	r.key = keyed.Hash(r.key, tag, seed)
	return r
}

// callingUser returns the recipe with a function of the user's in it.
func (r recipe) callingUser() recipe {
	r.traits |= callsUser
	return r
}

// uncounted returns the recipe of a stream that changes the number of samples.
func (r recipe) uncounted() recipe {
	if r.length != unbounded {
		r.length = unknown
	}
	return r
}

// with returns the recipe with another as one of its named inputs.
func (r recipe) with(name string, input recipe) recipe {
	for _, line := range input.pipeline {
		r = r.then("%s: %s", name, line)
	}
	r.loose = slices.Concat(r.loose, input.loose)
	r.key = keyed.Hash(r.key, input.key)
	r.traits |= input.traits
	r.sampleBytes += input.sampleBytes
	r.pool, r.splits = min(r.pool, math.MaxInt32)+min(input.pool, math.MaxInt32), r.splits+input.splits
	return r.limitedTo(input.shards)
}

// limitedTo returns the recipe with at most that many lanes, if it is positive.
func (r recipe) limitedTo(shards int64) recipe {
	if shards > 0 && (r.shards == 0 || shards < r.shards) {
		r.shards = shards
	}
	return r
}

// check returns the first mistake in the recipe.
func (r recipe) check() error {
	if r.err == nil && r.pipeline == nil {
		return errors.New("the source is a zero value: start with From, FromSlice, FromIterator or FromSeq")
	}
	return r.err
}

// require returns the first mistake in the recipe, or else a new one unless ok.
func (r recipe) require(ok bool, format string, args ...any) error {
	if err := r.check(); err != nil || ok {
		return err
	}
	return fmt.Errorf(format, args...)
}

func invalid[T any](err error) Source[T] { return Source[T]{recipe: recipe{err: err}} }

func (s Source[T]) indexed() bool { return s.open == nil }

// A reader sets out[i] to the sample at refs[i]. On the way down to the data,
// each stage rewrites the refs in terms of the stage before it.
type reader[T any] func(ctx context.Context, refs []ref, out []T) error

// A ref follows one sample through the stages.
type ref struct {
	position     int64  // in the global order, or unplaced
	epoch, index int64  // within the stage at hand
	salt         uint64 // for generators
	source       string // the path through mixes and concatenations
	id           int64  // in the data set, known once that is reached
	digest       uint64
	// If lenient is set, a failure makes the sample bad and the work goes on.
	// A bad sample keeps its place, so that no other moves.
	bad     *SampleError
	lenient bool
	// fixed has shuffles use their first epoch's order.
	fixed bool
}

// unplaced is the position of a sample that is still within a lane.
const unplaced = -1

// enter moves the ref into a named input of a stage.
func (r *ref) enter(name string, salt uint64) {
	r.source, r.salt = joinNames(r.source, name), keyed.Hash(r.salt, salt)
}

func joinNames(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "/" + inner
}

// readRouted has each sample read by the input that route returns for its ref,
// which route rewrites. An input of -1 leaves the sample zero.
func readRouted[T any](ctx context.Context, inputs []reader[T], refs []ref, out []T, route func(*ref) int) error {
	chosen := make([][]int, len(inputs))
	for i := range refs {
		if k := route(&refs[i]); k >= 0 {
			chosen[k] = append(chosen[k], i)
		}
	}
	for k, places := range chosen {
		if len(places) == 0 {
			continue
		}
		part, values := make([]ref, len(places)), make([]T, len(places))
		for j, i := range places {
			part[j] = refs[i]
		}
		if err := inputs[k](ctx, part, values); err != nil {
			return err
		}
		for j, i := range places {
			refs[i], out[i] = part[j], values[j]
		}
	}
	return nil
}
