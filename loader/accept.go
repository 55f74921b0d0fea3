package loader

import (
	"errors"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/iterstate"
)

// Accept is [Loader.Restore] for states of other data or another pipeline. In a run, cairn
// accept does the same.
//
// Each part of a [Mix] goes on where it was, whatever its weight is now, and a new part begins
// at its start. Any other source goes on from the same position; a stream has to be read up to
// there. A change is refused if it could move samples between the training and validation
// sides of a [Source.Split].
func (l *Loader[D]) Accept(states ...iterstate.State) error {
	return l.accept(Acceptance{}, states...)
}

func (l *Loader[D]) accept(how Acceptance, states ...iterstate.State) error {
	return l.restore(states, func(s iterstate.State) (iterstate.State, error) {
		same := fingerprint.Fit(s.Pipeline, s.Rules, l.start.Pipeline) == nil
		if !how.NewSplit {
			if err := l.checkSplits(s); err != nil {
				return s, err
			}
		}
		if how.FromStart {
			return l.startAt(s, nil), nil
		}
		if same && !how.Reordered {
			return s, nil
		}
		if changed, ok, err := l.acceptMixChange(s, how.Reordered); ok || err != nil {
			return changed, err
		}
		// The lanes' states mean nothing in other data.
		return l.startAt(s, joinSkips(s.Skips, []iterstate.Range{{To: s.Position}})), nil
	})
}

// startAt returns the loader's first state, with the step and the skipped samples of s.
func (l *Loader[D]) startAt(s iterstate.State, skips []iterstate.Range) iterstate.State {
	start := l.start
	start.Step, start.SkippedSamples, start.Skips = s.Step, s.SkippedSamples, skips
	return start
}

func (l *Loader[D]) checkSplits(s iterstate.State) error {
	past, err := historyOf(s)
	if err != nil {
		return err
	}
	change, changed := errors.AsType[*datafile.ChangeError](l.identity.compare(l.ctx, s.Files))
	old, current := l.pipelines(s)
	// A changed file that no line shows could be the input of any split.
	hidden := changed && !change.Unsure && fingerprint.SameData(old, current)
	return fingerprint.CheckSplits(old, past.retired(), current, hidden)
}

// pipelines returns the pipeline of a state, and the loader's own as the state's format would store it.
func (l *Loader[D]) pipelines(s iterstate.State) (old, current fingerprint.Pipeline) {
	return fingerprint.Parse(s.Pipeline), fingerprint.Parse(fingerprint.AsIn(s.Rules, l.start.Pipeline, s.Pipeline))
}
