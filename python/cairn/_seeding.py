"""Gives the code that loads data random numbers of its own, apart from the trainer's."""

import random
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import NamedTuple, TypeVar

import numpy as np
import torch

T = TypeVar("T")
U = TypeVar("U")

_spare: list[np.random.MT19937] = []


class OwnGenerators:
    """Within this, the global generators can be seeded and used. Afterwards they go on where they were."""

    def __enter__(self) -> None:
        self._python, self._torch = random.getstate(), torch.default_generator.get_state()
        # To copy NumPy's state would take four times as long as all the rest. This only drops a cached Gaussian.
        self._numpy = np.random.get_bit_generator()
        self._own = _spare.pop() if _spare else np.random.MT19937(0)
        np.random.set_bit_generator(self._own)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        np.random.set_bit_generator(self._numpy)
        _spare.append(self._own)
        torch.default_generator.set_state(self._torch)
        random.setstate(self._python)


class _Seedable(NamedTuple):
    seed: Callable[[int], object]
    # Returns something that tells the generator's state from a later one.
    probe: Callable[[], object]

    def drawn_since(self, seed: int) -> bool:
        """Reports whether the generator has been used since it was given that seed."""
        now = self.probe()
        self.seed(seed)
        return now != self.probe()


# NumPy and PyTorch would give the same bits for the same seed, and PyTorch uses only its lower half.
_GENERATORS = (
    _Seedable(random.seed, random.random),
    _Seedable(lambda seed: np.random.seed(seed >> 32), np.random.random),
    # This one always counts as used. It is quick to seed, and initial_seed and fork_rng would use it unseen.
    _Seedable(torch.default_generator.manual_seed, object),
)


def seed_all(seed: int) -> None:
    for generator in _GENERATORS:
        generator.seed(seed)


class PerSample:
    """Seeds the generators anew for each sample.

    That takes longer than to read a small sample. So after the first batch, a generator is left
    out for as long as nothing draws from it. The batch that first does is made again.
    """

    def __init__(self) -> None:
        self._drawn: set[int] | None = None

    def map(self, f: Callable[[T], U], inputs: Callable[[], Sequence[T]], seeds: Sequence[int]) -> list[U]:
        """Calls inputs again if it has to start over, since f may have changed them."""
        if self._drawn is None:
            return self._map_first(f, inputs(), seeds)
        quiet = {i: g for i, g in enumerate(_GENERATORS) if i not in self._drawn}
        seeders = [_GENERATORS[i].seed for i in self._drawn]
        for generator in quiet.values():
            generator.seed(seeds[0])
        results = []
        for one, seed in zip(inputs(), seeds, strict=True):
            for seeder in seeders:
                seeder(seed)
            results.append(f(one))
        if drawn := {i for i, generator in quiet.items() if generator.drawn_since(seeds[0])}:
            self._drawn |= drawn
            return self.map(f, inputs, seeds)
        return results

    def _map_first(self, f: Callable[[T], U], inputs: Sequence[T], seeds: Sequence[int]) -> list[U]:
        results, drawn = [], set()
        for one, seed in zip(inputs, seeds, strict=True):
            seed_all(seed)
            results.append(f(one))
            drawn |= {i for i, generator in enumerate(_GENERATORS) if generator.drawn_since(seed)}
        self._drawn = drawn
        return results

    def seed_always(self) -> None:
        """Is for inputs that cannot be had a second time."""
        self._drawn = set(range(len(_GENERATORS)))
