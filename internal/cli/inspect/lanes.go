package inspect

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/iterstate"
)

// An Iterator is an iterator state whose lanes are spelled out.
type Iterator struct {
	iterstate.State
	Lanes []Lane `json:"lanes,omitempty"`
	// Parts are those of the state and of its lanes together.
	Parts []iterstate.Part `json:"parts,omitempty"`
}

// A Lane of a stream has the place of each stage, from the source on. It has no
// Stages if it has not begun, or if this cairn cannot read its State.
type Lane struct {
	iterstate.Lane
	Stages []Place `json:"stages,omitempty"`
}

// A Place says where a stage stands. Those before a stage with a buffer stand
// where they did when it began to fill that.
type Place struct {
	Stage string `json:"stage"`
	At    string `json:"at"`
}

func explain(s iterstate.State) *Iterator {
	s.Files = nil // Hashes without names tell a reader nothing.
	it := &Iterator{State: s, Parts: s.Progress()}
	last, parsed := parseStages("", s.Pipeline)
	if parsed && s.Rules > 0 {
		var history struct {
			Eras map[string][][]struct{ Name string }
		}
		_ = json.Unmarshal([]byte(s.Mixes), &history)
		last.placeMixes("", true, func(mix string) (names []string) {
			if eras := history.Eras[mix]; len(eras) > 0 {
				for _, part := range eras[len(eras)-1] {
					names = append(names, part.Name)
				}
			}
			return names
		})
	}
	for _, lane := range s.Lanes {
		var r placeReader
		if parsed {
			r.nested(last, lane.State)
		}
		if r.failed {
			r.places = nil
		}
		it.Lanes = append(it.Lanes, Lane{lane, r.places})
	}
	return it
}

// A stage is a line of a pipeline, with those that feed it.
type stage struct {
	path       string // through mixes, concatenations and zips
	kind, args string
	inputs     []*stage
	names      []string // of the inputs, if it has several
	// slots is set for a mix of format 2 that runs in lanes. It has the names of all parts
	// that the mix has had, in the order of its state.
	slots []string
}

// placeMixes sets the slots of the mixes that run in lanes. source is the stage's name in a batch.
func (s *stage) placeMixes(source string, lanes bool, slotsOf func(mix string) []string) {
	switch s.kind {
	case "shuffle", "split", "shuffle_blocks", "zip":
		lanes = false
	case "mix", "concat":
		lanes = lanes || s.upstream((*stage).beginsStream)
	default:
		lanes = lanes || s.beginsStream()
	}
	if s.kind == "mix" && lanes {
		if s.slots = slotsOf(source); s.slots == nil {
			s.slots = s.names
		}
	}
	for i, input := range s.inputs {
		if s.kind == "mix" || s.kind == "concat" {
			input.placeMixes(path.Join(source, s.names[i]), lanes, slotsOf)
		} else {
			input.placeMixes(source, lanes, slotsOf)
		}
	}
}

// parseStages returns the last stage of a pipeline.
func parseStages(path string, lines []string) (s *stage, ok bool) {
	if len(lines) == 0 {
		return nil, false
	}
	kind, args, _ := strings.Cut(strings.TrimSuffix(lines[len(lines)-1], ")"), "(")
	s, lines = &stage{path: path, kind: kind, args: args}, lines[:len(lines)-1]
	var names []string
	switch kind {
	case "data", "iterator", "seq":
	case "zip":
		names, lines = []string{"first", "second"}, slices.DeleteFunc(slices.Clone(lines), func(l string) bool { return strings.HasPrefix(l, "epochs(") })
	case "concat":
		n, _ := strconv.Atoi(strings.TrimPrefix(args, "sources="))
		for i := range min(n, len(lines)) {
			names = append(names, strconv.Itoa(i))
		}
	case "mix":
		for _, share := range strings.Split(args, ", ")[1:] {
			names = append(names, share[:max(strings.LastIndex(share, "="), 0)])
		}
	default:
		input, ok := parseStages(path, lines)
		s.inputs = []*stage{input}
		return s, ok
	}
	s.names = names
	for _, name := range names {
		var own []string
		for ; len(lines) > 0 && strings.HasPrefix(lines[0], name+": "); lines = lines[1:] {
			own = append(own, lines[0][len(name+": "):])
		}
		input, ok := parseStages(path+name+": ", own)
		if !ok {
			return nil, false
		}
		s.inputs = append(s.inputs, input)
	}
	return s, len(lines) == 0
}

// upstream reports whether the stage, or one that feeds it, passes a test.
func (s *stage) upstream(test func(*stage) bool) bool {
	return test(s) || slices.ContainsFunc(s.inputs, func(input *stage) bool { return input.upstream(test) })
}

