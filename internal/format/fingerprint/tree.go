package fingerprint

import (
	"slices"
	"strconv"
	"strings"
)

// A Node is a stage with the stages that feed it.
type Node struct {
	Line
	Inputs []*Node
	// Names has the name of each input of a [Mix], [Concat] or [Zip].
	Names []string
}

var zipInputs = []string{"first", "second"}

// Tree returns the last stage of the pipeline, or nil if the lines do not fit together.
// It has no node for [Epochs].
func (p Pipeline) Tree() *Node {
	root, rest := slices.DeleteFunc(slices.Clone(p), is[*Epochs]).popNode("")
	if len(rest) > 0 {
		return nil
	}
	return root
}

// popNode takes the last stage, which must have the given prefix, and its inputs off the pipeline.
func (p Pipeline) popNode(prefix string) (_ *Node, rest Pipeline) {
	if len(p) == 0 || p[len(p)-1].Prefix != prefix {
		return nil, p
	}
	n, rest := &Node{Line: p[len(p)-1]}, p[:len(p)-1]
	var prefixes []string // of the inputs
	switch stage := n.Stage.(type) {
	case *Data, *Shards, *Stream:
	case *Zip:
		n.Names = zipInputs
	case *Concat:
		for i := range min(stage.Sources, len(p)) {
			n.Names = append(n.Names, strconv.Itoa(i))
		}
	case *Mix:
		for _, part := range stage.Parts {
			n.Names = append(n.Names, part.Name)
		}
	default:
		prefixes = []string{prefix}
	}
	for _, name := range n.Names {
		prefixes = append(prefixes, prefix+name+separator)
	}
	n.Inputs = make([]*Node, len(prefixes))
	for i, prefix := range slices.Backward(prefixes) {
		n.Inputs[i], rest = rest.popNode(prefix)
		if n.Inputs[i] == nil {
			return nil, p
		}
	}
	return n, rest
}

// Contains reports whether the stage, or any stage that feeds it, passes a test.
func (n *Node) Contains(test func(*Node) bool) bool {
	return test(n) || slices.ContainsFunc(n.Inputs, func(input *Node) bool { return input.Contains(test) })
}

// is reports whether the line's stage is an S.
func is[S Stage](l Line) bool {
	_, ok := l.Stage.(S)
	return ok
}

// HasMix reports whether the pipeline has a mix anywhere.
func (p Pipeline) HasMix() bool { return slices.ContainsFunc(p, is[*Mix]) }

// OutermostMix returns the mix whose positions are those of the whole pipeline, or nil.
func (p Pipeline) OutermostMix() *Mix {
	p = p.trimInPlace(0)
	if len(p) == 0 {
		return nil
	}
	mix, _ := p[len(p)-1].Stage.(*Mix)
	return mix
}

// IsPartOf reports whether the pipeline has, position by position, the samples of a named input of another.
func (p Pipeline) IsPartOf(other Pipeline, name string) bool {
	part := other.under(name + separator)
	return slices.Equal(p.trimInPlace(len(part)).Lines(), part.Lines())
}

// trimInPlace drops the last stages while they leave each sample at its position, down to keep lines.
func (p Pipeline) trimInPlace(keep int) Pipeline {
	for len(p) > keep {
		if last := p[len(p)-1]; last.Prefix != "" || !is[*Map](last) && !is[*Take](last) && !is[*Options](last) {
			break
		}
		p = p[:len(p)-1]
	}
	return p
}

// hasPrefix reports whether any line is within the inputs that prefix names.
func (p Pipeline) hasPrefix(prefix string) bool {
	return slices.ContainsFunc(p, func(l Line) bool { return strings.HasPrefix(l.Prefix, prefix) })
}
