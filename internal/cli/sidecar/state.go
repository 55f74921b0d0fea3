package sidecar

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/format/rundir"
	"github.com/cairn/cairn/internal/guard"
)

// valuesSuffix follows an object's name in that of the item which holds all but its tensors.
const valuesSuffix = ".values"

// A state is the trainer's tracked objects, as the items of a checkpoint.
//
// To the store, the trainer's memory is that of a device, and the shared memory is its mirror. So the
// store writes from there without a copy of its own, and never asks for a tensor while a save still reads it.
//
// A save takes two callbacks: "describe" lists the tensors, and "copy" fills their places. A load takes
// two for each object: "place" chooses what to read, and "restore" takes that in.
type state struct {
	*channel
	memory *memory

	// These hold until the trainer next runs code of its own. A boundary may look at the state
	// several times, and is to cost only one copy.
	described map[string]description
	copied    map[int]bool // by offset
	// wanted holds the offsets that the next callback is to fill.
	wanted []int
}

// A description is an object as it is now.
type description struct {
	Values  string   `json:"values"` // JSON
	Tensors []tensor `json:"tensors"`
}

// A tensor is one of the trainer's, and its place in the shared memory.
type tensor struct {
	Name   string           `json:"name"`
	DType  checkpoint.DType `json:"dtype"`
	Shape  []int            `json:"shape"`
	Offset int              `json:"offset"`
	Size   int              `json:"size"`
	// A shard begins at Start, within a tensor of the shape Whole.
	Whole []int `json:"whole,omitempty"`
	Start []int `json:"start,omitempty"`

	AllowNaN     bool `json:"allow_nan,omitempty"`
	Frozen       bool `json:"frozen,omitempty"`
	FromRankZero bool `json:"from_rank_zero,omitempty"`
}

// changed is called whenever the trainer may have changed its objects.
func (s *state) changed() { s.described, s.copied, s.wanted = nil, nil, nil }

// object returns the two items of a tracked object. The trainer restores it once both are loaded.
func (s *state) object(ctx context.Context, name string) checkpoint.State {
	var values json.RawMessage
	missing := 2
	loaded := func() error {
		if missing--; missing > 0 {
			return nil
		}
		return s.restore(ctx, name, values)
	}
	return checkpoint.State{
		name: s.tensorItem(ctx, name, loaded),
		name + valuesSuffix: checkpoint.JSONFuncs(
			func() (json.RawMessage, error) {
				d, err := s.describe(ctx, name)
				return json.RawMessage(d.Values), err
			},
			func(stored json.RawMessage) error {
				values = stored
				return loaded()
			}),
	}
}

// runtime returns the item of the generators. A rank takes only those that it has a use for.
func (s *state) runtime(ctx context.Context) checkpoint.Item {
	return checkpoint.Drop(s.tensorItem(ctx, rundir.RuntimeItem, func() error { return s.restore(ctx, rundir.RuntimeItem, nil) }), "")
}

func (s *state) tensorItem(ctx context.Context, name string, loaded func() error) checkpoint.Item {
	save := func() (checkpoint.Tensors, error) {
		d, err := s.describe(ctx, name)
		if err != nil {
			return nil, err
		}
		return s.tensors(d.Tensors)
	}
	return checkpoint.TensorFuncsInPlace(save, func(stored map[string]checkpoint.RawTensor) (checkpoint.Tensors, func() error, error) {
		into, err := s.place(ctx, name, stored)
		return into, loaded, err
	})
}

func (s *state) describe(ctx context.Context, name string) (_ description, err error) {
	if s.described == nil {
		s.memory.forgetEarlier()
		s.described, err = callBack[map[string]description](ctx, s.channel, "describe", none{})
		s.copied = make(map[int]bool)
	}
	return s.described[name], err
}

func (s *state) place(ctx context.Context, name string, stored map[string]checkpoint.RawTensor) (checkpoint.Tensors, error) {
	s.changed()
	args := struct {
		Name   string   `json:"name"`
		Stored []tensor `json:"stored"`
	}{name, []tensor{}}
	for name, t := range stored {
		args.Stored = append(args.Stored, tensor{Name: name, DType: t.DType, Shape: t.Shape})
	}
	places, err := callBack[[]tensor](ctx, s.channel, "place", args)
	if err != nil {
		return nil, refusal(err)
	}
	return s.tensors(places)
}

func (s *state) restore(ctx context.Context, name string, values json.RawMessage) error {
	_, err := callBack[none](ctx, s.channel, "restore", struct {
		Name   string `json:"name"`
		Values string `json:"values"`
	}{name, string(values)})
	return refusal(err)
}

// refusal marks an error of the trainer's as one that a restart would bring again.
func refusal(err error) error {
	if errors.Is(err, errTrainerGone) {
		return err
	}
	return guard.Refuse(err)
}

func (s *state) tensors(list []tensor) (checkpoint.Tensors, error) {
	end := 0
	for _, t := range list {
		end = max(end, t.Offset+t.Size)
	}
	memory, err := s.memory.first(end)
	if err != nil {
		return nil, err
	}
	tensors := make(checkpoint.Tensors, len(list))
	for _, t := range list {
		data := memory[t.Offset:][:t.Size:t.Size]
		tensors[t.Name] = t.withMarks(checkpoint.TensorIn(t.DType, &slot{s, t.Offset, data}, t.Shape...))
	}
	return tensors, nil
}

func (t tensor) withMarks(plain checkpoint.Tensor) checkpoint.Tensor {
	if t.Whole != nil {
		plain = plain.ShardOf(t.Whole, t.Start)
	}
	if t.AllowNaN {
		plain = plain.AllowNaN()
	}
	if t.Frozen {
		plain = plain.Frozen()
	}
	if t.FromRankZero {
		plain = plain.FromRankZero()
	}
	return plain
}

// A slot is a tensor's place in the shared memory. It is both a [checkpoint.DeviceMemory] and its mirror.
type slot struct {
	state  *state
	offset int
	data   []byte
}

func (p *slot) Extent() (address uintptr, size int) { return uintptr(p.offset), len(p.data) }

func (p *slot) NewMirror() (checkpoint.Mirror, error) { return p, nil }

// Pull only takes note, so that one callback serves all tensors.
func (p *slot) Pull() error {
	if s := p.state; len(p.data) > 0 && !s.copied[p.offset] {
		s.wanted, s.copied[p.offset] = append(s.wanted, p.offset), true
	}
	return nil
}

func (p *slot) Bytes(ctx context.Context) ([]byte, error) {
	if s := p.state; len(s.wanted) > 0 {
		if _, err := callBack[none](ctx, s.channel, "copy", s.wanted); err != nil {
			return nil, err
		}
		s.wanted = nil
	}
	return p.data, nil
}

// Push leaves the copy to the callback "restore".
func (*slot) Push() error { return nil }

func (*slot) Release() {}
