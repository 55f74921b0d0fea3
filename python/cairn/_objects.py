"""What a run can track. An object gives its state, and says where a load is to put it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn

from . import _values
from ._errors import Error
from ._tensors import Piece, Stored, Tensors, piece_of


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...  # noqa: ANN401

    def load_state_dict(self, state: Any, /) -> object: ...  # noqa: ANN401


class Tracked:
    """An object whose state is any tree of tensors and values. A load gives it new tensors."""

    def __init__(self, get: Callable[[], object], put: Callable[[Any], object]) -> None:
        self._get, self._put = get, put

    def start(self) -> None:
        """Is called once, before the object is restored."""

    def flatten(self) -> tuple[str, Tensors]:
        """Returns the state as JSON, and the tensors that the JSON names."""
        return flatten(self._get())

    def pieces(self) -> tuple[str, dict[str, Piece]]:
        values, tensors = self.flatten()
        return values, {name: piece_of(tensor, name) for name, tensor in tensors.items()}

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        """Returns the tensors to load into. They do not change until the whole checkpoint has been verified."""
        _, current = self.flatten()
        return {name: s.empty(current.get(name)) for name, s in stored.items()}

    def reconsider(self, values: str, destinations: Tensors) -> Tensors:
        """Returns the tensors to fill, now that the stored values are known."""
        return destinations

    def restore(self, values: str, loaded: Tensors) -> None:
        self._put(unflatten(values, loaded))


def flatten(state: object) -> tuple[str, Tensors]:
    tensors: Tensors = {}
    names: dict[int, str] = {}

    def put(tensor: torch.Tensor, path: str) -> str | list[str]:
        if id(tensor) not in names:
            while path in tensors:
                path += "'"
            names[id(tensor)], tensors[path] = path, tensor
        return names[id(tensor)] if tensor.is_cpu else [names[id(tensor)], tensor.device.type]

    return _values.dumps(state, put), tensors


def unflatten(values: str, loaded: Tensors) -> Any:  # noqa: ANN401
    def get(reference: str | list[str]) -> torch.Tensor:
        if isinstance(reference, str):
            return loaded[reference]
        name, device = reference
        if loaded[name].is_cpu and torch.get_device_module(device).is_available():
            loaded[name] = loaded[name].to(device)
        return loaded[name]

    return _values.loads(values, get)


def in_place(stored: Mapping[str, Stored], current: Tensors, fixed: Callable[[str, torch.Tensor], bool]) -> Tensors:
    """Returns the current tensors where they fit, and new ones elsewhere. Those that are fixed have to fit."""
    into = {}
    for name, s in stored.items():
        tensor = current.get(name)
        if tensor is not None and s.fits(tensor):
            into[name] = tensor
        elif tensor is not None and not nn.parameter.is_lazy(tensor) and fixed(name, tensor):
            raise Error(f"{name} is {s.dtype} {list(s.shape)} in the checkpoint, but {tensor.dtype} {list(tensor.shape)} in the program")
        else:
            into[name] = s.empty(tensor)
    return into
