package journal

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/iterstate"
)

// In an encoded entry, these markers stand where format 1 has the number of digests.
const (
	contentsFollow = -1
	membersFollow  = -2
)

func checkEntry(e iterstate.Entry) error {
	n := len(e.IDs)
	allOrNone := func(count int) bool { return count == n || count == 0 }
	if len(e.Positions) != n || !allOrNone(len(e.Sources)) || !allOrNone(len(e.Digests)) || !allOrNone(len(e.Contents)) {
		return fmt.Errorf("a batch has %d ids, but %d positions, %d sources and %d digests",
			n, len(e.Positions), len(e.Sources), max(len(e.Digests), len(e.Contents)))
	}
	if slices.ContainsFunc(e.Members, func(m iterstate.Member) bool { return m.Of < 0 || m.Of >= n }) {
		return fmt.Errorf("a batch of %d samples has a member that belongs to none of them", n)
	}
	return nil
}

// sourceNames encodes each name as its number in order of first use. The first use is followed
// by the text.
type sourceNames []string

func (names *sourceNames) append(b []byte, name string) []byte {
	if i := slices.Index(*names, name); i >= 0 {
		return wire.AppendInt(b, i)
	}
	*names = append(*names, name)
	return wire.AppendBytes(wire.AppendInt(b, len(*names)-1), name)
}

func (names *sourceNames) read(r *wire.Reader) string {
	if i := uint64(r.Int()); i < uint64(len(*names)) {
		return (*names)[i]
	}
	*names = append(*names, string(r.Bytes()))
	return (*names)[len(*names)-1]
}

// appendEntry encodes, in this order:
//
//   - the start
//   - each sample's distance from the position before it, and its id
//   - the sources
//   - if there are members, membersFollow and the members
//   - if there are contents, contentsFollow and the contents
//   - the digests
//   - the state
func appendEntry(b []byte, e iterstate.Entry) ([]byte, error) {
	b = wire.AppendInt(wire.AppendInt(b, e.Start), len(e.IDs))
	last := e.Start
	for i, id := range e.IDs {
		b = wire.AppendInt(wire.AppendInt(b, e.Positions[i]-last), id)
		last = e.Positions[i]
	}
	b = wire.AppendInt(b, len(e.Sources))
	var names sourceNames
	for _, name := range e.Sources {
		b = names.append(b, name)
	}
	if len(e.Members) > 0 {
		b = wire.AppendInt(wire.AppendInt(b, membersFollow), len(e.Members))
		for _, m := range e.Members {
			b = wire.AppendInt(names.append(wire.AppendInt(b, m.Of), m.Source), m.ID)
		}
	}
	if len(e.Contents) > 0 {
		b = wire.AppendInt(b, contentsFollow)
		for _, digest := range e.Contents {
			b = wire.AppendWord(b, digest)
		}
	}
	b = wire.AppendInt(b, len(e.Digests))
	for _, digest := range e.Digests {
		b = wire.AppendWord(b, digest)
	}
	return e.State.AppendBinary(b)
}

func decodeEntry(value []byte) (e iterstate.Entry, err error) {
	r := wire.NewReader(value)
	e.Start = r.Int()
	n, last := r.Count(), e.Start
	e.Positions, e.IDs = make([]int64, n), make([]int64, n)
	for i := range n {
		last += r.Int()
		e.Positions[i], e.IDs[i] = last, r.Int()
	}
	var names sourceNames
	for range r.Count() {
		e.Sources = append(e.Sources, names.read(r))
	}
	digests := r.Int()
	if digests == membersFollow {
		for range r.Count() {
			e.Members = append(e.Members, iterstate.Member{Of: int(r.Int()), Sample: iterstate.Sample{Source: names.read(r), ID: r.Int()}})
		}
		digests = r.Int()
	}
	if digests == contentsFollow {
		for range n {
			e.Contents = append(e.Contents, r.Word())
		}
		digests = r.Int()
	}
	for range min(digests, int64(n)+1) { // checkEntry refuses too many.
		e.Digests = append(e.Digests, r.Word())
	}
	if err := errors.Join(e.State.UnmarshalBinary(r.Rest()), r.Finish(), checkEntry(e)); err != nil {
		return e, corrupt(err)
	}
	return e, nil
}
