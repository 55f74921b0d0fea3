// Package columnar turns the rows of Parquet and Arrow files into Go values or JSON, by one set of
// rules. A format describes its schema as a tree of [Node], a [Selection] binds that tree to a Go type,
// and the resulting [Plan] asks a [Row] for each value that it needs.
package columnar

import (
	"fmt"
	"strings"
)

// A Shape is how a node is made of others.
type Shape int

// The shapes.
const (
	Leaf   Shape = iota
	Struct       // of its fields
	List         // of its one field
	Map          // a list of structs with a key and a value
)

// A Node is a column, or a field within a column.
type Node struct {
	Name, Path string
	Shape      Shape
	Fields     []*Node
	Nullable   bool
	Scalar     // of a leaf
	// AllNull says that a leaf has only nulls in its file, so that its type means nothing.
	AllNull bool
	// ID is the format's own number for the node.
	ID int
}

// Field returns a field of the struct n that has only its name and path.
func (n *Node) Field(name string) Node {
	if n.Path == "" {
		return Node{Name: name, Path: name}
	}
	return Node{Name: name, Path: n.Path + "." + name}
}

// Element is Field for the elements of a list or a map.
func (n *Node) Element() Node {
	if n.Shape == Map {
		return Node{Path: n.Path + "{}"}
	}
	return Node{Path: n.Path + "[]"}
}

func (n *Node) isAllNull() bool { return n.AllNull || n.Kind == Null }

func (n *Node) String() string {
	switch n.Shape {
	case Struct:
		return "a struct"
	case List:
		return "a list"
	case Map:
		return "a map"
	}
	return n.Type
}

// Annotate adds the column's path to err, unless err is nil.
func (n *Node) Annotate(err error) error {
	if err == nil || n.Path == "" {
		return err
	}
	return fmt.Errorf("column %q: %w", n.Path, err)
}

// find returns the field of a struct that has a name. With loosely, and no exact match, case and
// underscores are ignored.
func (n *Node) find(name string, loosely bool) (*Node, error) {
	fold := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "_", "")) }
	alike := n.fieldsWith(func(own string) bool { return own == name })
	if loosely && len(alike) == 0 {
		alike = n.fieldsWith(func(own string) bool { return fold(own) == fold(name) })
	}
	switch len(alike) {
	case 0:
		return nil, fmt.Errorf("there is no column %q among %s", name, paths(n.Fields))
	case 1:
		return alike[0], nil
	}
	return nil, fmt.Errorf("%q could mean any of %s", name, paths(alike))
}

func (n *Node) fieldsWith(name func(string) bool) (fields []*Node) {
	for _, f := range n.Fields {
		if name(f.Name) {
			fields = append(fields, f)
		}
	}
	return fields
}

func paths(nodes []*Node) string {
	const most = 40
	var names []string
	for _, n := range nodes[:min(len(nodes), most)] {
		names = append(names, n.Path)
	}
	if len(nodes) > most {
		return fmt.Sprintf("%q and %d more", names, len(nodes)-most)
	}
	return fmt.Sprintf("%q", names)
}
