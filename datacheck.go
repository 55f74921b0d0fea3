package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/hosting"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
)

// findChangedFile has each rank compare its data files with those of a checkpoint, since each
// machine may have a copy of its own. All get the same text, which is empty if none differs.
func (l *launch) findChangedFile(ctx context.Context, saved iterstate.State) (string, error) {
	if len(saved.Files) == 0 {
		return "", nil
	}
	l.peers.busy.Store(true)
	defer l.peers.busy.Store(false)
	exposed, done := l.signals.expose(ctx)
	defer done()
	var text string
	err := hosting.Of(l.data).CheckData(exposed, saved)
	_, unread := errors.AsType[*datafile.ReadError](err)
	switch change, changed := errors.AsType[*datafile.ChangeError](err); {
	case err != nil && exposed.Err() != nil && l.signals.behind():
		err = fmt.Errorf("%w before its first step", ErrPreempted)
	case changed && (!change.Unsure || l.run.Rank() == 0): // The stamps are those of rank 0's files.
		text, err = err.Error(), nil
	case unread || ctx.Err() != nil:
		err = fmt.Errorf("cairn: checking the data: %w", err)
	default:
		err = nil // The restore refuses another pipeline.
	}
	return ranks.Decide(ctx, l.peers.group, "check the data", text, err, func(texts []string, err error) (string, error) {
		return cmp.Or(texts...), err
	})
}

// filesToSave fails if a data file has changed under this rank. Rank 0 gets their identity.
func (l *launch) filesToSave(ctx context.Context, req saveRequest) ([]iterstate.File, error) {
	data := hosting.Of(l.data)
	if err := data.Unchanged(ctx); err != nil {
		return nil, fmt.Errorf("cairn: not saving step %d: %w", req.step, err)
	}
	if l.run.Rank() != 0 || req.rehearsal {
		return nil, nil
	}
	// Neither a preemption nor the first batch can wait for a hash.
	patient, done := l.signals.expose(ctx)
	defer done()
	if !l.training || l.granted == ranks.Preempt || l.signals.requested() {
		var cancel func()
		patient, cancel = context.WithCancel(patient)
		cancel()
	}
	files := data.Files(patient)
	l.savedUnhashed = !l.training && slices.ContainsFunc(files, func(f iterstate.File) bool { return f.Sum == 0 })
	return files, nil
}

// hashesAreDue reports whether a run that resumes from its cursor should save the hashes that its
// first checkpoint lacks. Its steps count without a save, so they may need them at any moment.
func (l *launch) hashesAreDue() bool {
	if !l.savedUnhashed || !hosting.Of(l.data).Hashed() {
		return false
	}
	l.savedUnhashed = false
	return true
}
