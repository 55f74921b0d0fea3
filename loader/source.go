package loader

import (
	"errors"

	"github.com/cairn/cairn/iterstate"
)

// A Source describes a sequence of samples. It is immutable and reads nothing: each method
// returns a new Source, and any number of loaders may share one. A mistake in the description
// is reported by [New].
//
// A source is indexed if the sample at any position can be computed directly. Otherwise it is
// a stream, and runs as several independent lanes, each over its own share of the input, which
// take turns to fill the positions.
type Source[T any] struct {
	build func(setting) node[T]
}

// A node is a source that has been built for one setting.
type node[T any] struct {
	spec
	read reader[T] // if it is indexed
	open opener[T] // if it is a stream
}

func (s node[T]) indexed() bool { return s.open == nil }

func invalid[T any](err error) node[T] { return node[T]{spec: spec{err: err}} }

// A setting is what a stage depends on besides its input: the state that the loader
// goes on from, and the stages after it.
type setting struct {
	// format1 is set if the state follows the rules of format 1.
	format1        bool
	skippedSamples []iterstate.Sample
	past           *mixHistory

	// path is the name of the source, as in [Batch.Sources].
	path string
	// lanes is set if a later stage runs in lanes. A mix then runs in lanes too, since each
	// lane reaches a change of weights at a different position.
	lanes bool
	// reordered is set if a later stage takes the samples in another order, as Shuffle does.
	// The parts of a mix then have no place to go on from after a change.
	reordered bool
	// repeated is set under a Repeat. An indexed mix is then built for one epoch.
	repeated bool
	epoch    int64
	// taken holds what the earlier mixes of a Concat have taken from each part.
	taken map[partID]int64
}

// settingOf returns the setting of a whole source that goes on from a state.
func settingOf(s iterstate.State) (setting, error) {
	past, err := historyOf(s)
	return setting{format1: s.Rules == 0, skippedSamples: s.SkippedSamples, past: past, lanes: s.LaneCount > 0 && s.Rules > 0}, err
}

// sameSetting, inLanes and reordering give the setting of a stage's input.
func sameSetting(set setting) setting { return set }

func inLanes(set setting) setting {
	set.lanes, set.reordered = !set.format1, set.reordered || set.format1
	return set
}

func reordering(set setting) setting {
	set.lanes, set.reordered = false, true
	return set
}

func (set setting) within(name string) setting {
	set.path = joinNames(set.path, name)
	return set
}

func (s Source[T]) node(set setting) node[T] {
	if s.build == nil {
		return invalid[T](errors.New("the source is a zero value: start with From, FromSlice, FromIterator or FromSeq"))
	}
	return s.build(set)
}

// whole returns the node of a loader's source, which no stage follows.
func (s Source[T]) whole(set setting) node[T] {
	n := s.node(set)
	if !n.indexed() {
		n.traits |= streamed
	}
	return n
}

// deferringCall returns the spec with a function of the user's in it, whose call a lane can leave for later.
func (s node[T]) deferringCall() spec {
	if s.indexed() { // A lane that reads this source later cannot.
		return s.callingUser()
	}
	s.traits |= callsUser
	return s.spec
}

// stage returns the source that build makes of src. A mistake in src is passed on instead.
func stage[T, U any](src Source[T], input func(setting) setting, build func(node[T], setting) node[U]) Source[U] {
	return Source[U]{func(set setting) node[U] {
		s := src.node(input(set))
		if s.err != nil {
			return invalid[U](s.err)
		}
		return build(s, set)
	}}
}

// constant returns a source that is the same in any setting.
func constant[T any](s node[T]) Source[T] { return Source[T]{func(setting) node[T] { return s }} }

// inputsOf builds the named inputs of a stage, and reports whether they are all indexed.
// If only some are, the stage is a stream, so all are built for lanes.
func inputsOf[T any](set setting, sources []Source[T], build func(i int, src Source[T], set setting) node[T]) (nodes []node[T], indexed bool) {
	indexed = true
	for i, src := range sources {
		nodes = append(nodes, build(i, src, set))
		indexed = indexed && nodes[i].indexed()
	}
	if streaming := inLanes(set); !indexed && (streaming.lanes != set.lanes || streaming.reordered != set.reordered) {
		return inputsOf(streaming, sources, build)
	}
	return nodes, indexed
}
