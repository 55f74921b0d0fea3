package checkpoint_test

import (
	"errors"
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

func (g *growing) state() checkpoint.State {
	return checkpoint.State{"model": checkpoint.TensorFuncs(
		func() (checkpoint.Tensors, error) { return g.tensors, g.fault },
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
