package checkpoint_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/internal/testutil/simdisk"
)

type rawTensors = map[string]checkpoint.RawTensor

// A growing model saves whatever tensors it has by then, and notes each load.
type growing struct {
	tensors checkpoint.Tensors
	fault   error
	loads   []rawTensors
}

func (g *growing) save() (checkpoint.Tensors, error) { return g.tensors, g.fault }

func (g *growing) state() checkpoint.State {
	return checkpoint.State{"model": checkpoint.TensorFuncs(
		g.save,
		func(ts rawTensors) error { g.loads = append(g.loads, ts); return g.fault },
	)}
}

func TestTensorFuncsFollowTheProgram(t *testing.T) {
	ctx, f, g := t.Context(), open(t, simdisk.New(), checkpoint.KeepAll), new(growing)
	state := g.state()
	testutil.Must(t, f.Save(ctx, 1, state))

	w := []uint16{1, 2}
	g.tensors = checkpoint.Tensors{
		"w":      checkpoint.TensorAs(checkpoint.BF16, w, 2, 1),
		"tied":   checkpoint.TensorOf(w),
		"scalar": checkpoint.TensorOf([]int8{7}),
		"empty":  checkpoint.TensorOf([]float32{}, 0, 3),
	}
	pending, err := f.SaveAsync(ctx, 2, state)
	testutil.Must(t, err)
	w[0] = 9
	testutil.Must(t, pending.Wait(ctx))

	for _, step := range []int64{1, 2} {
		_, err := f.Load(ctx, state, checkpoint.AtStep(step))
		testutil.Must(t, err)
	}
	testutil.Equal(t, g.loads, []rawTensors{{}, {
		"w":      {DType: checkpoint.BF16, Shape: []int{2, 1}, Data: []byte{1, 0, 2, 0}},
		"tied":   {DType: checkpoint.U16, Shape: []int{2}, Data: []byte{1, 0, 2, 0}},
		"scalar": {DType: checkpoint.I8, Data: []byte{7}},
		"empty":  {DType: checkpoint.F32, Shape: []int{0, 3}},
	}})

	_, err = f.Load(ctx, checkpoint.State{"model": checkpoint.Tensors{"tied": checkpoint.TensorOf(w)}}, checkpoint.Partial())
	testutil.Must(t, err)
	testutil.Equal(t, w, []uint16{1, 2})
}

func TestTensorFuncsNeverSeeDamage(t *testing.T) {
	ctx, f, g := t.Context(), open(t, simdisk.New(), checkpoint.KeepAll), new(growing)
	for step := range uint8(2) {
		testutil.Must(t, f.Save(ctx, int64(step), checkpoint.State{"model": checkpoint.Tensors{"w": checkpoint.TensorOf([]uint8{step})}}))
	}
	data, err := afero.ReadFile(f.disk, file(1, weights))
	testutil.Must(t, err)
	data[len(data)-1]++
	testutil.Must(t, afero.WriteFile(f.disk, file(1, weights), data, 0o644))

	_, err = f.Load(ctx, g.state())
	testutil.Must(t, err)
	testutil.Equal(t, g.loads, []rawTensors{{"w": {DType: checkpoint.U8, Data: []byte{0}}}})
}

func TestTensorFuncsFaults(t *testing.T) {
	ctx, f, g := t.Context(), open(t, simdisk.New(), checkpoint.KeepAll), new(growing)
	testutil.Must(t, f.Save(ctx, 1, g.state()))
	testutil.WantError(t, checkpoint.State{"model": checkpoint.TensorFuncs(nil, nil)}.Check(), "a function is nil")

	g.tensors = checkpoint.Tensors{"w": checkpoint.TensorOf([]float32{1}, 2, 2)}
	testutil.WantError(t, f.Save(ctx, 2, g.state()), `item "model"`, `tensor "w"`, "takes 16 bytes")

	g.fault = errors.New("the device is gone")
	testutil.WantIs(t, f.Save(ctx, 2, g.state()), g.fault)
	_, err := f.Load(ctx, g.state())
	testutil.WantIs(t, err, g.fault)
	f.wantFolders("1.a1")
}

func TestTensorFuncsInPlaceReadOnlyTheShardThatTheyChoose(t *testing.T) {
	b, shape := onDisk(simdisk.New()), []int{7, 3}
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(2), func(s *checkpoint.Store, rank int) error {
		_, shard := slab(shape, 0, rank, 2, 100)
		return s.Save(t.Context(), 1, checkpoint.State{"moments": checkpoint.Tensors{"m": shard}})
	})...))

	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(3), func(s *checkpoint.Store, rank int) error {
		var got []int32
		item := checkpoint.TensorFuncsInPlace(new(growing).save, func(stored rawTensors) (checkpoint.Tensors, func() error, error) {
			memory, shard := slab(stored["m"].Shape, 1, rank, 3, 0)
			return checkpoint.Tensors{"m": shard}, func() error { got = slices.Clone(memory); return nil }, nil
		})
		_, err := s.Load(t.Context(), checkpoint.State{"moments": item})
		if want, _ := slab(shape, 1, rank, 3, 100); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("rank %d has %v, want %v", rank, got, want)
		}
		return err
	})...))
}

func TestOneTensorOfAnItemMayComeFromRankZero(t *testing.T) {
	b := onDisk(simdisk.New())
	save := func(weightOf func(rank int) int32) error {
		return errors.Join(onRanks(t.Context(), b, world(2), func(s *checkpoint.Store, rank int) error {
			pending, err := s.SaveAsync(t.Context(), 1, checkpoint.State{"model": checkpoint.Tensors{
				"weight": checkpoint.TensorOf([]int32{weightOf(rank)}), "mean": checkpoint.TensorOf([]int32{int32(rank) + 5}).FromRankZero(),
			}})
			if err != nil {
				return err
			}
			return pending.Wait(t.Context())
		})...)
	}
	testutil.WantError(t, save(func(rank int) int32 { return int32(rank) }), `"model/weight" differs`)
	testutil.Must(t, save(func(int) int32 { return 1 }))

	mean := make([]int32, 1)
	testutil.Must(t, errors.Join(onRanks(t.Context(), b, world(1), func(s *checkpoint.Store, _ int) error {
		_, err := s.Load(t.Context(), checkpoint.State{"model": checkpoint.Tensors{"mean": checkpoint.TensorOf(mean)}}, checkpoint.Partial())
		return err
	})...))
	testutil.Equal(t, mean, []int32{5})
}

func TestJSONFuncsStoreOnlyJSON(t *testing.T) {
	ctx, f := t.Context(), open(t, simdisk.New(), checkpoint.KeepAll)
	text := `{"rate":`
	state := checkpoint.State{"schedule": checkpoint.JSONFuncs(
		func() (json.RawMessage, error) { return json.RawMessage(text), nil },
		func(stored json.RawMessage) error { text = string(stored); return nil },
	)}
	testutil.WantError(t, f.Save(ctx, 1, state), "could not be loaded again")
	text = `{"rate":2}`
	testutil.Must(t, f.Save(ctx, 1, state))
	text = "null"
	_, err := f.Load(ctx, state)
	testutil.Must(t, err)
	testutil.Equal(t, text, `{"rate":2}`)
}
