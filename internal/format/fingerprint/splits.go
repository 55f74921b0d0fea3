package fingerprint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A split is the training side of one.
type split struct {
	prefix, kind, seed string
	fraction           float64
	// input has the lines that decide which sample is where, and data those of the data sets.
	input, data []string
}

func splitsOf(lines []string) (splits []split) {
	for i, line := range lines {
		m := splitLine.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		s := split{prefix: m[1], kind: m[2], seed: m[4]}
		s.fraction, _ = strconv.ParseFloat(m[3], 64)
		for _, earlier := range lines[:i] {
			own, ok := strings.CutPrefix(earlier, s.prefix)
			// A hash of keys depends on nothing but the splits before it.
			if ok && own != "map" && (s.kind == "split" || splitLine.MatchString(own)) {
				s.input = append(s.input, own)
			}
			if leaf := leafLine.FindStringSubmatch(own); ok && leaf != nil {
				s.data = append(s.data, own[len(leaf[1]):])
			}
		}
		splits = append(splits, s)
	}
	return splits
}

// holdsOutNoMoreThan reports whether all that s holds out, old did too.
func (s split) holdsOutNoMoreThan(old split) bool {
	return s.kind == old.kind && s.seed == old.seed && s.fraction <= old.fraction && slices.Equal(s.input, old.input)
}

// meets reports whether another pipeline has the split's data, or other data in its place.
func (s split) meets(lines []string) bool {
	return slices.ContainsFunc(lines, func(line string) bool {
		leaf := leafLine.FindStringSubmatch(line)
		return leaf != nil && (strings.HasPrefix(line, s.prefix) || slices.Contains(s.data, line[len(leaf[1]):]))
	})
}

// CheckSplits refuses a change of pipeline after which a sample could be both trained on and
// held out. retired has the lines of parts that left before the saved one, and rewritten is set
// if a file has changed although no line shows it.
func CheckSplits(saved, retired, current []string, rewritten bool) error {
	// Data that is gone may be the new data, grown and under another name.
	gone := slices.ContainsFunc(Leaves(Retired(saved, current)), func(l Leaf) bool { return !slices.Contains(dataOf(current), l.Data) })
	saved = slices.Concat(saved, retired)
	before, after := splitsOf(saved), splitsOf(current)
	for _, s := range after {
		if !slices.ContainsFunc(before, s.holdsOutNoMoreThan) && (gone || s.meets(saved)) || rewritten && s.kind == "split" {
			return &SplitError{fmt.Sprintf("%s%s would hold out samples that may have been trained on", s.prefix, s.kind)}
		}
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, func(s split) bool { return s.holdsOutNoMoreThan(old) }) && old.meets(current) {
			return &SplitError{fmt.Sprintf("the samples that %s%s held out would be trained on", old.prefix, old.kind)}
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
