package gomlx

import (
	"fmt"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/tensors"

	"github.com/cairn/cairn/checkpoint"
)

// storedAs holds the element types that GoMLX and safetensors share.
var storedAs = map[dtypes.DType]checkpoint.DType{
	dtypes.Bool:  checkpoint.Bool,
	dtypes.Uint8: checkpoint.U8, dtypes.Uint16: checkpoint.U16, dtypes.Uint32: checkpoint.U32, dtypes.Uint64: checkpoint.U64,
	dtypes.Int8: checkpoint.I8, dtypes.Int16: checkpoint.I16, dtypes.Int32: checkpoint.I32, dtypes.Int64: checkpoint.I64,
	dtypes.Float16: checkpoint.F16, dtypes.BFloat16: checkpoint.BF16, dtypes.Float32: checkpoint.F32, dtypes.Float64: checkpoint.F64,
	dtypes.Complex64: checkpoint.C64,
}

// bytesOf returns a tensor's own memory on the host. It lasts until the tensor
// is freed, which for a variable's is in the next step.
func bytesOf(t *tensors.Tensor) (data []byte, err error) {
	if t.Size() == 0 {
		return nil, nil // It has no memory to point at.
	}
	err = t.ConstBytes(func(b []byte) { data = b })
	return data, err
}

// view returns a tensor for a checkpoint to read, without a copy.
func view(t *tensors.Tensor) (checkpoint.Tensor, error) {
	data, err := bytesOf(t)
	return checkpoint.TensorAs(storedAs[t.DType()], data, t.Shape().Dimensions...), err
}

// typeOf returns GoMLX's name for a stored element type.
func typeOf(stored checkpoint.DType) (dtypes.DType, error) {
	for dtype := range storedAs {
		if storedAs[dtype] == stored {
			return dtype, nil
		}
	}
	return dtypes.InvalidDType, fmt.Errorf("GoMLX has no tensors of %s", stored)
}

// adopt returns a copy of a tensor that a checkpoint has loaded.
func adopt(raw checkpoint.RawTensor) (*tensors.Tensor, error) {
	dtype, err := typeOf(raw.DType)
	if err != nil {
		return nil, err
	}
	t := tensors.FromShape(shapes.Make(dtype, raw.Shape...))
	if t.Size() == 0 {
		return t, nil
	}
	return t, t.MutableBytes(func(data []byte) { copy(data, raw.Data) })
}
