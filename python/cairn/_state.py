"""A run's tracked objects, and the callbacks by which the sidecar saves and restores them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from . import _objects, _runtime
from ._errors import Error
from ._memory import SharedMemory
from ._objects import Tensors, TrackedModule, TrackedOptimizer
from ._sidecar import Json
from ._tensors import DTYPES, STORED_NAMES, Piece, Stored, piece_of

_RUNTIME = "cairn.runtime"
_ALIGNMENT = 64


@dataclass
class _Item:
    tracked: _objects.Tracked
    marks: Mapping[str, bool]


@dataclass
class _Load:
    """What is being read for one item, between the callbacks place and restore."""

    tensors: Tensors
    pieces: dict[str, Piece]
    offsets: dict[str, int]
    start: int
    end: int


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
        self._items: dict[str, _Item] = {}
        self._optimizers: dict[str, TrackedOptimizer] = {}
        self._runtime: _runtime.Runtime | None = None
        self._described: dict[int, torch.Tensor] = {}  # by offset
        self._loads: dict[str, _Load] = {}

    def add(self, name: str, thing: _objects.Trackable, *, strict: bool, **marks: bool) -> None:
        if name in self._items:
            raise Error(f'cairn: "{name}" is tracked twice')
        tracked = _objects.tracked(thing, self._parameter_names, strict=strict)
        self._items[name] = _Item(tracked, marks)
        if isinstance(tracked, TrackedOptimizer):
            self._optimizers[name] = tracked

    def _parameter_names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        for item_name, item in sorted(self._items.items()):
            if isinstance(item.tracked, TrackedModule):
                for name, parameter in item.tracked.module.named_parameters():
                    names.setdefault(id(parameter), f"{item_name}.{_objects.plain_name(name)}")
        return names

    def _parameters(self, *, accumulating: bool = False) -> Tensors:
        optimizers = {name: o for name, o in self._optimizers.items() if not (accumulating and o.stepped)}
        return {f"{name}.{own}": p for name, o in optimizers.items() for own, p in o.parameters().items()}

    def start(self, rank: int, world: int) -> None:
        """Fails now for what could not be saved later."""
        devices = {piece.local.device for _, pieces in self._pieces().values() for piece in pieces.values()}
        self._runtime = _runtime.Runtime(rank, world, _runtime.generators(d for d in devices if d.type != "cpu"))

    def begin_loop(self) -> None:
        self._loads.clear()
        if self._runtime:
            self._runtime.undo_draws()

    def begin_step(self) -> None:
        self._described.clear()  # They would keep tensors alive that the step replaces.
        for optimizer in self._optimizers.values():
            optimizer.stepped = False

    def close(self) -> None:
        self.begin_step()
        for optimizer in self._optimizers.values():
            optimizer.hook.remove()

    def _pieces(self) -> dict[str, tuple[str, dict[str, Piece]]]:
        found = {}
        for name, item in self._items.items():
            try:
                found[name] = item.tracked.pieces()
            except Error as error:
                raise Error(f'cairn: in "{name}", {error}') from None
        return found

    def describe(self, _: None) -> Json:
        found, marks = self._pieces(), {name: item.marks for name, item in self._items.items()}
        if self._runtime:
            found[_RUNTIME], marks[_RUNTIME] = ("", self._runtime.pieces(self._parameters(accumulating=True))), {"allow_nan": True}
        self._described.clear()
        described, end = {}, 0
        for name, (values, pieces) in found.items():
            entries = []
            offsets: dict[object, int] = {}  # Tied weights are copied once.
            for own, piece in pieces.items():
                offset = offsets.setdefault(piece.memory(), end)
                if offset == end and piece.local.numel():
                    self._described[offset], end = piece.local, end + _aligned(piece.local.nbytes)
                entries.append(_entry(own, piece, offset) | dict(marks[name]))
            described[name] = {"values": values, "tensors": entries}
        self._memory.reserve(end)
        return described

    def copy(self, offsets: list[int]) -> None:
        self._memory.write((offset, self._described[offset]) for offset in offsets)

    def place(self, args: Json) -> Json:
        name = args["name"]
        stored = {
            t["name"]: Stored(DTYPES[t["dtype"]], torch.Size(t["shape"] or ())) for t in sorted(args["stored"], key=lambda t: t["name"])
        }
        # After damage, the same objects are placed again for an earlier checkpoint.
        earlier = self._loads.pop(name, None)
        room, earlier = earlier and (earlier.start, earlier.end), None
        if self._runtime and name == _RUNTIME:
            tensors, pieces = {}, self._runtime.destinations(stored, self._parameters())
        else:
            tensors = self._items[name].tracked.destinations(stored)
            pieces = {own: piece_of(tensor, own) for own, tensor in tensors.items()}
        size = sum(_aligned(piece.local.nbytes) for piece in pieces.values())
        start = room[0] if room and size <= room[1] - room[0] else max((load.end for load in self._loads.values()), default=0)
        offsets, end = {}, start
        for own, piece in pieces.items():
            offsets[own], end = end, end + _aligned(piece.local.nbytes)
        self._memory.reserve(end)
        self._loads[name] = _Load(tensors, pieces, offsets, start, end)
        return [_entry(own, piece, offsets[own]) for own, piece in pieces.items()]

    def restore(self, args: Json) -> None:
        load = self._loads.pop(args["name"])
        filled: dict[object, str] = {}
        for name, piece in load.pieces.items():
            first = filled.setdefault(piece.memory(), name)
            if first == name:
                piece.local.copy_(self._memory.tensor(load.offsets[name], piece.local))
            elif not self._same_bytes(load.offsets[name], load.offsets[first], piece.local.nbytes):
                raise Error(f"the program ties {name} to {first}, but their stored values differ")
        if self._runtime and args["name"] == _RUNTIME:
            self._runtime.restore(load.pieces, self._parameters())
        else:
            self._items[args["name"]].tracked.restore(args["values"], load.tensors)

    def _same_bytes(self, a: int, b: int, size: int) -> bool:
        like = torch.empty(size, dtype=torch.uint8, device="meta")
        return torch.equal(self._memory.tensor(a, like), self._memory.tensor(b, like))
