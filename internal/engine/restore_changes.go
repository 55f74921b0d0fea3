package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
)

var errPreemptedEarly = fmt.Errorf("%w before its first step", ErrPreempted)

// findChanges looks for the changes that a fingerprint cannot show: in the content of a
// data file, and in a function of the pipeline. It takes the files out of the saved state,
// so that they are not compared again.
func (r *restorer) findChanges(ctx context.Context, saved *iterstate.State, digest iterstate.BatchDigest) (err error) {
	// A cairn accept is void if a file has changed again since an attempt used it.
	if r.accepting {
		accepted := r.initial
		accepted.Files = r.Accept.Files
		if r.changedFile, err = r.findChangedFile(ctx, accepted); err != nil {
			return err
		}
		r.accepting = r.changedFile == ""
	}
	if r.changedFile == "" {
		if r.changedFile, err = r.findChangedFile(ctx, *saved); err != nil {
			return err
		}
	}
	r.savedFiles, saved.Files = saved.Files, nil

	if len(digest.Contents) > 0 || r.FromCursor {
		r.changedFunction, err = ranks.Share(ctx, r.peers.group, "check the pipeline", nil, func() (functionChange, error) {
			return r.findChangedFunction(ctx, digest)
		})
		if err != nil {
			return err
		}
	}
	if r.changedFunction.Text != "" && r.changedFunction.SinceAccepted {
		r.accepting = false
	}
	if r.changeSince(*saved, 0) == nil {
		r.input.digest = digest
	}
	return nil
}

// findChangedFile has each rank compare its data files with those of a state, since each
// machine may have a copy of its own. All get the same text, which is empty if none differs.
func (r *restorer) findChangedFile(ctx context.Context, saved iterstate.State) (string, error) {
	if len(saved.Files) == 0 {
		return "", nil
	}
	defer r.peers.keepWaiting()()
	checking, done := r.signals.interruptible(ctx)
	defer done()
	var text string
	err := r.input.control.CheckData(checking, saved)
	_, unread := errors.AsType[*datafile.ReadError](err)
	switch change, changed := errors.AsType[*datafile.ChangeError](err); {
	case err != nil && checking.Err() != nil && r.signals.delivered():
		err = errPreemptedEarly
	case changed && (!change.Unsure || r.Leads()): // The stored times of change are those of rank 0's files.
		text, err = err.Error(), nil
	case unread || ctx.Err() != nil:
		err = fmt.Errorf("cairn: checking the data: %w", err)
	default:
		err = nil // The pipeline differs, which restore refuses.
	}
	return ranks.Decide(ctx, r.peers.group, "check the data", text, err, func(texts []string, err error) (string, error) {
		return cmp.Or(texts...), err
	})
}

// A functionChange is a change in what the pipeline's functions give. The zero value is none.
type functionChange struct {
	Text string `json:"text"`
	// Reordered is set if other samples come, and not only other contents.
	Reordered bool `json:"reordered"`
	// SinceAccepted is set if the functions have changed again since the last cairn accept was used.
	SinceAccepted bool `json:"since_accepted"`
}

// findChangedFunction loads the batch of the checkpoint's digest again, and compares it.
// If that digest is empty, it takes the one from [Attempt.recordFirstDigest].
func (r *restorer) findChangedFunction(ctx context.Context, was iterstate.BatchDigest) (c functionChange, _ error) {
	if len(was.Contents) == 0 {
		record, err := rundir.Read[rundir.FirstBatch](ctx, r.folder.backend, rundir.FirstBatchName)
		if errors.Is(err, checkpoint.ErrDamaged) {
			r.Log.WarnContext(ctx, "a changed function would go unnoticed", "damage", err)
			return c, nil
		}
		if record == nil {
			return c, err
		}
		was, c.SinceAccepted = record.BatchDigest, record.Attempt > r.acceptedUpTo()
	}
	if fingerprint.Fit(was.Before.Pipeline, was.Before.Rules, r.initial.Pipeline) != nil {
		return c, nil
	}
	defer r.peers.keepWaiting()()
	loading, done := r.signals.interruptible(ctx)
	defer done()
	now, err := r.input.control.Redigest(loading, was)
	switch {
	case err != nil && loading.Err() != nil && r.signals.delivered():
		return c, errPreemptedEarly
	case err != nil && ctx.Err() == nil:
		// Data that has been consumed need not be there any more.
		r.Log.WarnContext(ctx, "cannot load the batch before the checkpoint again, so a changed function would go unnoticed", "error", err)
		return c, nil
	case now == nil:
		return c, err
	}
	c.Text, c.Reordered = compareDigests(was, *now)
	return c, nil
}

func compareDigests(was, now iterstate.BatchDigest) (difference string, reordered bool) {
	for i, p := range was.Positions {
		switch k, found := slices.BinarySearch(now.Positions, p); {
		case !found: // It is a bad sample now.
		case was.IDs[i] != now.IDs[k]:
			return fmt.Sprintf("position %d held sample %d, and now holds %d", p, was.IDs[i], now.IDs[k]), true
		case was.Contents[i] != now.Contents[k] && difference == "":
			difference = fmt.Sprintf("sample %d at position %d has another content than before", was.IDs[i], p)
		}
	}
	if difference == "" && was.Collated != 0 && now.Collated != 0 && was.Collated != now.Collated && slices.Equal(was.Positions, now.Positions) {
		difference = "the same samples are collated into another batch than before"
	}
	return difference, false
}
