"""A dict of the program's own."""

import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from ._objects import Tracked, flatten, in_place, unflatten
from ._tensors import Stored, Tensors

Path: TypeAlias = tuple[object, ...]

# The key under which a stored dict lists what the program has replaced.
_REPLACED = "$replaced"


class TrackedDict(Tracked):
    """The program may hold the dict's tensors and containers under other names too, as an optimizer does.

    So what the program has only changed is restored in place. What it has replaced is replaced, since the
    original may still serve it otherwise: state["best"] may begin as a view of the model's weights.
    """

    def __init__(self, state: dict[Any, Any]) -> None:
        self._state = state
        self._first_tensors: dict[str, weakref.ref[torch.Tensor]] = {}
        self._first_containers: dict[Path, Any] = {}

    def start(self) -> None:
        self._first_tensors = {name: weakref.ref(t) for name, t in flatten(dict(self._state))[1].items()}
        self._first_containers = dict(_containers(self._state, ()))

    def flatten(self) -> tuple[str, Tensors]:
        tensors = flatten(dict(self._state))[1]
        replaced: list[object] = [
            name for name, t in tensors.items() if name in self._first_tensors and self._first_tensors[name]() is not t
        ]
        replaced += [path for path, now in _containers(self._state, ()) if self._first_containers.get(path, now) is not now]
        return flatten({**self._state, _REPLACED: replaced} if replaced else dict(self._state))

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        return in_place(stored, self.flatten()[1], fixed=lambda name, t: t.requires_grad)

    def reconsider(self, values: str, destinations: Tensors) -> Tensors:
        replaced = unflatten(values, dict(destinations)).get(_REPLACED, ())
        return {name: torch.empty_like(t, requires_grad=t.requires_grad) if name in replaced else t for name, t in destinations.items()}

    def restore(self, values: str, loaded: Tensors) -> None:
        saved = unflatten(values, loaded)
        self._merge(saved, (), saved.pop(_REPLACED, ()))

    def _merge(self, saved: Any, path: Path, replaced: list[object]) -> object:  # noqa: ANN401
        """Returns the program's own container with the saved content, or else the saved one."""
        for key, inner in _entries(saved):
            saved[key] = self._merge(inner, (*path, key), replaced)
        own = self._first_containers.get(path)
        if path in replaced or (path and type(own) is not type(saved)):
            return saved
        match own:
            case dict() | set():
                own.clear()
                own.update(saved)
            case list() | deque():
                own.clear()
                own.extend(saved)
            case np.ndarray() if (own.dtype, own.shape) == (saved.dtype, saved.shape):
                own[...] = saved
            case _:
                return saved
        return own


_CONTAINERS = (dict, list, deque, set, np.ndarray)


def _entries(value: object) -> list[tuple[Any, object]]:
    """Returns the containers directly within a value, with their keys."""
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | deque) else ()
    return [(key, inner) for key, inner in pairs if isinstance(inner, _CONTAINERS)]


def _containers(value: object, path: Path) -> Iterator[tuple[Path, object]]:
    yield path, value
    for key, inner in _entries(value):
        yield from _containers(inner, (*path, key))


class TrackedTensor(Tracked):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(lambda: {"value": tensor}, lambda _: None)

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        return in_place(stored, self.flatten()[1], fixed=lambda name, t: True)
