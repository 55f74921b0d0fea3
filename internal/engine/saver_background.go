package engine

import (
	"context"
	"fmt"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/guard"
)

// A backgroundSave goes on behind the steps. At most one does.
type backgroundSave struct {
	save
	*checkpoint.Pending
	// unfenced is set while the tensors may still be being copied.
	unfenced bool
	// unwatch stops the save from being cancelled when the other ranks are lost.
	unwatch func() bool
}

// saveInBackground begins a save that outlives ctx. Only the wait for its copy, which a
// stuck device can hold up, ends with ctx.
func (s *saver) saveInBackground(ctx context.Context, this save, state checkpoint.State, opts []checkpoint.SaveOption) error {
	overlapped := s.Saves.Overlapped && len(s.tracked) > 0
	if overlapped {
		opts = append(opts, checkpoint.Overlapped())
	}
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	unwatch := context.AfterFunc(s.signals.ranksLost, cancel)
	pending, err := s.store.SaveAsync(saving, this.step, state, opts...)
	if err != nil {
		unwatch()
		return s.saveEnded(ctx, this, err)
	}
	s.background = &backgroundSave{save: this, Pending: pending, unfenced: overlapped, unwatch: unwatch}
	return nil
}

// poll takes in the outcome of the save in the background, if that has ended.
func (s *saver) poll(ctx context.Context) {
	b := s.background
	if b == nil || !guard.IsClosed(b.Done()) {
		return
	}
	b.unwatch()
	s.background, s.failure = nil, s.saveEnded(ctx, b.save, b.Wait(ctx))
}

// collect waits for the save in the background, and reports its failure.
func (s *saver) collect(ctx context.Context) error {
	if s.background != nil {
		err := s.background.Wait(ctx)
		s.poll(ctx)
		if s.background != nil {
			return err // ctx has ended.
		}
	}
	err := s.failure
	s.failure = nil
	return s.tolerate(ctx, err)
}

func (s *saver) unfenced() bool { return s.background != nil && s.background.unfenced }

func (s *saver) fence(ctx context.Context) error {
	if !s.unfenced() {
		return nil
	}
	ctx, done := s.signals.shield(ctx)
	defer done()
	defer s.blockTrainer()()
	err := s.background.Fence(ctx)
	s.background.unfenced = err != nil
	return err
}

// checkFenced is called at the end of each step.
func (s *saver) checkFenced() error {
	if s.unfenced() {
		return fmt.Errorf("cairn: step %d did not call Run.Fence, so the overlapped save of step %d cannot be trusted", s.Step()+1, s.background.step)
	}
	return nil
}
