package loader

import (
	"fmt"

	"github.com/cairn/cairn/internal/format/fingerprint"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/iterstate"
)

// A Place says in words how far one stage of a lane has come.
type Place struct {
	// Stage is the stage's kind, after the names of the inputs that it is within.
	Stage string `json:"stage"`
	// At is meant for people, and its wording may change.
	At string `json:"at"`
}

// ExplainLanes returns, for each of s.Lanes, the places of its stages from the data on. It
// needs only the state, not the pipeline that made it; cairn dump prints the result.
//
// The stages before a buffer, such as that of [Source.ShuffleWindow], stand where they did when
// the buffer began to fill. A lane has no places if it has not begun, or if this version
// of cairn cannot read its state.
func ExplainLanes(s iterstate.State) [][]Place {
	places := make([][]Place, len(s.Lanes))
	tree := fingerprint.Parse(s.Pipeline).Tree()
	if tree == nil {
		return places
	}
	set, _ := settingOf(s) // Without the history, a mix that has never changed can still be read.
	last := newStoredStage(tree, set)
	for i, lane := range s.Lanes {
		var e explainer
		e.stage(last, lane.State)
		if !e.failed {
			places[i] = e.places
		}
	}
	return places
}

// A storedStage is what a fingerprint tells of a [node].
type storedStage struct {
	fingerprint.Line
	setting
	inputs []*storedStage
	names  []string // of the inputs, if the stage names them
	stream bool     // whether the stage has a lane of its own
}

// newStoredStage works out which stages run in lanes, as building their sources did.
func newStoredStage(n *fingerprint.Node, set setting) *storedStage {
	s := &storedStage{Line: n.Line, setting: set, names: n.Names, stream: startsStream(n)}
	if n.Contains(startsStream) {
		set = inLanes(set)
	}
	switch stage := n.Stage.(type) {
	case *fingerprint.Mix:
		s.stream = s.stream || set.lanes
	case *fingerprint.Shuffle, *fingerprint.ShuffleBlocks, *fingerprint.Zip, *fingerprint.Grouping:
		set = reordering(set)
	case *fingerprint.Split:
		if !stage.ByKey {
			set = reordering(set)
		}
	}
	for i, input := range n.Inputs {
		inner := set
		if _, zip := n.Stage.(*fingerprint.Zip); n.Names != nil && !zip {
			inner = set.within(n.Names[i])
		}
		s.inputs = append(s.inputs, newStoredStage(input, inner))
		s.stream = s.stream || s.inputs[i].stream
	}
	return s
}

// startsStream reports whether a stage gives a stream even if its inputs are indexed.
func startsStream(n *fingerprint.Node) bool {
	switch stage := n.Stage.(type) {
	case *fingerprint.Shards, *fingerprint.Stream, *fingerprint.Filter, *fingerprint.FlatMap,
		*fingerprint.Pack, *fingerprint.ShuffleWindow, *fingerprint.ShuffleBlocks:
		return true
	case *fingerprint.Mix:
		return stage.OfTokens
	case *fingerprint.Split:
		return stage.ByKey || n.Contains(func(n *fingerprint.Node) bool { return repeats(n.Stage) })
	}
	return false
}

func repeats(stage fingerprint.Stage) bool {
	if zip, ok := stage.(*fingerprint.Zip); ok {
		return zip.Mode == Cycle.String()
	}
	_, ok := stage.(*fingerprint.Repeat)
	return ok
}

// An explainer collects the places of one lane. It has a method for each stage with a
// state, which stands beside the code that saves and restores that state.
type explainer struct {
	places []Place
	failed bool
}

func (e *explainer) add(s *storedStage, format string, args ...any) {
	e.places = append(e.places, Place{Stage: s.Label(), At: fmt.Sprintf(format, args...)})
}

// stage adds the places of a stage's inputs and then its own, unless it has not begun.
func (e *explainer) stage(s *storedStage, saved []byte) {
	if len(saved) == 0 {
		return
	}
	r := wire.NewReader(saved)
	if s.stream {
		e.stream(s, r)
	} else {
		e.indexed(s, r)
	}
	e.failed = e.failed || r.Finish() != nil
}

func (e *explainer) stream(s *storedStage, r *wire.Reader) {
	switch stage := s.Stage.(type) {
	case *fingerprint.Shards:
		e.shards(s, r)
	case *fingerprint.Stream:
		e.iterator(s, r, stage.Seq)
	case *fingerprint.Map:
		e.mapped(s, r)
	case *fingerprint.FlatMap:
		e.flatMap(s, r)
	case *fingerprint.Pack:
		e.pack(s, r)
	case *fingerprint.Take:
		e.take(s, r)
	case *fingerprint.Repeat:
		e.repeat(s, r)
	case *fingerprint.ShuffleWindow:
		e.window(s, r)
	case *fingerprint.ShuffleBlocks:
		e.blocks(s, r)
	case *fingerprint.Concat:
		e.concat(s, r)
	case *fingerprint.Zip:
		e.zip(s, r)
	case *fingerprint.Mix:
		e.mix(s, r, stage.OfTokens)
	case *fingerprint.Filter, *fingerprint.Split, *fingerprint.ShuffleShards, *fingerprint.Options, *fingerprint.FixedWorld:
		e.stage(s.inputs[0], r.Rest()) // They have no state of their own.
	default:
		r.Fail()
	}
}
