package loader

import (
	"context"
	"errors"
	"slices"

	"github.com/cairn/cairn/internal/guard"
	"github.com/cairn/cairn/internal/stablehash"
	"github.com/cairn/cairn/iterstate"
)

// A ref follows one sample through the stages.
type ref struct {
	position     int64  // in the global order, or unplaced
	epoch, index int64  // within the stage that is being read
	salt         uint64 // for generators
	source       string // the path through mixes and concatenations
	id           int64  // in the data set, known once the data set is reached
	digest       uint64
	// members is set if the sample is made of several.
	members *[]member
	// If lenient is set, a failure makes the sample bad and the work goes on.
	// A bad sample keeps its place, so that no other moves.
	bad     *SampleError
	lenient bool
	// firstEpochOrder has shuffles use the order of epoch 0, as a Split needs.
	firstEpochOrder bool
	// sourceEpoch is the epoch of the whole source, whereas epoch may be that of a part.
	sourceEpoch uint32
}

// A member is a document of a packed row, a sample of a group, or a half of a pair.
type member struct {
	iterstate.Sample
	epoch int64
	// continued is set if the document began in an earlier row.
	continued bool
	// bad is set if it has been left out of its group.
	bad *SampleError
}

func (r *ref) name() iterstate.Sample { return iterstate.Sample{Source: r.source, ID: r.id} }

// all returns the samples of the data sets that the sample stands for.
func (r *ref) all() []member {
	if r.members != nil {
		return *r.members
	}
	return []member{{Sample: r.name(), epoch: r.epoch}}
}

// As ref.bad, these errors have stages pass a sample by. They never reach a user.
var (
	// errSkipped is for a skipped sample. It keeps its position, but is not handed out.
	errSkipped = new(SampleError)
	// errWithdrawn is for a sample whose part has left its mix. It holds the place of that
	// sample in a buffer that is filled again, and gets no position.
	errWithdrawn = new(SampleError)
)

func containsSample(sorted []iterstate.Sample, s iterstate.Sample) bool {
	_, found := slices.BinarySearchFunc(sorted, s, iterstate.Sample.Compare)
	return found
}

// unplaced is the position of a sample that is still within a lane.
const unplaced = -1

// enter moves the ref into a named input of a stage.
func (r *ref) enter(name string, salt uint64) {
	r.source, r.salt = joinNames(r.source, name), stablehash.Hash(r.salt, salt)
}

func joinNames(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "/" + inner
}

// try calls a user's function for the sample, unless the sample is bad already.
func (r *ref) try(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil || r.bad != nil {
		return err
	}
	if err := guard.Call(f); err != nil {
		return r.fail(ctx, err)
	}
	return nil
}

// fail returns an error that names the sample, or marks it bad and returns nil.
func (r *ref) fail(ctx context.Context, err error) error {
	failure := &SampleError{r.id, r.source, r.position, err}
	if !r.lenient || ctx.Err() != nil || errors.Is(err, guard.ErrUnread) {
		return failure
	}
	r.bad = failure
	return nil
}

// each tries a user's function for every ref.
func each(ctx context.Context, refs []ref, f func(i int) error) error {
	for i := range refs {
		if err := refs[i].try(ctx, func() error { return f(i) }); err != nil {
			return err
		}
	}
	return nil
}
