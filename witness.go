package cairn

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/hosting"
	"github.com/cairn/cairn/internal/ranks"
)

// A change is one in what the pipeline's functions give. The zero value is none.
type change struct {
	Text string `json:"text"`
	// Reordered is set if other samples come, and not only other contents.
	Reordered bool `json:"reordered"`
}

func acceptRemedy(dir string) string {
	return fmt.Sprintf("run `cairn accept %s`; if the pipeline is random on purpose, set loader.Options.Nondeterministic", dir)
}

// findChange has rank 0 load the last batch before a checkpoint again, and compare it.
func (l *launch) findChange(ctx context.Context, was hosting.Witness) (change, error) {
	if len(was.Contents) == 0 || !slices.Equal(was.Before.Pipeline, l.data.State().Pipeline) {
		return change{}, nil
	}
	return ranks.Share(ctx, l.peers.group, "check the pipeline", nil, func() (change, error) {
		l.peers.busy.Store(true)
		defer l.peers.busy.Store(false)
		exposed, done := l.signals.expose(ctx)
		defer done()
		now, err := hosting.Of(l.data).Remake(exposed, was)
		switch {
		case err != nil && exposed.Err() != nil && l.signals.behind():
			return change{}, fmt.Errorf("%w before its first step", ErrPreempted)
		case err != nil && ctx.Err() == nil:
			// Data that has been consumed need not be there any more.
			l.run.opts.Logger.WarnContext(ctx, "cannot load the batch before the checkpoint again, so a changed function would go unnoticed", "error", err)
			return change{}, nil
		case now == nil:
			return change{}, err
		}
		return compareWitnesses(was, *now), nil
	})
}

func compareWitnesses(was, now hosting.Witness) (c change) {
	for i, p := range was.Positions {
		switch k, found := slices.BinarySearch(now.Positions, p); {
		case !found: // It is a bad sample now.
		case was.IDs[i] != now.IDs[k]:
			return change{fmt.Sprintf("position %d held sample %d, and now holds %d", p, was.IDs[i], now.IDs[k]), true}
		case was.Contents[i] != now.Contents[k] && c.Text == "":
			c.Text = fmt.Sprintf("sample %d at position %d has another content than before", was.IDs[i], p)
		}
	}
	if c.Text == "" && was.Collated != 0 && now.Collated != 0 && was.Collated != now.Collated && slices.Equal(was.Positions, now.Positions) {
		c.Text = "the same samples are collated into another batch than before"
	}
	return c
}
