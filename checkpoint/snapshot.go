package checkpoint

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/ranks"
)

// A snapshot is a state as one rank is to save it. At first its tensors and
// streams still refer to the program's memory.
type snapshot struct {
	place ranks.Place
	// keeper is set if the rank writes the replicated parts into its machine's tier.
	keeper bool
	parts  []*part
	// sums holds what must be equal on all ranks, by item or tensor.
	sums map[string]catalog.Sum
	// onDevice lists the tensors whose data has yet to be copied from a device.
	onDevice []deviceTensor
}

// A part is one item of a snapshot. It has tensors, data or a stream.
type part struct {
	entry   catalog.Item
	scope   scope
	tensors tensorList
	data    []byte
	merged  bool // data is an iterator state, which rank 0 merges and writes
	stream  func(io.Writer) error
	// streamed digests what stream has written, if the ranks are to compare that.
	streamed *xxh3.Hasher
	drained  bool // stream now only repeats what it wrote into memory
}

// capture encodes the values, on the caller's goroutine.
func capture(state State, place ranks.Place, keeper bool) (*snapshot, error) {
	s := &snapshot{place: place, keeper: keeper}
	for _, name := range state.names() {
		item := marksOf(state[name])
		p := &part{entry: catalog.Item{Name: name, Kind: item.kind()}, scope: item.scope}
		if p.scope == perRank {
			p.entry.Rank = &s.place.Rank
		}
		if err := item.capture(p); err != nil {
			return nil, fmt.Errorf("item %q: %w", name, err)
		}
		if write := p.stream; write != nil && p.scope == replicated && s.place.World > 1 {
			p.streamed = xxh3.New()
			p.stream = func(w io.Writer) error { return write(io.MultiWriter(w, p.streamed)) }
		}
		s.parts = append(s.parts, p)
	}
	return s, nil
}

// writes reports whether the rank writes the part, its shards aside.
func (s *snapshot) writes(p *part) bool { return p.scope == perRank || s.place.Leads() || s.spares(p) }

// spares reports whether the rank writes the part only so that its machine has a copy.
func (s *snapshot) spares(p *part) bool { return s.keeper && !s.place.Leads() && p.scope == replicated }

// own returns the tensors of a part that the rank writes.
func (s *snapshot) own(p *part) tensorList {
	return p.tensors.where(func(t *namedTensor) bool {
		if t.isShard() {
			return len(t.data) > 0
		}
		return s.writes(p)
	})
}

// sum digests what all ranks must agree on, before the program may change the tensors.
func (s *snapshot) sum() {
	if s.place.World == 1 {
		return
	}
	s.sums = make(map[string]catalog.Sum)
	for _, p := range s.parts {
		h := xxh3.HashString(fmt.Sprint(p.entry.Kind, p.scope, p.merged))
		if p.scope == replicated && !p.merged {
			h = xxh3.HashSeed(p.data, h)
		}
		s.sums[p.entry.Name] = catalog.Sum(h)
		if p.scope == perRank {
			continue
		}
		contents := p.tensors.sums(func(t *namedTensor) bool { return p.scope == replicated && !t.isShard() && !t.traits().rankZero })
		for i, t := range p.tensors {
			s.sums[p.entry.Name+"/"+t.name] = catalog.Sum(xxh3.HashString(fmt.Sprint(t.dtype(), t.globalShape(), t.isShard(), contents[i])))
		}
	}
}

// drainStreams has the user's functions write into memory now.
func (s *snapshot) drainStreams() error {
	for _, p := range s.parts {
		if p.stream == nil || !s.writes(p) && p.streamed == nil {
			continue
		}
		var buf bytes.Buffer
		to := io.Discard
		if s.writes(p) {
			to = &buf
		}
		if err := p.stream(to); err != nil {
			return fmt.Errorf("item %q: %w", p.entry.Name, err)
		}
		p.stream, p.drained = writeParts(buf.Bytes()), true
	}
	return nil
}

// rewind readies the snapshot to be written again.
func (s *snapshot) rewind() {
	for _, p := range s.parts {
		if p.streamed != nil && !p.drained {
			p.streamed.Reset()
		}
	}
}

// inHostMemory returns those of the rank's own tensors that are the program's memory,
// and not a mirror's.
func (s *snapshot) inHostMemory(p *part) tensorList {
	return s.own(p).where(func(t *namedTensor) bool { return t.remote() == nil })
}

// mirrored reports whether none of the tensors is the program's own memory.
func (s *snapshot) mirrored() bool {
	return !slices.ContainsFunc(s.parts, func(p *part) bool {
		return slices.ContainsFunc(p.tensors, func(t *namedTensor) bool { return t.remote() == nil })
	})
}

// tensorBytes is the size of the tensors that detach copies.
func (s *snapshot) tensorBytes() (n int) {
	for _, p := range s.parts {
		n += s.inHostMemory(p).size()
	}
	return n
}

// copyChunk is the unit of work in copying tensors or touching memory.
const copyChunk = 8 << 20

// detach copies the tensors into memory, which must hold tensorBytes. From then
// on the program may change them.
func (s *snapshot) detach(memory []byte) {
	type chunk struct{ from, to []byte }
	var chunks []chunk
	for _, p := range s.parts {
		tensors := s.inHostMemory(p)
		chunks = slices.Grow(chunks, len(tensors))
		for _, t := range tensors {
			n := len(t.data)
			for at := 0; at < n; at += copyChunk {
				chunks = append(chunks, chunk{t.data[at:min(at+copyChunk, n)], memory[at:n]})
			}
			t.data, memory = memory[:n], memory[n:]
		}
	}
	inParallel(len(chunks), func(i int) { copy(chunks[i].to, chunks[i].from) })
}

// touched returns n bytes whose pages the kernel has already provided. A copy
// into fresh memory takes many times as long.
func touched(n int) []byte {
	memory := make([]byte, n)
	chunks := slices.Collect(slices.Chunk(memory, copyChunk))
	inParallel(len(chunks), func(i int) {
		for at := 0; at < len(chunks[i]); at += os.Getpagesize() {
			chunks[i][at] = 1
		}
	})
	return memory
}
