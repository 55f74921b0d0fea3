// Package metriclog keeps the values that a run has logged, step by step.
//
// Each attempt writes segments of its own, and nothing is ever cut back. Which
// steps count is decided when they are read, by the attempts' lineage.
package metriclog

import (
	"bytes"
	"fmt"
	"math"

	"github.com/zeebo/xxh3"

	"github.com/cairn/cairn/internal/format/checkedjson"
	"github.com/cairn/cairn/internal/format/wire"
	"github.com/cairn/cairn/metrics"
)

// An Entry is the point of one metric.
type Entry struct {
	Name string
	metrics.Point
}

// Entries are in the order of their steps.
//
// Their encoding is the magic, a version byte, the count, the entries, and the
// XXH3-64 of all that. An entry is its step less the previous entry's, the number of its
// name, that name if the number is new, and the bits of its value.
type Entries []Entry

const (
	magic   = "CIMH"
	version = 1
)

// MarshalBinary never fails.
func (es Entries) MarshalBinary() ([]byte, error) {
	b := wire.AppendInt(append([]byte(magic), version), len(es))
	numbers := make(map[string]int)
	var step int64
	for _, e := range es {
		b, step = wire.AppendInt(b, e.Step-step), e.Step
		if n, known := numbers[e.Name]; known {
			b = wire.AppendInt(b, n)
		} else {
			b = wire.AppendBytes(wire.AppendInt(b, len(numbers)), e.Name)
			numbers[e.Name] = len(numbers)
		}
		b = wire.AppendWord(b, math.Float64bits(e.Value))
	}
	return wire.AppendWord(b, xxh3.Hash(b)), nil
}

// UnmarshalBinary replaces the entries.
func (es *Entries) UnmarshalBinary(data []byte) error {
	end := len(data) - 8
	if end <= len(magic) || !bytes.HasPrefix(data, []byte(magic)) || wire.NewReader(data[end:]).Word() != xxh3.Hash(data[:end]) {
		return fmt.Errorf("%w: its checksum does not match", checkedjson.ErrDamaged)
	}
	if v := data[len(magic)]; v != version {
		return fmt.Errorf("format version %d is not %d, which this cairn reads: upgrade cairn", v, version)
	}
	r := wire.NewReader(data[len(magic)+1 : end])
	*es = make(Entries, r.Count())
	var names []string
	var step int64
	for i := range *es {
		step += r.Int()
		n := r.Int()
		if n == int64(len(names)) {
			names = append(names, string(r.Bytes()))
		}
		if n < 0 || n >= int64(len(names)) {
			return wire.ErrMalformed
		}
		(*es)[i] = Entry{names[n], metrics.Point{Step: step, Value: math.Float64frombits(r.Word())}}
	}
	return r.Finish()
}
