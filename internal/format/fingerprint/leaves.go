package fingerprint

import (
	"slices"
	"strings"
)

// A Leaf is a data set or a user's stream in a pipeline.
type Leaf struct {
	// Source is the name that its samples have in a batch.
	Source string
	// Data is its line without the prefix, in a form that is the same in every format.
	Data string
	// Samples is set for a data set that is read by index, and Shards for one that is not.
	Samples, Shards int64
	// Anonymous is set for a user's stream, whose ids only count the samples as they come.
	Anonymous bool

	prefix string
	text   string // Data, as this format has it
}

// IsIdentified reports whether Data covers content, so that no other data has the same.
func (l Leaf) IsIdentified() bool { return strings.Contains(l.Data, "content=") }

// Leaves returns the data sets and user's streams of a stored fingerprint.
func Leaves(lines []string) []Leaf { return Parse(lines).leaves() }

func (p Pipeline) leaves() (leaves []Leaf) {
	zipped := slices.ContainsFunc(p, is[*Zip])
	for _, line := range p {
		leaf := Leaf{prefix: line.Prefix}
		switch stage := line.Stage.(type) {
		case *Data:
			leaf.Samples = stage.Samples
		case *Shards:
			leaf.Shards = stage.Count
		case *Stream:
			leaf.Anonymous = true
		default:
			continue
		}
		// The inputs of a Zip have no names in a batch.
		names := slices.DeleteFunc(strings.Split(line.Prefix, separator), func(name string) bool {
			return name == "" || zipped && slices.Contains(zipInputs, name)
		})
		leaf.Source = strings.Join(names, "/")
		leaf.text = Line{Stage: line.Stage}.String()
		leaf.Data = sinceFormat1.ReplaceAllString(leaf.text, "")
		leaves = append(leaves, leaf)
	}
	return leaves
}

func (p Pipeline) data() (data []string) {
	for _, leaf := range p.leaves() {
		data = append(data, leaf.Data)
	}
	return data
}

// IsIdentified reports whether every [Leaf] of the pipeline is identified.
func (p Pipeline) IsIdentified() bool {
	return !slices.ContainsFunc(p.leaves(), func(l Leaf) bool { return !l.IsIdentified() })
}

// ShareData reports whether some data is in both pipelines.
func ShareData(a, b Pipeline) bool {
	other := b.data()
	return slices.ContainsFunc(a.data(), func(data string) bool { return slices.Contains(other, data) })
}

// SameData reports whether two pipelines have the same data, in the same order.
func SameData(a, b Pipeline) bool { return slices.Equal(a.data(), b.data()) }

// Retired returns the old lines of the named inputs that the current pipeline lacks.
func Retired(old, current Pipeline) Pipeline {
	gone := slices.DeleteFunc(old.leaves(), func(leaf Leaf) bool { return current.hasPrefix(leaf.prefix) })
	return slices.DeleteFunc(slices.Clone(old), func(line Line) bool {
		return !slices.ContainsFunc(gone, func(leaf Leaf) bool { return strings.HasPrefix(line.Prefix, leaf.prefix) })
	})
}
