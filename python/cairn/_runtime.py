"""The state that nobody thinks of tracking: the global generators, and gradients that are half accumulated.

Each rank has its own, so each is stored as a row of one tensor with a row for every rank. That lets the
world size change.
"""

import hashlib
import random
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from . import _values
from ._errors import Error
from ._objects import Tensors
from ._tensors import Piece, Stored, is_dtensor, piece_of

_ORIGIN_BYTES = 8
_TEXT_BYTES = 7168  # A Mersenne Twister's 624 words, as JSON.


class Generator(NamedTuple):
    """A global generator. Its states all have the same length."""

    get: Callable[[], bytes]
    set: Callable[[bytes], object]
    seed: Callable[[int], object]


def _torch_generator(get: Callable[[], torch.Tensor], put: Callable[[torch.Tensor], object], seed: Callable[[int], object]) -> Generator:
    return Generator(lambda: _bytes(get()), lambda state: put(_tensor(state)), seed)


def _bytes(tensor: torch.Tensor) -> bytes:
    return tensor.numpy().tobytes()


def _tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _as_text(state: object) -> bytes:
    return _values.dumps(state).encode().ljust(_TEXT_BYTES)


def generators(devices: Iterable[torch.device]) -> dict[str, Generator]:
    """Returns the processor's, and those of the devices. The latter go by their order, since a rank may move."""
    cpu = torch.default_generator
    found = {
        "python": Generator(lambda: _as_text(random.getstate()), lambda s: random.setstate(_values.loads(s.decode())), random.seed),
        "numpy": Generator(
            lambda: _as_text(np.random.get_state(legacy=False)),
            lambda s: np.random.set_state(_values.loads(s.decode())),
            lambda seed: np.random.seed(seed % 2**32),
        ),
        "torch": _torch_generator(cpu.get_state, cpu.set_state, cpu.manual_seed),
    }
    for number, device in enumerate(sorted(devices, key=str)):
        found[f"{device.type}.{number}"] = _device_generator(device)
    return found


def _device_generator(device: torch.device) -> Generator:
    module = torch.get_device_module(device)
    return _torch_generator(
        lambda: module.get_rng_state(device),
        lambda state: module.set_rng_state(state, device),
        lambda seed: module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device),
    )


def _hash(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=_ORIGIN_BYTES).digest()


class Runtime:
    """A generator's row begins with its origin: a hash of its state before the run started."""

    def __init__(self, rank: int, world: int, found: Mapping[str, Generator]) -> None:
        self._rank, self._world = rank, world
        self._generators = {f"random.{name}": g for name, g in found.items()}
        self._origins = {name: _hash(g.get()) for name, g in self._generators.items()}
        self._restored: dict[str, bytes] = {}

    def _row(self, tensor: torch.Tensor) -> Piece:
        return Piece(tensor.unsqueeze(0), (self._world, *tensor.shape), (self._rank,) + (0,) * tensor.ndim)

    def pieces(self, accumulating: Tensors) -> dict[str, Piece]:
        pieces = {name: self._row(_tensor(self._origins[name] + g.get())) for name, g in self._generators.items()}
        for name, parameter in accumulating.items():
            # A sparse gradient is the dense one with its zeros left out.
            if parameter.grad is not None and not parameter.grad.is_sparse:
                piece = piece_of(parameter.grad, f"the gradient of {name}")
                if piece.whole is None:
                    pieces[f"own_gradient.{name}"] = self._row(piece.local)
                else:
                    pieces[f"gradient.{name}"] = piece
        return pieces

    def destinations(self, stored: Mapping[str, Stored], parameters: Tensors) -> dict[str, Piece]:
        """Also sets aside, for restore, what the pieces are parts of."""
        pieces = {}
        self._gradients: Tensors = {}
        for name, s in stored.items():
            kind, _, rest = name.partition(".")
            if kind == "gradient" and rest in parameters:
                self._gradients[rest] = s.empty(parameters[rest])
                pieces[name] = piece_of(self._gradients[rest], name)
            elif kind == "own_gradient" and rest in parameters and s.shape[0] != self._world:
                pieces[name] = Piece(s.empty())
            elif (kind == "own_gradient" and rest in parameters) or name in self._generators:
                row = self._rank if self._rank < s.shape[0] else 0
                local = Stored(s.dtype, torch.Size((1, *s.shape[1:]))).empty()
                pieces[name] = Piece(local, tuple(s.shape), (row,) + (0,) * (len(s.shape) - 1))
        return pieces

    def restore(self, loaded: Mapping[str, Piece], parameters: Tensors) -> None:
        for name, piece in loaded.items():
            kind, _, rest = name.partition(".")
            if kind == "random":
                self._restore_generator(name, _bytes(piece.local), own=piece.start is not None and piece.start[0] == self._rank)
            elif kind == "gradient":
                parameters[rest].grad = self._gradients.pop(rest)
            elif is_dtensor(parameters[rest]):
                raise Error(f"the gradient of {rest} was half accumulated, so the parameter cannot be sharded before the next checkpoint")
            else:
                # DDP is going to take the mean over the ranks, so on another world size each can start from that.
                parameters[rest].grad = torch.empty_like(parameters[rest]).copy_(
                    piece.local.mean(0) if len(piece.local) > 1 else piece.local[0]
                )

    def _restore_generator(self, name: str, row: bytes, *, own: bool) -> None:
        """A rank that is new has been given rank 0's row. It shares that only if the program seeds both alike."""
        generator = self._generators[name]
        if own or row[:_ORIGIN_BYTES] == self._origins[name]:
            generator.set(row[_ORIGIN_BYTES:])
        else:
            generator.seed(int.from_bytes(_hash(row, str(self._rank).encode())))
        self._restored[name] = generator.get()

    def undo_draws(self) -> None:
        """Takes back what the program has drawn since the restore, which an unbroken run would not have."""
        for name, state in self._restored.items():
            self._generators[name].set(state)
