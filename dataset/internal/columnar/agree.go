package columnar

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cairn/cairn/internal/datafile"
)

// A crossing is a leaf of numbers whose field is for numbers of the other kind.
type crossing struct {
	leaf *Node
	err  error
}

func (c crossing) isExcusedBy(s sighting) bool {
	return s.leaf.isNumber() && (s.leaf.Meaning == Float) != (c.leaf.Meaning == Float)
}

// A sighting is a leaf, and the first file that has it.
type sighting struct {
	leaf *Node
	file string
}

// A File is a file of a set, with the plan for its schema.
type File struct {
	Name string
	// Digest is the hash of the file's metadata and of samples of its content.
	Digest uint64
	Plan   *Plan
}

// Fingerprint covers the format, the chosen columns and the digests of a set's files.
func Fingerprint(format string, files []File) string {
	digests := make([]uint64, len(files))
	for i, f := range files {
		digests[i] = f.Digest
	}
	return fmt.Sprintf("%s, columns=%016x, %s", format, files[0].Plan.digest(), datafile.Fingerprint(digests))
}

// CheckAgreement returns an error unless the files can be read as one set.
//
// Writers such as pandas infer types for each file from its values: integers become
// floats where one is missing, and a column without values has no type at all. Each file
// has its own plan, which converts exactly or fails, so such files may be read together.
func CheckAgreement(files []File) error {
	var distinct []File
	var paths []string
	seen, known := make(map[string][]sighting), make(map[*Plan]bool)
	for _, f := range files {
		if known[f.Plan] {
			continue
		}
		known[f.Plan], distinct = true, append(distinct, f)
		for _, leaf := range f.Plan.Leaves {
			if seen[leaf.Path] == nil {
				paths = append(paths, leaf.Path)
			}
			if !slices.ContainsFunc(seen[leaf.Path], func(s sighting) bool { return s.leaf.Type == leaf.Type && s.leaf.Blank == leaf.Blank }) {
				seen[leaf.Path] = append(seen[leaf.Path], sighting{leaf, f.Name})
			}
		}
	}
	for _, f := range distinct {
		own := make(map[string][]*Node)
		for _, leaf := range f.Plan.Leaves {
			own[leaf.Path] = append(own[leaf.Path], leaf)
		}
		for _, path := range paths {
			for _, other := range seen[path] {
				if !slices.ContainsFunc(own[path], other.leaf.goesWith) && !slices.ContainsFunc(f.Plan.Leaves, other.leaf.nestsWithNull) {
					return fmt.Errorf("the schemas differ: column %q is %s in %s, but %v in %s", path, typeOf(own[path]), f.Name, other.leaf, other.file)
				}
			}
		}
		for _, c := range f.Plan.crossed {
			if !slices.ContainsFunc(seen[c.leaf.Path], c.isExcusedBy) {
				return fmt.Errorf("%s: %w", f.Name, c.err)
			}
		}
	}
	return nil
}

func typeOf(leaves []*Node) string {
	if len(leaves) == 0 {
		return "missing"
	}
	return leaves[0].Type
}

// goesWith reports whether two leaves of one path hold values of the same kind.
func (n *Node) goesWith(m *Node) bool {
	return n.Type == m.Type || n.isBlank() || m.isBlank() || n.isNumber() && m.isNumber() ||
		n.Meaning == m.Meaning && n.UTC == m.UTC && n.Meaning != Span
}

// nestsWithNull reports whether one leaf has only nulls where the other has a list, a
// map or a struct around it.
func (n *Node) nestsWithNull(m *Node) bool {
	around := func(outer, inner *Node) bool {
		rest, ok := strings.CutPrefix(inner.Path, outer.Path)
		return outer.isBlank() && ok && strings.IndexAny(rest, ".[{") == 0
	}
	return around(n, m) || around(m, n)
}
