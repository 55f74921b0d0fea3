"""Turns what the sidecar sends into samples and batches. All of it can run in a worker."""

import base64
import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils.data import Subset

from ._digest import digest
from ._seeding import OwnGenerators, PerSample, seed_all
from ._workers import collate

# The program's own types.
Sample: TypeAlias = Any
Batch: TypeAlias = Any
Dataset: TypeAlias = Any

_IGNORED = -100  # The label that cross_entropy leaves out.
# Code that runs on a whole batch gets the seed of its first sample, changed by one of these.
_FOR_READING, _FOR_COLLATING = 0x5555555555555555, 0xAAAAAAAAAAAAAAAA


@dataclass
class Parcel:
    """The samples of a batch: either their keys, or their bytes."""

    serial: int
    seeds: Sequence[int]
    epochs: Sequence[int]
    keys: Sequence[Sequence[int]]
    data: bytes | memoryview
    sizes: Sequence[int]
    bounds: Sequence[Sequence[int]]


def tokens_of(parcel: Parcel) -> torch.Tensor:
    """Returns all tokens end to end, in new memory."""
    return torch.from_numpy(np.frombuffer(parcel.data, np.int32).astype(np.int64))


def documents_of(parcel: Parcel) -> list[torch.Tensor]:
    return list(tokens_of(parcel).split([size // 4 for size in parcel.sizes]))


def matrix_of(parcel: Parcel) -> torch.Tensor:
    return tokens_of(parcel).view(len(parcel.sizes), -1)


def rows_of(parcel: Parcel) -> dict[str, torch.Tensor]:
    """Positions start again with each document, and with the padding. No document is to predict the next."""
    tokens = matrix_of(parcel)
    length = tokens.shape[1]
    columns = np.arange(length)
    starts = np.zeros(tokens.shape, np.int64)
    for row, bounds in enumerate(parcel.bounds):
        within = [bound for bound in bounds if bound < length]
        starts[row, within] = within
    positions = columns - np.maximum.accumulate(starts, axis=1)
    ignored = (positions == 0) | (columns >= np.array([[bounds[-1]] for bounds in parcel.bounds]))
    return {
        "input_ids": tokens,
        "position_ids": torch.from_numpy(positions),
        "labels": tokens.masked_fill(torch.from_numpy(ignored), _IGNORED),
    }


def records_of(parcel: Parcel) -> list[Sample]:
    ends = itertools.accumulate(parcel.sizes)
    return [_decode(str(parcel.data[end - size : end], "utf-8", "replace")) for size, end in zip(parcel.sizes, ends, strict=True)]


def _untag(fields: dict[str, Any]) -> object:
    match fields:
        case {"$bytes": str(data)} if len(fields) == 1:
            return base64.b64decode(data)
        case {"$array": [str(dtype), list(shape), data]} if len(fields) == 1:
            return torch.from_numpy(np.frombuffer(bytearray(base64.b64decode(data or "")), dtype).reshape(shape))
    return fields


_decode = json.JSONDecoder(object_hook=_untag, strict=False).decode


def collate_records(samples: Sequence[Sample]) -> Batch:
    """Is default_collate, but numbers and lists of them become a tensor with a row for each sample."""
    first = samples[0]
    if isinstance(first, dict) and all(isinstance(sample, dict) for sample in samples):
        keys = dict.fromkeys(key for sample in samples for key in sample)
        return {key: collate_records([sample.get(key) for sample in samples]) for key in keys}
    if all(isinstance(sample, torch.Tensor) and sample.shape == first.shape for sample in samples):
        return collate(samples)
    if not isinstance(first, str | bytes | torch.Tensor):
        with contextlib.suppress(ValueError):
            if (array := np.array(samples)).dtype.kind in "biuf":
                return torch.from_numpy(array)
    return list(samples)  # It is text, uneven, or missing in some.


WHOLE_BATCH: dict[str, Callable[[Parcel], Batch]] = {"tokens": matrix_of, "documents": documents_of, "rows": rows_of}

_SAMPLES: dict[str, Callable[[Parcel], Sequence[Sample]]] = {
    "tokens": documents_of,
    "documents": documents_of,
    "rows": lambda parcel: [dict(zip(rows, row, strict=True)) for rows in [rows_of(parcel)] for row in zip(*rows.values(), strict=True)],
    "records": records_of,
}


def _reads_batches(dataset: Dataset) -> bool:
    if type(dataset) is Subset:
        return _reads_batches(dataset.dataset)
    return getattr(dataset, "__getitems__", None) is not None


@dataclass
class Maker:
    """Runs the program's code on a batch, with the global generators seeded for each sample."""

    kind: str
    datasets: Sequence[Dataset]
    transform: Callable[[Sample], Sample] | None
    collate_fn: Callable[[Any], Batch] | None
    _per_sample: PerSample = field(default_factory=PerSample, init=False)
    _epochs: dict[int, int] = field(default_factory=dict, init=False)  # that each data set was last told

    def __getitem__(self, parcel: Parcel | None) -> tuple[int, int, Batch]:
        """Returns the parcel's serial, a digest of its batch, and the batch."""
        if parcel is None or not parcel.seeds:
            return parcel.serial if parcel else 0, 0, None
        batch = self._batch(parcel)
        return parcel.serial, digest(batch), batch

    def _batch(self, parcel: Parcel) -> Batch:
        seeds = parcel.seeds
        if self.kind != "dataset":
            read = functools.partial(_SAMPLES[self.kind], parcel)
            return self._collated(self._per_sample.map(self.transform, read, seeds) if self.transform else read(), seeds)
        if len(self.datasets) > 1 or not _reads_batches(self.datasets[0]):
            return self._collated(
                self._per_sample.map(self._read, lambda: list(zip(parcel.keys, parcel.epochs, strict=True)), seeds), seeds
            )
        dataset = self._in_epoch(0, parcel.epochs[0])
        seed_all(seeds[0] ^ _FOR_READING)
        return self.batch_of(dataset.__getitems__([index for _, index in parcel.keys]), seeds)

    def _in_epoch(self, number: int, epoch: int) -> Dataset:
        dataset = self.datasets[number]
        if self._epochs.get(number) != epoch:
            self._epochs[number] = epoch
            if hasattr(dataset, "set_epoch"):
                with OwnGenerators():  # Which sample comes first in a process depends on the workers.
                    seed_all(epoch)
                    dataset.set_epoch(epoch)
        return dataset

    def _read(self, wanted: tuple[Sequence[int], int]) -> Sample:
        (number, index), epoch = wanted
        try:
            sample = self._in_epoch(number, epoch)[index]
        except Exception as error:
            error.add_note(f"in sample {index}, which `cairn skip RUN --sample` can leave out")
            raise
        return self.transform(sample) if self.transform else sample

    def batch_of(self, samples: Sequence[Sample], seeds: Sequence[int]) -> Batch:
        if self.transform:
            self._per_sample.seed_always()
            return self._collated(self._per_sample.map(self.transform, lambda: samples, seeds), seeds)
        return self._collated(samples, seeds)

    def _collated(self, samples: Sequence[Sample], seeds: Sequence[int]) -> Batch:
        if self.collate_fn:
            seed_all(seeds[0] ^ _FOR_COLLATING)
            return self.collate_fn(samples)
        if self.kind in ("dataset", "iterable"):
            return collate(samples)
        return list(samples) if self.kind == "documents" and not self.transform else collate_records(samples)
