package loader

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/stablehash"
)

// The lengths of sources that cannot count their samples.
const (
	unbounded = -1 // it never ends
	unknown   = -2 // it is a stream that ends, but nobody knows where
)

// anyLength is the tokens of a spec whose samples are not all alike.
const anyLength = -1

// A spec is all that is known about a node but its samples, so it does not depend on their
// type.
type spec struct {
	length   int64
	pipeline fingerprint.Pipeline
	// repeatCounts holds the counts of the Repeats that only decide where the data ends. They
	// are left out of pipeline, so that a run can be extended.
	repeatCounts []string
	// shape is a hash of the pipeline without the parts and weights of its mixes. A lane's
	// state fits any stream of the same shape.
	shape uint64
	// period is the number of samples in an epoch of a Repeat, or 0.
	period int64
	// mixes holds the mixes whose parts can keep their places through a change.
	mixes []*mixPlan
	// files are the files behind the data sets.
	files []*datafile.Group
	// countParts, if set, says what the first n samples of an indexed source take from its
	// parts.
	countParts func(n int64) partCounts
	// sizes holds the samples in an epoch of each part, by its name, where that is known.
	sizes map[string]int64
	// key is a hash of the random stages so far. Generators derive from it.
	key uint64
	// blocks holds the ends of the data set's blocks, while they still apply.
	blocks []int64
	// shards, if positive, is the most lanes that all get a share of the data.
	shards int64
	// pool is the number of samples in the data sets, without any repetition.
	pool int64
	// sampleBytes is about the most memory that an average sample of cairn's own sets takes.
	sampleBytes int64
	// tokens, if positive, is [DatasetInfo.Tokens] of all the data sets, whose samples an indexed source leaves as they are.
	tokens int
	// splits counts the Splits so far.
	splits uint64
	traits
	// err is a mistake that New reports. firstBatchErr is left for the first batch to report,
	// since it is no mistake if a state of format 1 is restored before then.
	err, firstBatchErr error
}

// traits are the properties that a stage passes on to all later stages.
type traits uint32

const (
	digested      traits = 1 << iota // samples have digests
	named                            // samples have the names of their sources
	repeated                         // ids come more than once
	unstableIDs                      // an id does not stand for the same content, or all of it, each time
	shuffled                         // a Shuffle has been applied
	batchReads                       // the data set is a BatchGetter
	userStream                       // some samples come from an iterator of the user's
	oneLane                          // the stream cannot be split
	rankLanes                        // the stream has a lane for each rank
	inShards                         // some samples come from shards that are read from their start
	callsUser                        // the loader has to call some code of the user's
	streamed                         // the whole source is a stream; set by the loader, not by a stage
	sequenced                        // a stage after a mix has a place of its own, as Concat and Repeat do
	readsOwn                         // some samples come from a data set that may be read ahead
	lanesCallUser                    // a lane of the source calls some code of the user's, which it cannot defer
)

func (t traits) has(trait traits) bool { return t&trait != 0 }

// Each kind of random stage has a tag of its own in a spec's key.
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
	positionTag
	groupTag
)

// then returns the spec with a further stage in its fingerprint and in its shape.
func (r spec) then(stage fingerprint.Stage) spec {
	line := fingerprint.Line{Stage: stage}
	r.shape = xxh3.HashStringSeed(line.String(), r.shape)
	return r.withLines(line)
}

// withLines returns the spec with more lines in its fingerprint, and the same shape.
func (r spec) withLines(lines ...fingerprint.Line) spec {
	r.pipeline = slices.Concat(r.pipeline, lines)
	r.blocks = nil
	return r
}

// withRepeatCounts moves repeatCounts into the fingerprint. It is for stages whose output
// before the end depends on where their input ends.
func (r spec) withRepeatCounts() spec {
	if len(r.repeatCounts) > 0 {
		r = r.withLines(fingerprint.Line{Stage: &fingerprint.Epochs{Counts: strings.Join(r.repeatCounts, ", ")}})
		r.repeatCounts = nil
	}
	return r
}

// keyedBy returns the spec with a random stage mixed into its key.
func (r spec) keyedBy(tag, seed uint64) spec {
	r.key = stablehash.Hash(r.key, tag, seed)
	return r
}

// callingUser returns the spec with a function of the user's in it.
func (r spec) callingUser() spec {
	r.traits |= callsUser | lanesCallUser
	return r
}

// needingValues returns the spec of a stage that makes the deferred calls of its input.
func (r spec) needingValues() spec {
	if r.has(callsUser) {
		return r.callingUser()
	}
	return r
}

// uncounted returns the spec of a stream that changes the number of samples.
func (r spec) uncounted() spec {
	if r.length != unbounded {
		r.length = unknown
	}
	r.period = 0
	return r
}

// counted reports whether the source has a length, and each lane yields exactly its quota.
// Other samples can then follow it without the lanes falling out of step.
func (r spec) counted() bool { return r.length >= 0 && !r.has(rankLanes) }

// epochSize returns the number of samples in an epoch, or 0 if that is unknown.
func (r spec) epochSize() int64 { return cmp.Or(r.period, max(r.length, 0)) }

// rearranged returns the spec of a stage that takes its samples in another order.
func (r spec) rearranged() spec {
	r.period, r.countParts = 0, nil
	return r
}

// withInput returns the spec with a further named input.
func (r spec) withInput(name string, input spec) spec {
	r = r.withLines(input.pipeline.Within(name)...)
	r.shape, r.mixes = stablehash.Hash(r.shape, input.shape), slices.Concat(r.mixes, input.mixes)
	r.sizes, r.files = withSizes(r.sizes, name, input), slices.Concat(r.files, input.files)
	r.repeatCounts = slices.Concat(r.repeatCounts, input.repeatCounts)
	r.key = stablehash.Hash(r.key, input.key)
	r.traits, r.firstBatchErr = r.traits|input.traits, cmp.Or(r.firstBatchErr, input.firstBatchErr)
	r.sampleBytes = max(r.sampleBytes, input.sampleBytes)
	r.tokens = cmp.Or(r.tokens, input.tokens)
	if r.tokens != input.tokens {
		r.tokens = anyLength
	}
	r.pool, r.splits = min(r.pool, math.MaxInt32)+min(input.pool, math.MaxInt32), r.splits+input.splits
	return r.limitedTo(input.shards)
}

// limitedTo bounds the number of lanes by shards, if shards is positive.
func (r spec) limitedTo(shards int64) spec {
	if shards > 0 && (r.shards == 0 || shards < r.shards) {
		r.shards = shards
	}
	return r
}

// withSizes returns a copy of sizes that also has the sizes of a named input.
func withSizes(sizes map[string]int64, name string, input spec) map[string]int64 {
	all := map[string]int64{name: input.epochSize()}
	maps.Copy(all, sizes)
	for inner, size := range input.sizes {
		all[joinNames(name, inner)] = size
	}
	return all
}
