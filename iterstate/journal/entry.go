package journal

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cairn/cairn/internal/wire"
	"github.com/cairn/cairn/iterstate"
)

// contentsFollow stands where format 1 has the number of digests.
const contentsFollow = -1

func checkEntry(e iterstate.Entry) error {
	n := len(e.IDs)
	if len(e.Positions) != n || len(e.Sources) != 0 && len(e.Sources) != n || len(e.Digests) != 0 && len(e.Digests) != n || len(e.Contents) != 0 && len(e.Contents) != n {
		return fmt.Errorf("a batch has %d ids, but %d positions, %d sources and %d digests", n, len(e.Positions), len(e.Sources), max(len(e.Digests), len(e.Contents)))
	}
	return nil
}

// appendEntry encodes the start; the samples, each as its distance from the
// position before and its id; the sources, each as its number in order of first
// use and, on that use, its name; if there are contents, -1 and those; the digests;
// and the state.
func appendEntry(b []byte, e iterstate.Entry) ([]byte, error) {
	b = wire.AppendInt(wire.AppendInt(b, e.Start), len(e.IDs))
	last := e.Start
	for i, id := range e.IDs {
		b = wire.AppendInt(wire.AppendInt(b, e.Positions[i]-last), id)
		last = e.Positions[i]
	}
	b = wire.AppendInt(b, len(e.Sources))
	var names []string
	for _, name := range e.Sources {
		if i := slices.Index(names, name); i >= 0 {
			b = wire.AppendInt(b, i)
		} else {
			b, names = wire.AppendBytes(wire.AppendInt(b, len(names)), name), append(names, name)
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
	var names []string
	for range r.Count() {
		i := uint64(r.Int())
		if i >= uint64(len(names)) {
			i, names = uint64(len(names)), append(names, string(r.Bytes()))
		}
		e.Sources = append(e.Sources, names[i])
	}
	digests := r.Int()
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
