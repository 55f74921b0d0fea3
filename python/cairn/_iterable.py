"""Reads the program's iterable for the sidecar, in chunks that can each be found again."""

import hashlib
import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.utils.data import DataLoader

from . import _seeding, _values, _workers
from ._digest import digest
from ._errors import Error
from ._objects import Stateful
from ._samples import Sample
from ._signals import Signals

# A chunk's epoch, and the number of its first sample within that.
Key: TypeAlias = tuple[int, int]


@dataclass
class Chunk:
    first: int
    samples: list[Sample]
    digests: list[int]
    last: bool
    after: str


class Chunks:
    """One iterator serves all reads. A resume reads its last batch twice, so the latest chunks are kept."""

    def __init__(self, iterable: Any, *, replay: bool, size: int, keep: int, seed: object, signals: Signals) -> None:  # noqa: ANN401
        self._iterable, self._size, self._keep, self._seed, self._signals = iterable, size, keep, seed, signals
        self.stateful = isinstance(iterable, Stateful) and not replay and not any(map(_has_shuffle_buffer, _parts(iterable)))
        self._iterator: Iterator[Sample] | None = None
        self._next: Key | None = None  # where the iterator stands
        self._kept: OrderedDict[Key, Chunk] = OrderedDict()
        # The states before the chunks that have not been handed out, in case a long skip pushes one out.
        self._before: dict[Key, str] = {}
        self._started = False
        # These would go on from epoch to epoch, and not even StatefulDataLoader restores them for the next.
        generators = (getattr(part, "generator", None) for part in _parts(iterable) if isinstance(iterable, DataLoader))
        self._generators = [(g, g.initial_seed()) for g in generators if isinstance(g, torch.Generator)]

    def _key(self, epoch: int, number: int) -> Key:
        """An epoch's first sample is a chunk of its own, so that every place after it has a state to go on from."""
        return epoch, number and number - (number - 1) % self._size

    def chunk(self, epoch: int, number: int, before: str) -> Chunk:
        """Returns the chunk that has a sample, given the iterable's state before that chunk."""
        key = self._key(epoch, number)
        self._before[key] = before
        if key not in self._kept:
            self._seek(key, before if self.stateful else "")
            self._kept[key] = self._read()
            if len(self._kept) > self._keep:
                self._kept.popitem(last=False)
        return self._kept[key]

    def take(self, keys: Sequence[Sequence[int]]) -> list[Sample]:
        """Returns samples by their epochs and numbers. Those before the last will not be asked for again."""
        samples = []
        for epoch, number in keys:
            key = self._key(epoch, number)
            chunk, within = self.chunk(*key, self._before[key]), number - key[1]
            if digest(chunk.samples[within]) != chunk.digests[within]:
                raise Error("cairn: the iterable overwrites what it has yielded, and cairn reads ahead: have it yield a copy")
            samples.append(chunk.samples[within])
        self._before = {later: state for later, state in self._before.items() if later >= key}
        self._kept = OrderedDict((later, chunk) for later, chunk in self._kept.items() if later >= key)
        return samples

    def rewind(self) -> None:
        """Makes the next pass a new one."""
        self.close()
        self._kept.clear()

    def _seek(self, key: Key, before: str) -> None:
        epoch, number = key
        if self._next is None or self._next[0] != epoch or self._next[1] > number or (before and self._next != key):
            self._open(key if before else (epoch, 0), before)
        while self._next != key:
            if self._read().last:
                raise Error("the iterable ends before the place that the run had come to: the data has changed")

    def _open(self, key: Key, before: str) -> None:
        if self._started and isinstance(self._iterable, Iterator):
            raise Error("an iterator can be read only once: pass the function that makes it, or an object with __iter__")
        self.close()
        self._seed_for("open", key[0])
        for part in _parts(self._iterable):
            if hasattr(part, "set_epoch"):
                part.set_epoch(key[0])
        for generator, seed in self._generators:
            generator.manual_seed(seed ^ key[0])
        if before:
            self._iterable.load_state_dict(_values.loads(before))
        fresh = self._iterable if hasattr(self._iterable, "__iter__") else self._iterable()
        self._iterator, self._next, self._started = _workers.start(fresh, self._signals), key, True

    def _read(self) -> Chunk:
        assert self._iterator is not None
        assert self._next is not None
        (epoch, number), self._next = self._next, None  # After a failure, it could stand anywhere.
        self._seed_for(epoch, number)
        samples, digests, size = [], [], self._size if number else 1
        for sample in itertools.islice(self._iterator, size):
            samples.append(sample)
            digests.append(digest(sample))
        last = len(samples) < size
        chunk = Chunk(number, samples, digests, last, _values.dumps(self._iterable.state_dict()) if self.stateful and not last else "")
        self._next = (epoch, number + size)
        return chunk

    def _seed_for(self, *place: object) -> None:
        _seeding.seed_all(int.from_bytes(hashlib.blake2b(repr((self._seed, place)).encode(), digest_size=8).digest()))

    def close(self) -> None:
        _workers.stop(self._iterable, self._iterator)
        self._iterator = self._next = None
        for generator, seed in self._generators:
            generator.manual_seed(seed)


def _parts(iterable: object) -> list[Any]:
    """Returns a loader, and what within it may have a say in its order."""
    inner = [getattr(iterable, name, None) for name in ("dataset", "sampler", "batch_sampler")]
    return [iterable, *inner, getattr(inner[-1], "sampler", None)]


def _has_shuffle_buffer(part: object) -> bool:
    """Reports whether a stream of Hugging Face's datasets is shuffled. Its state then lacks the buffer's samples."""
    if not type(part).__module__.startswith("datasets."):
        return False
    inner = [getattr(part, "_ex_iterable", None), getattr(part, "ex_iterable", None), *getattr(part, "ex_iterables", ())]
    return type(part).__name__ == "BufferShuffledExamplesIterable" or any(map(_has_shuffle_buffer, inner))
