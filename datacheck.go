package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/ranks"
	"github.com/cairn/cairn/iterstate"
)

// checkFiles notes a data file that differs from the checkpoint's, and takes the files out of its
// state. An acceptance is void if one differs from those of the launch that took it.
func (l *launch) checkFiles(ctx context.Context, saved *iterstate.State) (err error) {
	o := &l.orders
	if o.accepting {
		accepted := o.start
		accepted.Files = o.Accept.Files
		o.changedFile, err = l.findChangedFile(ctx, accepted)
		o.accepting = o.changedFile == ""
	}
	if err == nil && o.changedFile == "" {
		o.changedFile, err = l.findChangedFile(ctx, *saved)
	}
	o.savedFiles, saved.Files = saved.Files, nil
	return err
}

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
	err := l.data.Control().CheckData(exposed, saved)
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
	data := l.data.Control()
	if err := data.Unchanged(ctx); err != nil {
		return nil, fmt.Errorf("cairn: not saving step %d: %w", req.step, err)
	}
	if l.run.Rank() != 0 || req.rehearsal {
		return nil, nil
	}
	// Neither the first batch nor a preemption can wait for a hash.
	if !l.training {
		files := l.filesNow(ctx)
		l.savedUnhashed = slices.ContainsFunc(files, func(f iterstate.File) bool { return f.Sum == 0 })
		return files, nil
	}
	l.savedUnhashed = false
	if l.granted == ranks.Preempt || l.signals.requested() {
		return l.filesNow(ctx), nil
	}
	exposed, done := l.signals.expose(ctx)
	defer done()
	return data.Files(exposed), nil
}

// filesNow returns the identity of the data files, without a wait for the hashes of large ones.
func (l *launch) filesNow(ctx context.Context) []iterstate.File {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return l.data.Control().Files(ctx)
}

// hashesAreDue reports whether a run that resumes from its cursor should save the hashes that its
// first checkpoint lacks. Its steps count without a save, so they may need them at any moment.
func (l *launch) hashesAreDue() bool {
	if !l.savedUnhashed || !l.data.Control().Hashed() {
		return false
	}
	l.savedUnhashed = false
	return true
}
