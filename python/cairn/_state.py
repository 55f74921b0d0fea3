"""A run's tracked objects, and the callbacks by which the sidecar saves and restores them."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from ._dicts import TrackedDict, TrackedTensor
from ._errors import Error
from ._memory import SharedMemory
from ._modules import TrackedModule, TrackedOptimizer, plain_name
from ._objects import Stateful, Tracked
from ._runtime import Runtime
from ._tensors import DTYPES, STORED_NAMES, Piece, Stored, Tensors, bytes_of, piece_of, tensor_of
from ._values import Json

Trackable: TypeAlias = Stateful | torch.Tensor | dict[Any, Any] | torch.Generator | np.random.Generator | random.Random

_RUNTIME = "cairn.runtime"
_ALIGNMENT = 64


@dataclass
class _Load:
    """What is being read for one item, between the callbacks place and restore."""

    tensors: Tensors
    pieces: dict[str, Piece]
    offsets: dict[str, int]


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _entry(name: str, piece: Piece, offset: int) -> dict[str, Json]:
    t = piece.local
    return {
        "name": name,
        "dtype": STORED_NAMES[t.dtype],
        "shape": t.shape,
        "offset": offset,
        "size": t.nbytes,
        "whole": piece.whole,
        "start": piece.start,
        "from_rank_zero": piece.from_rank_zero,
    }


class State:
    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self._tracked: dict[str, Tracked] = {}
        self._marks: dict[str, Mapping[str, bool]] = {_RUNTIME: {"allow_nan": True}}
        self._runtime: Runtime | None = None
        self._described: dict[int, torch.Tensor] = {}  # by offset
        self._loads: dict[str, _Load] = {}
        self._rooms: dict[str, range] = {}  # in the shared memory, of each item's load

    def add(self, name: str, thing: Trackable, *, strict: bool, **marks: bool) -> None:
        if name in self._marks:
            raise Error(f'cairn: "{name}" is tracked twice')
        self._tracked[name], self._marks[name] = self._wrap(thing, strict=strict), marks

    def _wrap(self, thing: Trackable, *, strict: bool) -> Tracked:
        match thing:
            case torch.nn.Module():
                return TrackedModule(thing, strict=strict)
            case torch.optim.Optimizer() if hasattr(thing, "_optimizer_step_post_hooks"):  # A wrapper may lack them.
                return TrackedOptimizer(thing, self._named_parameters)
            case Stateful():
                return Tracked(thing.state_dict, thing.load_state_dict)
            case torch.Tensor():
                return TrackedTensor(thing)
            case dict() if thing.keys() == {"state", "param_groups"}:
                raise TypeError("that is the state_dict of an optimizer, which does not follow it: track the optimizer itself")
            case dict():
                return TrackedDict(thing)
            case torch.Generator():
                return Tracked(lambda: bytes_of(thing.get_state()), lambda state: thing.set_state(tensor_of(state)))
            case np.random.Generator():
                return Tracked(lambda: thing.bit_generator.state, lambda state: setattr(thing.bit_generator, "state", state))
            case random.Random():
                return Tracked(thing.getstate, thing.setstate)
        raise TypeError(f"cannot track a {type(thing).__name__}: it needs state_dict and load_state_dict, or put it into a dict")

    def modules(self) -> dict[str, TrackedModule]:
        return {name: t for name, t in sorted(self._tracked.items()) if isinstance(t, TrackedModule)}

    def _named_parameters(self) -> Tensors:
        """One that is in several modules has its first name."""
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for item, tracked in self.modules().items():
            for name, parameter in tracked.module.named_parameters():
                found.setdefault(id(parameter), (f"{item}.{plain_name(name)}", parameter))
        return dict(found.values())

    def start(self, rank: int, world: int) -> None:
        """Fails now for what could not be saved later."""
        devices = {piece.local.device for _, pieces in self._pieces().values() for piece in pieces.values()}
        for tracked in self._tracked.values():
            tracked.start()
        optimizers = {name: t for name, t in self._tracked.items() if isinstance(t, TrackedOptimizer)}
        self._runtime = Runtime(rank, world, devices, self.modules(), optimizers)

    def end_load(self) -> None:
        if self._runtime and _RUNTIME in self._loads:  # It is of a damaged checkpoint, and the one before has none.
            self._runtime.forget()
        self._loads.clear()
        if self._runtime:
            self._runtime.apply()

    def begin_loop(self) -> None:
        if self._runtime:
            self._runtime.generators.undo_draws()

    def begin_step(self) -> None:
        self._described.clear()  # They would keep tensors alive that the step replaces.
        if self._runtime:
            self._runtime.begin_step()

    def close(self) -> None:
        self._described.clear()
        if self._runtime:
            self._runtime.close()

    def _pieces(self) -> dict[str, tuple[str, dict[str, Piece]]]:
        found = {}
        # The modules go first. Only after its state_dict does one under FSDP2 have the parameters that its optimizer has.
        for name, tracked in (self.modules() | self._tracked).items():
            try:
                found[name] = tracked.pieces()
            except Error as error:
                raise Error(f'cairn: in "{name}", {error}') from None
        return found

    def describe(self, _: None) -> Json:
        found = self._pieces()
        if self._runtime:
            found[_RUNTIME] = "", self._runtime.pieces()
        self._described.clear()
        described, end = {}, 0
        for name, (values, pieces) in found.items():
            entries = []
            offsets: dict[object, int] = {}  # Tied weights are copied once.
            for own, piece in pieces.items():
                offset = offsets.setdefault(piece.memory(), end)
                if offset == end and piece.local.numel():
                    self._described[offset], end = piece.local, end + _aligned(piece.local.nbytes)
                entries.append(_entry(own, piece, offset) | dict(self._marks[name]))
            described[name] = {"values": values, "tensors": entries}
        self._memory.reserve(end)
        return described

    def copy(self, offsets: list[int]) -> None:
        self._memory.write((offset, self._described[offset]) for offset in offsets)

    def place(self, args: Json) -> Json:
        """After damage, it is called again for an earlier checkpoint."""
        name = args["name"]
        listed = sorted(args["stored"], key=lambda t: t["name"])
        stored = {t["name"]: Stored(DTYPES[t["dtype"]], torch.Size(t["shape"] or ())) for t in listed}
        self._loads.pop(name, None)  # Its tensors are freed before others are made.
        if self._runtime and name == _RUNTIME:
            tensors, pieces = {}, self._runtime.destinations(stored)
        else:
            tensors = self._tracked[name].destinations(stored)
            pieces = {own: piece_of(tensor, own) for own, tensor in tensors.items()}
        sizes = [_aligned(piece.local.nbytes) for piece in pieces.values()]
        if name not in self._rooms or len(self._rooms[name]) < sum(sizes):
            start = max((room.stop for room in self._rooms.values()), default=0)
            self._rooms[name] = range(start, start + sum(sizes))
        self._memory.reserve(self._rooms[name].stop)
        offsets = dict(zip(pieces, itertools.accumulate(sizes, initial=self._rooms[name].start), strict=False))
        self._loads[name] = _Load(tensors, pieces, offsets)
        return [_entry(own, piece, offsets[own]) for own, piece in pieces.items()]

    def restore(self, args: Json) -> None:
        name, values = args["name"], args["values"]
        load = self._loads.pop(name)
        if name == _RUNTIME:
            self._fill(load.pieces, load.offsets)
            return
        tensors = self._tracked[name].reconsider(values, load.tensors)
        self._fill({own: piece_of(tensor, own) for own, tensor in tensors.items()}, load.offsets)
        self._tracked[name].restore(values, tensors)

    def _fill(self, pieces: Mapping[str, Piece], offsets: Mapping[str, int]) -> None:
        filled: dict[object, str] = {}
        for name, piece in pieces.items():
            first = filled.setdefault(piece.memory(), name)
            if first == name:
                piece.local.copy_(self._memory.tensor(offsets[name], piece.local))
            elif not self._same_bytes(offsets[name], offsets[first], piece.local.nbytes):
                raise Error(f"the program ties {name} to {first}, but their stored values differ")

    def _same_bytes(self, a: int, b: int, size: int) -> bool:
        like = torch.empty(size, dtype=torch.uint8, device="meta")
        return torch.equal(self._memory.tensor(a, like), self._memory.tensor(b, like))
