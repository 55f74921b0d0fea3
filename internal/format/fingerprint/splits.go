package fingerprint

import (
	"slices"
	"strings"
)

// A split is the training side of a [Split].
type split struct {
	*Split
	line Line
	// input has the lines that decide which sample is on which side.
	input []string
	data  []Leaf
}

func isTrainingSide(l Line) bool {
	s, ok := l.Stage.(*Split)
	return ok && s.Side == Train
}

func (p Pipeline) splits() (splits []split) {
	for i, line := range p {
		if !isTrainingSide(line) {
			continue
		}
		earlier := p[:i].under(line.Prefix)
		s := split{Split: line.Stage.(*Split), line: line, data: earlier.leaves()}
		s.input = slices.DeleteFunc(earlier, func(l Line) bool {
			if s.ByKey { // A hash of keys depends on nothing but the splits before it.
				return !isTrainingSide(l)
			}
			return l.Prefix == "" && is[*Map](l)
		}).Lines()
		splits = append(splits, s)
	}
	return splits
}

// holdsOutNoMoreThan reports whether every sample that s holds out was held out by old too.
func (s split) holdsOutNoMoreThan(old split) bool {
	return s.ByKey == old.ByKey && s.Seed == old.Seed && s.Fraction <= old.Fraction && slices.Equal(s.input, old.input)
}

// overlaps reports whether another pipeline has the split's data, or other data in its place.
func (s split) overlaps(other Pipeline) bool {
	return slices.ContainsFunc(other.leaves(), func(leaf Leaf) bool {
		return strings.HasPrefix(leaf.prefix, s.line.Prefix) || slices.ContainsFunc(s.data, func(own Leaf) bool { return own.text == leaf.text })
	})
}

// CheckSplits refuses a change of pipeline after which a sample could be both trained on and
// held out. retired has the lines of parts that had left before the saved pipeline. rewritten
// is set if a file has changed although no line shows it.
func CheckSplits(saved, retired, current Pipeline, rewritten bool) error {
	// Data that is gone may be the new data, grown and under another name.
	data := current.data()
	gone := slices.ContainsFunc(Retired(saved, current).data(), func(old string) bool { return !slices.Contains(data, old) })
	saved = slices.Concat(saved, retired)
	before, after := saved.splits(), current.splits()
	for _, s := range after {
		if !slices.ContainsFunc(before, s.holdsOutNoMoreThan) && (gone || s.overlaps(saved)) || rewritten && !s.ByKey {
			return &SplitError{s.line.Label() + " would hold out samples that may have been trained on"}
		}
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, func(s split) bool { return s.holdsOutNoMoreThan(old) }) && old.overlaps(current) {
			return &SplitError{"the samples that " + old.line.Label() + " held out would be trained on"}
		}
	}
	return nil
}

// A SplitError is the refusal of [CheckSplits].
type SplitError struct{ what string }

func (e *SplitError) Error() string {
	return "the validation set would not stay unseen: " + e.what +
		". Split the old data as before, and add new data to the training side with Concat or Mix"
}
