package pipeline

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
	return Match(saved, asIn(rules, current, saved))
}

// asIn returns the lines as a format would have written them, given some that it did write.
func asIn(rules int, lines, written []string) []string {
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
	leafLine  = regexp.MustCompile(`^(.*?)\b(data|iterator|seq)\((?:samples=(\d+)|shards=|")`)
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

// A Leaf is a data set or a user's stream in a pipeline.
type Leaf struct {
	// Source is as in a batch.
	Source string
	// Samples is -1 if ids do not count up to it.
	Samples int64
	// Anonymous is set if its ids only count the samples as they come.
	Anonymous bool
}

// Leaves returns those of a pipeline.
func Leaves(lines []string) (leaves []Leaf) {
	zipped := slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, "zip(") })
	for _, line := range lines {
		m := leafLine.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		names := slices.DeleteFunc(strings.Split(m[1], ": "), func(name string) bool {
			return name == "" || zipped && (name == "first" || name == "second")
		})
		samples, err := strconv.ParseInt(m[3], 10, 64)
		if err != nil {
			samples = -1
		}
		leaves = append(leaves, Leaf{strings.Join(names, "/"), samples, m[2] != "data"})
	}
	return leaves
}

// SameStages reports whether two pipelines have the same kinds of stage, within the same inputs.
func SameStages(a, b []string) bool {
	kind := func(line string) string { text, _, _ := strings.Cut(line, "("); return text }
	return slices.EqualFunc(a, b, func(x, y string) bool { return kind(x) == kind(y) })
}
