"""The gradients that a later step will apply, as when they are accumulated over several."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import torch
from torch import nn

from ._errors import Error
from ._tensors import is_dtensor

# FSDP2's record of a parameter, which has no public name. It holds the gradient until that has been reduced.
Sharded: TypeAlias = Any


class Applied:
    """Knows the gradients that an optimizer has applied."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.in_this_step = False
        self.hook = optimizer.register_step_post_hook(self._note)
        self._versions: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}

    def _note(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        gradients = (p.grad for group in optimizer.param_groups for p in group["params"])
        self._versions = {id(g): (weakref.ref(g), g._version) for g in gradients if g is not None}
        self.in_this_step = True

    def is_spent(self, gradient: torch.Tensor) -> bool:
        """Reports whether a gradient is only waiting for zero_grad, or has just had it."""
        applied, version = self._versions.get(id(gradient), (lambda: None, 0))
        if applied() is not gradient:
            return False
        local = gradient.to_local() if is_dtensor(gradient) else gradient
        return gradient._version == version or (self.in_this_step and not local.any())


def sharded_in(modules: Iterable[nn.Module]) -> dict[int, Sharded]:
    """Returns FSDP2's records, by the ids of their parameters."""
    return {id(record.sharded_param): record for group in _groups(modules) for record in group.fsdp_params}


def _groups(modules: Iterable[nn.Module]) -> Iterator[Any]:
    for module in (inner for outer in modules for inner in outer.modules()):
        if get_state := getattr(type(module), "_get_fsdp_state", None):
            state = get_state(module)
            for group in filter(None, getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]):
                if group._partial_reduce_output is not None:
                    raise Error("gradients are half reduced under set_requires_all_reduce(False): accumulate them within one step")
                yield group


def unreduced(record: Sharded) -> torch.Tensor | None:
    gradient: torch.Tensor | None = record.unsharded_accumulated_grad
    if gradient is None and hasattr(record, "_unsharded_param"):
        gradient = record._unsharded_param.grad
    if gradient is not None and is_dtensor(gradient):
        raise Error("gradients are half accumulated under both FSDP and tensor parallelism: accumulate them within one step")
    return gradient


def add(parameter: torch.Tensor, gradient: torch.Tensor, record: Sharded) -> None:
    """Gives a parameter a gradient that has the whole shape, and has not been averaged over the ranks yet."""
    if record is not None:
        record.unsharded_accumulated_grad = gradient.to(record.device)
    elif is_dtensor(parameter):
        raise Error("gradients were half accumulated, so their parameters cannot be sharded before the next checkpoint")
    elif parameter.grad is None:
        parameter.grad = torch.empty_like(parameter).copy_(gradient)
    else:
        parameter.grad += gradient.to(parameter.device)
