package columnar

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
)

var (
	jsonType     = reflect.TypeFor[json.RawMessage]()
	pythonType   = reflect.TypeFor[datafile.PythonJSON]()
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()
)

// A Selection is the columns that the caller wants, and the type to read them into.
type Selection struct {
	sample  reflect.Type
	columns []string
	tag     string
}

// newSelection checks a type of samples against a list of top-level columns. tag is the key of the
// struct tags that name a column, besides json.
func newSelection(sample reflect.Type, columns []string, tag string) (*Selection, error) {
	switch distinct := slices.Compact(slices.Sorted(slices.Values(columns))); {
	case len(distinct) < len(columns):
		return nil, fmt.Errorf("a column is named twice in %q", columns)
	case isStruct(sample) && len(columns) > 0:
		return nil, option.Columns.Errorf("the fields of %v choose the columns: leave Columns empty", sample)
	case !isStruct(sample) && !isJSON(sample) && len(columns) != 1:
		return nil, option.Columns.Errorf("%v holds one column: name it in Columns, or read a struct or json.RawMessage", sample)
	}
	return &Selection{sample, columns, tag}, nil
}

func isJSON(t reflect.Type) bool { return t == jsonType || t == pythonType }

func isStruct(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct && t != timeType
}

// A Plan is how samples are made from the files of one schema.
type Plan struct {
	// python is set if JSON is to be [datafile.PythonJSON].
	python bool
	// Leaves are the columns to read.
	Leaves []*Node

	tag    string
	decode decoder
	// mismatches are errors, unless other files of the set explain them.
	mismatches []numberMismatch
}

// Plan binds the selection to a schema.
func (c *Selection) Plan(root *Node) (_ *Plan, err error) {
	if root, err = c.narrow(root); err != nil {
		return nil, err
	}
	p := &Plan{tag: c.tag, python: c.sample == pythonType}
	if p.decode, err = p.bind(root, c.sample); err != nil {
		return nil, err
	}
	return p, nil
}

// narrow returns the part of a schema that a sample is made from.
func (c *Selection) narrow(root *Node) (_ *Node, err error) {
	if len(c.columns) == 0 {
		return root, nil
	}
	chosen := &Node{Shape: Struct, Fields: make([]*Node, len(c.columns))}
	for i, name := range c.columns {
		if chosen.Fields[i], err = root.find(name, false); err != nil {
			return nil, err
		}
	}
	if !isJSON(c.sample) {
		return chosen.Fields[0], nil
	}
	return chosen, nil
}

// Decode sets v, which is zero, to the row at an index.
func (p *Plan) Decode(r Row, at int, v reflect.Value) error { return p.decode(r, at, v) }

// want adds a leaf to those that are read.
func (p *Plan) want(leaf *Node) (*Column, error) {
	if leaf.Kind == Unreadable {
		return nil, leaf.Annotate(fmt.Errorf("%v cannot be read: leave the column out", leaf))
	}
	p.Leaves = append(p.Leaves, leaf)
	return p.since(len(p.Leaves)-1, leaf)
}

// since returns the Column for n, whose leaves are p.Leaves[from:].
func (p *Plan) since(from int, n *Node) (*Column, error) {
	if from == len(p.Leaves) {
		return nil, n.Annotate(errors.New("no column is chosen: a struct needs an exported field, and a file a column"))
	}
	return &Column{n, from, len(p.Leaves)}, nil
}

// digest hashes the paths and types of the selected columns. It does not depend on their order, on what
// may be null, or on how a writer spells lists.
func (p *Plan) digest() uint64 {
	types, hash := make(map[string]string, len(p.Leaves)), xxh3.New()
	for _, leaf := range p.Leaves {
		if types[leaf.Path] != "" {
			types[leaf.Path] += " and "
		}
		types[leaf.Path] += leaf.Type
	}
	for _, path := range slices.Sorted(maps.Keys(types)) {
		_, _ = hash.WriteString(path + "\x00" + types[path] + "\x00")
	}
	return hash.Sum64()
}
