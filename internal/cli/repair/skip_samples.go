package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/iterstate"
)

// SkipSamples leaves samples out of every later epoch. It refuses a sample that the run's data does not have.
func (r *Run) SkipSamples(ctx context.Context, samples []iterstate.Sample) error {
	br, err := r.readBatchRecords(ctx)
	if err != nil {
		return err
	}
	defer br.close()
	lines, err := br.pipeline()
	if err != nil {
		return err
	}
	if lines == nil {
		return fmt.Errorf("%s has neither a checkpoint nor a batch, so its data is not known yet", r)
	}
	leaves := fingerprint.Leaves(lines)
	for _, s := range samples {
		leaf, err := leafOf(leaves, s)
		if err != nil {
			return fmt.Errorf("cannot skip sample %v: %w", s, err)
		}
		if !slices.ContainsFunc(r.repairs.SkippedSamples, func(b rundir.SkippedSample) bool { return b.Sample == s && b.Data == leaf.Data }) {
			r.repairs.SkippedSamples = append(r.repairs.SkippedSamples, rundir.SkippedSample{After: r.listing.LastAttempt, Sample: s, Data: leaf.Data})
		}
	}
	return r.writeRepairs(ctx)
}

// pipeline returns the pipeline of the last batch in the journal, or else of the checkpoint.
func (br *batchRecords) pipeline() (iterstate.Pipeline, error) {
	switch {
	case br.consumed.Pipeline != nil:
		return br.consumed.Pipeline, nil
	case br.saved.Pipeline != nil || br.journal == nil:
		return br.saved.Pipeline, nil
	}
	for b, err := range br.journal.Batches() { // The first step has not ended.
		return b.State.Pipeline, err
	}
	return nil, nil
}

// leafOf returns the data set of the pipeline that holds a sample.
func leafOf(leaves []fingerprint.Leaf, s iterstate.Sample) (leaf fingerprint.Leaf, err error) {
	var sources []string
	for _, leaf = range leaves {
		switch {
		case leaf.Source != s.Source:
			sources = append(sources, leaf.Source)
		case leaf.Anonymous:
			return leaf, errors.New("the ids of a user's stream only count its samples as they come: filter it, and run cairn accept")
		case leaf.Shards == 0 && s.ID >= leaf.Samples:
			err = fmt.Errorf("its data has only %d samples", leaf.Samples)
		case leaf.Shards > 0 && leaf.IsIdentified() && s.ID/dataset.ShardStride >= leaf.Shards:
			err = fmt.Errorf("its data has only %d files", leaf.Shards)
		default:
			return leaf, nil
		}
	}
	switch {
	case err != nil:
		return leaf, err
	case slices.Contains(sources, ""):
		return leaf, errors.New("the data has no parts, so give the id alone")
	}
	return leaf, fmt.Errorf("give one of the sources %q before the id, with a colon", sources)
}
