package fingerprint

import (
	"fmt"
	"regexp"
	"slices"
)

// Match returns an error that names the first difference between two fingerprints.
func Match(saved, current []string) error {
	if slices.Equal(saved, current) {
		return nil
	}
	i := 0
	for i < min(len(saved), len(current)) && saved[i] == current[i] {
		i++
	}
	line := func(p []string) string {
		if i < len(p) {
			return p[i]
		}
		return "no further stage"
	}
	return fmt.Errorf("the data or its pipeline has changed: the saved state has %s, but the loader has %s", line(saved), line(current))
}

// Fit is [Match] for a state with the given Rules, which are 0 for format 1.
func Fit(saved []string, rules int, current []string) error {
	return Match(saved, AsIn(rules, current, saved))
}

// SameStages reports whether two pipelines differ at most in their stages' parameters.
func SameStages(a, b Pipeline) bool {
	return slices.EqualFunc(a, b, func(x, y Line) bool { return x.Label() == y.Label() })
}

// All returns the end of a data set's fingerprint, given a hash of all its content.
func All(hash uint64) string { return fmt.Sprintf(", all=%016x", hash) }

// Counts returns the end of a data set's fingerprint, given a hash of its shards' lengths.
func Counts(hash uint64) string { return fmt.Sprintf(", counts=%016x", hash) }

// The ways in which a data set's own fingerprint differs from what format 1 stored.
var (
	// Format 1 has neither All nor Counts.
	sinceFormat1 = regexp.MustCompile(`, (all|counts)=[0-9a-f]{16}`)
	// Format 1 guessed some things that now take an option.
	guessedTable    = regexp.MustCompile(`, line=\d+, delimiter='[^']*'`)
	guessedEncoding = regexp.MustCompile(`(?i), encoding=utf-16[lb]e`)
)

// AsIn returns lines as they would have been stored under the given rules. Where a line
// could have had several forms, it takes the form that is among the stored lines.
func AsIn(rules int, lines, stored []string) []string {
	if rules > 0 {
		return lines
	}
	lines = slices.Clone(lines)
	for i, line := range lines {
		line = sinceFormat1.ReplaceAllString(line, "")
		guessed := guessedEncoding.ReplaceAllString(line, "")
		for _, form := range []string{line, guessed, guessedTable.ReplaceAllString(guessed, `, line=0, delimiter='\x00'`)} {
			if form == line || slices.Contains(stored, form) && !slices.Contains(stored, line) {
				lines[i] = form
			}
		}
	}
	return lines
}
