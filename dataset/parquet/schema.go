package parquet

import (
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A node is a column, or a field within a column. The extra groups that Parquet wraps a list in have
// been removed.
type node struct {
	columnar.Node
	defined byte // the definition level at which it is not null
	depth   byte // the lists around it

	physical format.Type // of a leaf
	column   int         // of a leaf, among all in the file
}

// A tree is the nodes of a schema, by their IDs. The last is its root.
type tree []*node

func (t *tree) add(n node) *columnar.Node {
	n.ID, *t = len(*t), append(*t, &n)
	return &n.Node
}

// An element is a node of the schema as it is stored.
type element struct {
	format.SchemaElement
	children []*element
	column   int
}

// maxNesting keeps levels within a byte.
const maxNesting = 100

// parseSchema returns the nodes of a schema that is listed depth first, and the number
// of its leaves.
func parseSchema(listed []format.SchemaElement) (nodes tree, columns int, err error) {
	var next func(nesting int) *element
	next = func(nesting int) *element {
		if len(listed) == 0 || nesting > maxNesting {
			return nil
		}
		e := &element{SchemaElement: listed[0], column: columns}
		listed = listed[1:]
		if e.isLeaf() && nesting > 0 {
			columns++
		}
		for range e.NumChildren.V {
			child := next(nesting + 1)
			if child == nil || child.RepetitionType.V < format.Required || child.RepetitionType.V > format.Repeated {
				return nil
			}
			e.children = append(e.children, child)
		}
		return e
	}
	top := next(0)
	if top == nil || len(listed) > 0 {
		return nil, 0, columnar.Damaged("its schema is not a tree of up to %d levels", maxNesting)
	}
	nodes.addStruct(top, node{})
	return nodes, columns, nil
}

func (e *element) isLeaf() bool { return e.Type.Valid && e.NumChildren.V <= 0 }

func (e *element) isRepeated() bool { return e.RepetitionType.V == format.Repeated }

func (e *element) is(t deprecated.ConvertedType) bool {
	return e.ConvertedType.Valid && e.ConvertedType.V == t
}

// inside returns a node with the path and the levels of a list's elements.
func (n *node) inside() node {
	return node{Node: n.Element(), defined: n.defined + 1, depth: n.depth + 1}
}

// addField adds the node for e. n has its path and its parent's levels.
func (t *tree) addField(e *element, n node) *columnar.Node {
	switch e.RepetitionType.V {
	case format.Optional:
		n.Nullable = true
		n.defined++
	case format.Repeated:
		n.Shape = columnar.List
		n.Fields = []*columnar.Node{t.addValue(e, n.inside())}
		return t.add(n)
	}
	return t.addValue(e, n)
}

// addValue is addField without regard to e's repetition. It follows the rules for
// backward compatibility in the format's LogicalTypes.md.
func (t *tree) addValue(e *element, n node) *columnar.Node {
	if e.isLeaf() {
		s := scalarOf(&e.SchemaElement)
		n.Scalar, n.physical, n.column = s.Scalar, s.physical, e.column
		return t.add(n)
	}
	if len(e.children) != 1 || !e.children[0].isRepeated() {
		return t.addStruct(e, n)
	}
	_, isList := e.LogicalType.Value.(*format.ListType)
	_, isMap := e.LogicalType.Value.(*format.MapType)
	isList, isMap = isList || e.is(deprecated.List), isMap || e.is(deprecated.Map) || e.is(deprecated.MapKeyValue)
	repeated := e.children[0]
	switch within := repeated.children; {
	case !isList && !isMap:
		return t.addStruct(e, n)
	case isMap && len(within) == 2:
		within[0].Name, within[1].Name = "key", "value"
		n.Shape = columnar.Map
		n.Fields = []*columnar.Node{t.addStruct(repeated, n.inside())}
	case len(within) == 1 && !within[0].isRepeated() && repeated.Name != "array" && repeated.Name != e.Name+"_tuple":
		n.Shape = columnar.List
		n.Fields = []*columnar.Node{t.addField(within[0], n.inside())}
	default:
		n.Shape = columnar.List
		n.Fields = []*columnar.Node{t.addValue(repeated, n.inside())}
	}
	return t.add(n)
}

func (t *tree) addStruct(e *element, n node) *columnar.Node {
	n.Shape = columnar.Struct
	for _, child := range e.children {
		n.Fields = append(n.Fields, t.addField(child, node{Node: n.Field(child.Name), defined: n.defined, depth: n.depth}))
	}
	return t.add(n)
}
