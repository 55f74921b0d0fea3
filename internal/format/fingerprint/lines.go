package fingerprint

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A fingerprint is a line for each stage: the names of the inputs that it is within, each
// before a colon, then its kind and, in brackets, its parameters. It is all that a state of
// format 1 says of its pipeline, so this file reads it.

// All and Counts end the description of a data set with a hash of all its content, and of
// the samples in each shard. Format 1 has neither.
func All(hash uint64) string { return fmt.Sprintf(", all=%016x", hash) }

// Counts is described with [All].
func Counts(hash uint64) string { return fmt.Sprintf(", counts=%016x", hash) }

var (
	sinceFormat1 = regexp.MustCompile(`, (all|counts)=[0-9a-f]{16}`)
	// Format 1 guessed some things that now take an option.
	guessedTable    = regexp.MustCompile(`, line=\d+, delimiter='[^']*'`)
	guessedEncoding = regexp.MustCompile(`(?i), encoding=utf-16[lb]e`)
)

// Fit is [Match] for a state that was made under the rules of some format, 0 for format 1.
func Fit(saved []string, rules int, current []string) error {
	return Match(saved, AsIn(rules, current, saved))
}

// AsIn returns the lines as a format would have written them, given some that it did write.
func AsIn(rules int, lines, written []string) []string {
	if rules > 0 {
		return lines
	}
	lines = slices.Clone(lines)
	for i, line := range lines {
		line = sinceFormat1.ReplaceAllString(line, "")
		guessed := guessedEncoding.ReplaceAllString(line, "")
		for _, form := range []string{line, guessed, guessedTable.ReplaceAllString(guessed, `, line=0, delimiter='\x00'`)} {
			if form == line || slices.Contains(written, form) && !slices.Contains(written, line) {
				lines[i] = form
			}
		}
	}
	return lines
}

var (
	leafLine  = regexp.MustCompile(`^(.*?)\b(data|iterator|seq)\((?:samples=(\d+)|shards=(\d+)|")`)
	splitLine = regexp.MustCompile(`^(.*?)\b(split|split_by)\(train, fraction=(\S+), seed=(\d+)\)$`)
	mixLine   = regexp.MustCompile(`^mix\(seed=(\d+), (.*)\)$`)
	// These stages leave each sample in its place.
	inPlace = regexp.MustCompile(`^(map$|take\(|options\()`)
)

// OutermostMix returns the mix whose positions are those of the whole source, if there is one.
func OutermostMix(lines []string) (seed uint64, names []string, weights []float64, ok bool) {
	for len(lines) > 1 && inPlace.MatchString(lines[len(lines)-1]) {
		lines = lines[:len(lines)-1]
	}
	m := mixLine.FindStringSubmatch(lines[len(lines)-1])
	if m == nil {
		return 0, nil, nil, false
	}
	seed, _ = strconv.ParseUint(m[1], 10, 64)
	for share := range strings.SplitSeq(m[2], ", ") {
		i := strings.LastIndex(share, "=")
		weight, err := strconv.ParseFloat(share[i+1:], 64)
		if i < 0 || err != nil {
			return 0, nil, nil, false
		}
		names, weights = append(names, share[:i]), append(weights, weight)
	}
	return seed, names, weights, true
}

// HasMix reports whether a pipeline has one anywhere.
func HasMix(lines []string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, "mix(seed=") })
}

// IsPart reports whether a source has, position by position, the samples of a named part of another.
func IsPart(source []string, name string, other []string) bool {
	var part []string
	for _, line := range other {
		if own, ok := strings.CutPrefix(line, name+": "); ok {
			part = append(part, own)
		}
	}
	for len(source) > len(part) && inPlace.MatchString(source[len(source)-1]) {
		source = source[:len(source)-1]
	}
	return slices.Equal(source, part)
}

// SameStages reports whether two pipelines have the same kinds of stage, within the same inputs.
func SameStages(a, b []string) bool {
	kind := func(line string) string { text, _, _ := strings.Cut(line, "("); return text }
	return slices.EqualFunc(a, b, func(x, y string) bool { return kind(x) == kind(y) })
}
