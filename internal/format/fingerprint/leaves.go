package fingerprint

import (
	"slices"
	"strconv"
	"strings"
)

// A Leaf is a data set or a user's stream in a pipeline.
type Leaf struct {
	// Source is as in a batch, and Data is its line without that, as in any format.
	Source, Data string
	// It has Samples if its ids count up from 0, and otherwise perhaps Shards.
	Samples, Shards int64
	// Anonymous is set if its ids only count the samples as they come.
	Anonymous bool

	prefix string
}

// IsIdentified reports whether Data covers content, so that no other data has the same.
func (l Leaf) IsIdentified() bool { return strings.Contains(l.Data, "content=") }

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
		leaf := Leaf{Source: strings.Join(names, "/"), Data: sinceFormat1.ReplaceAllString(line[len(m[1]):], ""), Anonymous: m[2] != "data", prefix: m[1]}
		leaf.Samples, _ = strconv.ParseInt(m[3], 10, 64)
		leaf.Shards, _ = strconv.ParseInt(m[4], 10, 64)
		leaves = append(leaves, leaf)
	}
	return leaves
}

func dataOf(lines []string) (data []string) {
	for _, leaf := range Leaves(lines) {
		data = append(data, leaf.Data)
	}
	return data
}

// IsIdentified reports whether all data of a pipeline is.
func IsIdentified(lines []string) bool {
	return !slices.ContainsFunc(Leaves(lines), func(l Leaf) bool { return !l.IsIdentified() })
}

// ShareData reports whether some data is in both pipelines.
func ShareData(a, b []string) bool {
	other := dataOf(b)
	return slices.ContainsFunc(dataOf(a), func(data string) bool { return slices.Contains(other, data) })
}

// SameData reports whether two pipelines have the same data, in the same order.
func SameData(a, b []string) bool { return slices.Equal(dataOf(a), dataOf(b)) }

// Retired returns the old lines of the named inputs that the current pipeline lacks.
func Retired(old, current []string) []string {
	var gone []string
	for _, leaf := range Leaves(old) {
		if !slices.ContainsFunc(current, func(line string) bool { return strings.HasPrefix(line, leaf.prefix) }) {
			gone = append(gone, leaf.prefix)
		}
	}
	return slices.DeleteFunc(slices.Clone(old), func(line string) bool {
		return !slices.ContainsFunc(gone, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
	})
}
