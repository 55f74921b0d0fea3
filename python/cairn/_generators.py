"""The global random generators, as a checkpoint holds them."""

import hashlib
import random
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch

from . import _values
from ._tensors import bytes_of, tensor_of

_ORIGIN_BYTES = 8
_TEXT_BYTES = 7168  # A Mersenne Twister's 624 words, as JSON.


class _Access(NamedTuple):
    """The states of one generator all have the same length."""

    get: Callable[[], bytes]
    set: Callable[[bytes], object]
    seed: Callable[[int], object]


def _as_text(state: object) -> bytes:
    return _values.dumps(state).encode().ljust(_TEXT_BYTES)


_ON_THE_HOST = {
    "python": _Access(lambda: _as_text(random.getstate()), lambda s: random.setstate(_values.loads(s.decode())), random.seed),
    "numpy": _Access(
        lambda: _as_text(np.random.get_state(legacy=False)),
        lambda s: np.random.set_state(_values.loads(s.decode())),
        lambda seed: np.random.seed(seed % 2**32),
    ),
    "torch": _Access(
        lambda: bytes_of(torch.get_rng_state()), lambda s: torch.set_rng_state(tensor_of(s)), torch.default_generator.manual_seed
    ),
}


def _on(device: torch.device) -> _Access:
    module = torch.get_device_module(device)
    return _Access(
        lambda: bytes_of(module.get_rng_state(device)),
        lambda state: module.set_rng_state(tensor_of(state), device),
        lambda seed: module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device),
    )


def _hash(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=_ORIGIN_BYTES).digest()


class Generators:
    """A stored state begins with its origin: a hash of the generator's state before the run started."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        """Takes the devices of the tracked tensors. Their generators go by their order, since a rank may move."""
        used = sorted((device for device in devices if device.type != "cpu"), key=str)
        if not used and torch.cuda.is_initialized():  # The weights may be offloaded.
            used = [torch.device("cuda", torch.cuda.current_device())]
        self._all = _ON_THE_HOST | {f"{device.type}.{number}": _on(device) for number, device in enumerate(used)}
        self._origins = {name: _hash(g.get()) for name, g in self._all.items()}
        self._restored: dict[str, bytes] = {}

    def states(self) -> dict[str, torch.Tensor]:
        return {name: tensor_of(self._origins[name] + g.get()) for name, g in self._all.items()}

    def restore(self, name: str, state: torch.Tensor, new_rank: int | None) -> None:
        """A rank that is new is given rank 0's state. It shares that only if the program seeds both alike."""
        if name not in self._all:
            return
        generator, stored = self._all[name], bytes_of(state)
        if new_rank is None or stored[:_ORIGIN_BYTES] == self._origins[name]:
            generator.set(stored[_ORIGIN_BYTES:])
        else:
            generator.seed(int.from_bytes(_hash(stored, str(new_rank).encode())))
        self._restored[name] = generator.get()

    def undo_draws(self) -> None:
        """Takes back what the program has drawn since the restore, which an unbroken run would not have."""
        for name, state in self._restored.items():
            self._all[name].set(state)
