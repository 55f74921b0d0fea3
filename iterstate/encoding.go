package iterstate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/wire"
)

// An encoded state is the magic, a version byte, the fields, and the XXH3-64
// of those three. Only the fields may change between versions.
const (
	magic   = "CIST"
	version = 2
	sumSize = 8
)

// AppendBinary implements [encoding.BinaryAppender].
func (s State) AppendBinary(b []byte) ([]byte, error) {
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("iterstate: %w", err)
	}
	start := len(b)
	b = append(append(b, magic...), version)
	b = wire.AppendInt(b, s.Step)
	b = wire.AppendInt(b, s.Position)
	b = wire.AppendInt(b, s.Rank)
	b = wire.AppendInt(b, s.World)
	b = wire.AppendInt(b, len(s.Pipeline))
	for _, line := range s.Pipeline {
		b = wire.AppendBytes(b, line)
	}
	b = wire.AppendInt(wire.AppendInt(b, s.LaneCount), len(s.Lanes))
	for _, lane := range s.Lanes {
		b = wire.AppendBytes(wire.AppendInt(wire.AppendInt(b, lane.Index), lane.Samples), lane.State)
	}
	b = wire.AppendBool(wire.AppendBool(b, s.Uneven), s.Ended)
	b = wire.AppendInt(b, len(s.Skips))
	for _, skip := range s.Skips {
		b = wire.AppendInt(wire.AppendInt(b, skip.From), skip.To)
	}
	b = wire.AppendBytes(wire.AppendInt(b, s.LeftOut), s.Batching)
	b = s.appendVersion2(b)
	return wire.AppendWord(b, xxh3.Hash(b[start:])), nil
}

// appendVersion2 appends the fields that version 2 has added.
func (s State) appendVersion2(b []byte) []byte {
	b = wire.AppendBytes(wire.AppendInt(b, s.Rules), s.Mixes)
	b = appendList(b, s.SkippedSamples, func(b []byte, s Sample) []byte { return wire.AppendInt(wire.AppendBytes(b, s.Source), s.ID) })
	b = appendList(b, s.Files, func(b []byte, f File) []byte {
		return wire.AppendWord(wire.AppendWord(wire.AppendWord(b, f.Sum), f.Place), f.Stamp)
	})
	b = appendList(appendList(b, s.Parts, appendPart), s.Draws, appendDraws)
	for _, lane := range s.Lanes {
		b = appendList(appendList(wire.AppendInt(b, lane.Epoch), lane.Parts, appendPart), lane.Draws, appendDraws)
	}
	for i, f := range s.Files {
		if f.Pin != "" {
			b = wire.AppendBytes(wire.AppendInt(b, i), f.Pin)
		}
	}
	return b
}

func (s *State) readVersion2(r *wire.Reader) {
	part := func() Part { return Part{string(r.Bytes()), r.Int(), r.Int(), r.Int()} }
	draws := func() Draws {
		return Draws{string(r.Bytes()), int(r.Int()), r.Int(), r.Int(), r.Int(), readList(r, r.Int)}
	}
	s.Rules, s.Mixes = int(r.Int()), string(r.Bytes())
	s.SkippedSamples = readList(r, func() Sample { return Sample{string(r.Bytes()), r.Int()} })
	s.Files = readList(r, func() File { return File{Sum: r.Word(), Place: r.Word(), Stamp: r.Word()} })
	s.Parts, s.Draws = readList(r, part), readList(r, draws)
	for i := range s.Lanes {
		lane := &s.Lanes[i]
		lane.Epoch, lane.Parts, lane.Draws = r.Int(), readList(r, part), readList(r, draws)
	}
	for r.More() {
		i, pin := r.Int(), r.Bytes()
		if i < 0 || i >= int64(len(s.Files)) {
			r.Fail()
			return
		}
		s.Files[i].Pin = string(pin)
	}
}

func appendPart(b []byte, p Part) []byte {
	return wire.AppendInt(wire.AppendInt(wire.AppendInt(wire.AppendBytes(b, p.Source), p.Samples), p.Size), p.Epoch)
}

func appendDraws(b []byte, d Draws) []byte {
	b = wire.AppendInt(wire.AppendBytes(b, d.Mix), d.Era)
	b = wire.AppendInt(wire.AppendInt(wire.AppendInt(b, d.Epoch), d.Start), d.Count)
	return appendList(b, d.Parts, wire.AppendInt)
}

func appendList[E any](b []byte, list []E, appendOne func([]byte, E) []byte) []byte {
	b = wire.AppendInt(b, len(list))
	for _, e := range list {
		b = appendOne(b, e)
	}
	return b
}

func readList[E any](r *wire.Reader, readOne func() E) (list []E) {
	for range r.Count() {
		list = append(list, readOne())
	}
	return list
}

// MarshalBinary implements [encoding.BinaryMarshaler]. The result carries a
// format version and a checksum.
func (s State) MarshalBinary() ([]byte, error) { return s.AppendBinary(nil) }

// UnmarshalBinary implements [encoding.BinaryUnmarshaler]. After an error s is
// unchanged.
func (s *State) UnmarshalBinary(data []byte) error {
	if len(data) <= len(magic)+sumSize || !bytes.HasPrefix(data, []byte(magic)) {
		return errors.New("iterstate: the data is damaged, or is not an iterator state")
	}
	body, sum := data[:len(data)-sumSize], data[len(data)-sumSize:]
	if xxh3.Hash(body) != binary.LittleEndian.Uint64(sum) {
		return errors.New("iterstate: the state is damaged: its checksum does not match")
	}
	v := body[len(magic)]
	if v < 1 || v > version {
		return fmt.Errorf("iterstate: the state has format version %d, but this cairn reads %d: upgrade cairn", v, version)
	}

	r := wire.NewReader(body[len(magic)+1:])
	decoded := State{Step: r.Int(), Position: r.Int(), Rank: int(r.Int()), World: int(r.Int())}
	for range r.Count() {
		decoded.Pipeline = append(decoded.Pipeline, string(r.Bytes()))
	}
	decoded.LaneCount = int(r.Int())
	for range r.Count() {
		decoded.Lanes = append(decoded.Lanes, Lane{Index: int(r.Int()), Samples: r.Int(), State: bytes.Clone(r.Bytes())})
	}
	decoded.Uneven, decoded.Ended = r.Bool(), r.Bool()
	for range r.Count() {
		decoded.Skips = append(decoded.Skips, Range{r.Int(), r.Int()})
	}
	decoded.LeftOut, decoded.Batching = r.Int(), string(r.Bytes())
	if v >= 2 {
		decoded.readVersion2(r)
	}
	if err := errors.Join(r.Finish(), decoded.check()); err != nil {
		return fmt.Errorf("iterstate: %w", err)
	}
	*s = decoded
	return nil
}
