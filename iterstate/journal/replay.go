package journal

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn/cairn/iterstate"
)

// ErrDiverged is wrapped by the error about a replayed position that holds
// another sample than it did before. If that is meant, set [Options.CompareFrom].
var ErrDiverged = errors.New("the pipeline is not deterministic")

// attemptEnds returns the last key of each attempt, the newest first.
func (d *database) attemptEnds() (attemptEnds []key, err error) {
	it, err := d.NewIter(&pebble.IterOptions{LowerBound: key{}.bytes(), UpperBound: lastKey.bytes()})
	if err != nil {
		return nil, err
	}
	for ok := it.Last(); ok; ok = it.SeekLT(key{attempt: attemptEnds[len(attemptEnds)-1].attempt}.bytes()) {
		attemptEnds = append(attemptEnds, parseKey(it.Key()))
	}
	return attemptEnds, it.Close()
}

// checkReplay compares entries with what earlier attempts recorded. It goes by
// position, so batch and world size may have changed.
func (j *Journal) checkReplay(entries []iterstate.Entry) error {
	start, end := entries[0].Start, entries[len(entries)-1].State.Position
	j.replays = slices.DeleteFunc(j.replays, func(last key) bool { return last.position <= start || last.attempt < j.opts.CompareFrom })
	for _, last := range j.replays {
		for row, err := range j.db.rows(key{last.attempt, start + 1}, key{attempt: last.attempt + 1}) {
			if err != nil {
				return err
			}
			old, err := decodeEntry(row.value)
			if err != nil {
				return err
			}
			if old.Start >= end || !sameOrder(old.State, entries[0].State) {
				break
			}
			if last.attempt < j.opts.CompareContentsFrom {
				old.Contents = nil
			}
			for _, e := range entries {
				if err := compare(old, e); err != nil {
					return fmt.Errorf("%w: in attempt %d, %w", ErrDiverged, last.attempt, err)
				}
			}
		}
	}
	return nil
}

// sameOrder reports whether two loaders have the same sample at each position. Skipped samples
// matter, since skipping a document moves the others in packed rows.
func sameOrder(a, b iterstate.State) bool {
	return slices.Equal(a.Pipeline, b.Pipeline) && a.Rules == b.Rules &&
		(a.Mixes == b.Mixes || a.Rules == 0) && slices.Equal(a.SkippedSamples, b.SkippedSamples)
}

func compare(old, now iterstate.Entry) error {
	if old.Start >= now.State.Position || now.Start >= old.State.Position || !lanesInStep(old.State) || !lanesInStep(now.State) {
		return nil
	}
	for i, p := range old.Positions {
		switch k, found := slices.BinarySearch(now.Positions, p); {
		case !found:
		case sampleName(old, i) != sampleName(now, k):
			return fmt.Errorf("position %d held sample %v, and now it holds %v", p, sampleName(old, i), sampleName(now, k))
		case len(old.Digests) > 0 && len(now.Digests) > 0 && old.Digests[i] != now.Digests[k]:
			return fmt.Errorf("sample %v at position %d had the digest %#x, and now it has %#x", sampleName(old, i), p, old.Digests[i], now.Digests[k])
		case len(old.Contents) > 0 && len(now.Contents) > 0 && old.Contents[i] != now.Contents[k]:
			return fmt.Errorf("sample %v at position %d had another content", sampleName(old, i), p)
		}
	}
	return nil
}

// lanesInStep reports whether each position p has come from lane p mod L. Once a lane has
// ended, which sample takes a position depends on all the world sizes that the run has had.
func lanesInStep(s iterstate.State) bool {
	n := int64(s.LaneCount)
	return !slices.ContainsFunc(s.Lanes, func(l iterstate.Lane) bool { return l.Samples != (s.Position+n-1-int64(l.Index))/n })
}

type sample struct {
	source string
	id     int64
}

func sampleName(e iterstate.Entry, i int) sample {
	if len(e.Sources) == 0 {
		return sample{id: e.IDs[i]}
	}
	return sample{e.Sources[i], e.IDs[i]}
}

func (s sample) String() string {
	if s.source == "" {
		return fmt.Sprint(s.id)
	}
	return fmt.Sprintf("%d of %q", s.id, s.source)
}
