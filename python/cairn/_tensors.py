"""Tensors and shards, as a checkpoint knows them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import torch

from ._errors import Error

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

Tensors: TypeAlias = dict[str, torch.Tensor]

_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
DTYPES: dict[str, torch.dtype] = {stored: getattr(torch, name) for stored, name in _NAMES.items() if hasattr(torch, name)}
STORED_NAMES = {dtype: stored for stored, dtype in DTYPES.items()}


@dataclass(frozen=True)
class Stored:
    """What a checkpoint says of a whole tensor."""

    dtype: torch.dtype
    shape: torch.Size

    def fits(self, tensor: torch.Tensor) -> bool:
        return not torch.nn.parameter.is_lazy(tensor) and (tensor.dtype, tensor.shape) == (self.dtype, self.shape)

    def empty(self, like: torch.Tensor | None = None) -> torch.Tensor:
        """Returns a new tensor to load into, on the device of like and sharded as that is."""
        if like is None or torch.nn.parameter.is_lazy(like):
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        if like.shape == self.shape:
            return torch.empty_like(like, dtype=self.dtype)
        if not is_dtensor(like):
            return torch.empty(self.shape, dtype=self.dtype, device=like.device)
        from torch.distributed import tensor as distributed

        # A moment that is reduced along the sharded dimension, as one of Adafactor's is, is whole on each rank.
        kept = [d for d in range(like.ndim) if len(self.shape) == like.ndim and self.shape[d] == like.shape[d]]
        placements = [p if getattr(p, "dim", None) in kept else distributed.Replicate() for p in like.placements]
        return distributed.empty(self.shape, dtype=self.dtype, device_mesh=like.device_mesh, placements=placements)


@dataclass(frozen=True)
class Piece:
    """This rank's part of a tensor. Unless that is all of it, it begins at start within the shape whole."""

    local: torch.Tensor
    whole: Sequence[int] | None = None
    start: Sequence[int] | None = None
    from_rank_zero: bool = False

    def memory(self) -> object:
        """Returns a key that tied weights share."""
        t = self.local
        return t.device, t.data_ptr(), t.dtype, t.shape, t.stride(), t.is_conj(), t.is_neg(), self.whole, self.start


def is_dtensor(tensor: torch.Tensor) -> "TypeGuard[DTensor]":
    module = sys.modules.get("torch.distributed.tensor")  # Importing it takes a second.
    return module is not None and isinstance(tensor, module.DTensor)


def piece_of(tensor: torch.Tensor, name: str, *, from_rank_zero: bool = False) -> Piece:
    local = tensor.detach()
    if not is_dtensor(local):
        return Piece(_checked(local, name), from_rank_zero=from_rank_zero)
    chunks, shard = local.__create_chunk_list__(), _checked(local.to_local(), name)
    if any(p.is_partial() for p in local.placements) or len(chunks) != 1 or chunks[0].sizes != shard.shape:
        raise Error(f"{name} is placed as {local.placements}, so this rank has no block of it: redistribute it")
    if all(p.is_replicate() for p in local.placements) and shard.shape == local.shape:
        return Piece(shard)
    return Piece(shard, tuple(local.shape), tuple(chunks[0].offsets))


def _checked(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.is_meta:
        raise Error(f"{name} is on the meta device: give it memory first, as with to_empty")
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.dtype not in STORED_NAMES:
        what = f"{type(tensor).__name__} of {tensor.dtype} and {tensor.layout}"
        raise Error(f"{name} is a {what}, but only dense tensors and DTensors in a type of safetensors can be saved")
    return tensor


def bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.numpy().tobytes()


def tensor_of(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
