package columnar

import (
	"fmt"
	"slices"
	"strings"
)

// A numberMismatch is a leaf of integers that is read into a float, or the reverse. It is allowed only
// if another file has the other kind of number in the same column.
type numberMismatch struct {
	leaf *Node
	err  error
}

func (c numberMismatch) isExplainedBy(s leafInFile) bool {
	return s.leaf.isNumber() && (s.leaf.Kind == Float) != (c.leaf.Kind == Float)
}

// A leafInFile is a leaf, and the first file that has it.
type leafInFile struct {
	leaf *Node
	file string
}

// checkAgreement returns an error unless the files can be read as one set.
//
// Writers such as pandas infer types for each file from its values: integers become
// floats where one is missing, and a column without values has no type at all. Each file
// has its own plan, which converts exactly or fails, so such files may be read together.
func checkAgreement[T any](files []File[T]) error {
	var distinct []File[T]
	var paths []string
	seen, known := make(map[string][]leafInFile), make(map[*Plan]bool)
	for _, f := range files {
		if known[f.Plan] {
			continue
		}
		known[f.Plan], distinct = true, append(distinct, f)
		for _, leaf := range f.Plan.Leaves {
			if seen[leaf.Path] == nil {
				paths = append(paths, leaf.Path)
			}
			if !slices.ContainsFunc(seen[leaf.Path], func(s leafInFile) bool { return s.leaf.Type == leaf.Type && s.leaf.AllNull == leaf.AllNull }) {
				seen[leaf.Path] = append(seen[leaf.Path], leafInFile{leaf, f.Name})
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
				if !slices.ContainsFunc(own[path], other.leaf.compatibleWith) && !slices.ContainsFunc(f.Plan.Leaves, other.leaf.nestsWithNull) {
					return fmt.Errorf("the schemas differ: column %q is %s in %s, but %v in %s", path, typeOf(own[path]), f.Name, other.leaf, other.file)
				}
			}
		}
		for _, c := range f.Plan.mismatches {
			if !slices.ContainsFunc(seen[c.leaf.Path], c.isExplainedBy) {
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

// compatibleWith reports whether two leaves of one path hold values of the same kind.
func (n *Node) compatibleWith(m *Node) bool {
	return n.Type == m.Type || n.isAllNull() || m.isAllNull() || n.isNumber() && m.isNumber() ||
		n.Kind == m.Kind && n.UTC == m.UTC && n.Kind != Duration
}

// nestsWithNull reports whether one leaf has only nulls where the other has a list, a
// map or a struct around it.
func (n *Node) nestsWithNull(m *Node) bool {
	around := func(outer, inner *Node) bool {
		rest, ok := strings.CutPrefix(inner.Path, outer.Path)
		return outer.isAllNull() && ok && strings.IndexAny(rest, ".[{") == 0
	}
	return around(n, m) || around(m, n)
}