func (s *stage) repeats() bool { return s.kind == "repeat" || s.kind == "zip" && s.args == "Cycle" }

// beginsStream reports whether the stage gives a stream even from indexed data.
func (s *stage) beginsStream() bool {
	switch s.kind {
	case "data":
		return strings.HasPrefix(s.args, "shards=")
	case "mix":
		return s.slots != nil || strings.HasPrefix(s.args, "of tokens")
	case "split":
		return s.upstream((*stage).repeats)
	}
	return slices.Contains([]string{"iterator", "seq", "filter", "split_by", "flat_map", "pack", "shuffle_window", "shuffle_blocks"}, s.kind)
}

// A placeReader takes a lane's state apart. It mirrors the save methods of the
// loader's stages, each of which writes its counters and then its input's state.
type placeReader struct {
	places []Place
	failed bool
}

// nested reads a state that must fill data, unless the stage has not begun.
func (p *placeReader) nested(s *stage, data []byte) {
	if len(data) > 0 {
		r := wire.NewReader(data)
		p.read(s, r)
		p.failed = p.failed || r.Finish() != nil
	}
}

func (p *placeReader) read(s *stage, r *wire.Reader) {
	if !s.upstream((*stage).beginsStream) {
		p.places = append(p.places, Place{s.path + "data", fmt.Sprintf("has read %d samples", r.Int())})
		return
	}
	var at string
	switch s.kind {
	case "data":
		at = fmt.Sprintf("has read %d shards or pieces of them, and %d samples of the next", r.Int(), r.Int())
	case "iterator", "seq":
		at = fmt.Sprintf("has read %d samples", r.Int())
		if own := r.Rest(); s.kind == "iterator" {
			at += fmt.Sprintf("; its own state, of %d bytes, is %.200q", len(own), own)
		}
	case "map", "take":
		at = fmt.Sprintf("has passed %d samples", r.Int())
	case "repeat":
		at = fmt.Sprintf("in epoch %d", r.Int())
	case "shuffle_window":
		at = fmt.Sprintf("%d samples into window %d", bufferOffset(r), r.Int())
	case "shuffle_blocks":
		at = fmt.Sprintf("%d samples into the window after %d blocks", bufferOffset(r), r.Int())
	case "flat_map":
		at = fmt.Sprintf("%d samples into the result of input %d", bufferOffset(r), r.Int())
	case "pack":
		bufferOffset(r)
		at = fmt.Sprintf("%d tokens into a document", r.Int())
	case "mix":
		at = p.readMix(s, r)
	case "concat":
		i := r.Int()
		if at = fmt.Sprintf("in source %d", i); i >= 0 && i < int64(len(s.inputs)) {
			p.nested(s.inputs[i], r.Rest())
		}
	case "zip":
		if r.Bool() {
			at = "has ended"
		}
		for _, input := range s.inputs {
			if s.repeats() {
				input = &stage{path: input.path, kind: "repeat", inputs: []*stage{input}}
				if !input.upstream((*stage).beginsStream) { // It is repeated as a stream all the same.
					input.inputs = []*stage{{kind: "filter", inputs: input.inputs}}
				}
			}
			p.nested(input, r.Bytes())
		}
	case "filter", "split", "split_by", "shuffle_shards", "epochs", "options", "batched or split by the source itself":
	default:
		r.Fail()
	}
	if len(s.inputs) == 1 && s.kind != "shuffle_blocks" {
		p.nested(s.inputs[0], r.Rest())
	}
	if at != "" {
		p.places = append(p.places, Place{s.path + s.kind, at})
	}
}

func (p *placeReader) readMix(s *stage, r *wire.Reader) string {
	at := fmt.Sprintf("has drawn %d samples", r.Int())
	if strings.HasPrefix(s.args, "of tokens") {
		at = strings.Replace(at, "samples", "tokens", 1)
	}
	if s.slots == nil {
		for _, input := range s.inputs {
			p.nested(input, r.Bytes())
		}
		return at
	}
	r.Int() // where the phase began
	for _, name := range s.slots[:min(r.Count(), len(s.slots))] {
		_, _, _, _, state := r.Int(), r.Int(), r.Int(), r.Word(), r.Bytes()
		if i := slices.Index(s.names, name); i >= 0 {
			p.nested(s.inputs[i], state)
		}
	}
	return at
}

// bufferOffset also passes over the hash that a buffer in use has.
func bufferOffset(r *wire.Reader) int64 {
	offset := r.Int()
	if offset > 0 {
		r.Word()
	}
	return offset
}
