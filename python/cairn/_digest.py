"""A quick hash of a batch, by which a resume sees that the data or the code that loads it has changed."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

# Of anything larger, only this many evenly spaced parts count. A changed transform still shows.
_ELEMENTS, _PARTS = 512, 64
_IN_NUMPY = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64}


def digest(value: object, so_far: int = 1, parts: int = _PARTS) -> int:
    """Covers tensors, arrays, numbers and text, within mappings, sequences and dataclasses."""
    match value:
        case torch.Tensor() if value.is_cpu and value.dtype in _IN_NUMPY and _is_dense(value):
            return _of_array(value.numpy(force=True), so_far)
        case torch.Tensor() if _is_dense(value):
            return digest(value.detach().reshape(-1)[:: value.numel() // _ELEMENTS | 1].tolist(), so_far, _ELEMENTS)
        case np.ndarray() if not value.dtype.hasobject:
            return _of_array(value, so_far)
        case bytes():
            return zlib.crc32(value[:: len(value) // _ELEMENTS | 1], so_far)
        case str():
            return digest(value.encode(errors="replace"), so_far)
        case int() | float() | np.number():
            return digest(str(value), so_far)
        case Mapping() if parts:  # The order of its keys may be that of a set.
            return sum(digest(pair, so_far, parts // 2) for pair in value.items()) % 2**32
        case Sequence() if parts:
            for i in range(0, len(value), len(value) // parts | 1):
                so_far = digest(value[i], so_far, parts // 2)
        case _ if parts and dataclasses.is_dataclass(value):
            return digest([getattr(value, field.name, None) for field in dataclasses.fields(value)], so_far, parts // 2)
    return so_far


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def _of_array(array: NDArray[np.generic], so_far: int) -> int:
    return zlib.crc32(array.flat[:: array.size // _ELEMENTS | 1].tobytes(), (so_far + array.size) % 2**32)
