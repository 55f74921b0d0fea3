"""A loader at work: it answers the sidecar's callbacks, and makes the batches."""

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from ._errors import Error
from ._samples import WHOLE_BATCH, Batch, Dataset, Maker, Parcel, Sample
from ._sidecar import Sidecar
from ._signals import Signals
from ._source import Source
from ._values import Json


class BatchInfo(NamedTuple):
    """What is known of a batch besides its data."""

    step: int
    """Counts from 1, over all attempts."""
    epoch: int
    """How many epochs were complete before the batch."""
    epoch_ends: bool
    last: bool
    """Is set if the data has no further batch."""
    ids: list[int]
    """The index of each of this rank's samples in its data set."""
    sources: list[str] | None
    """The part of a mix that each sample is from."""


@dataclass(frozen=True)
class Workers:
    count: int
    prefetch_factor: int
    timeout: float
    init: Callable[[int], None] | None
    context: BaseContext | str | None


@dataclass(frozen=True)
class Plan:
    """The arguments of a Loader."""

    samples: Source
    iterable: Dataset
    split_by_rank: bool | None
    replay: bool
    transform: Callable[[Sample], Sample] | None
    collate: Callable[[Any], Batch] | None
    pin_memory: bool
    workers: Workers
    options: Mapping[str, Json]


class Feed:
    """A feed whose batches the sidecar makes whole."""

    def __init__(self, sidecar: Sidecar, signals: Signals, plan: Plan, number: int, place: Mapping[str, int]) -> None:
        self.number, self._plan, self._kind = number, plan, plan.samples._kind
        self._sidecar, self._signals = sidecar, signals
        self._pins = plan.pin_memory and torch.cuda.is_available()
        if plan.pin_memory and not self._pins:
            warnings.warn("cairn: pin_memory is set, but there is no GPU to pin memory for", stacklevel=2)
        self._datasets: list[Dataset] = []
        request = {
            "source": plan.samples._describe(self._datasets),
            "kind": self._kind.replace("documents", "tokens"),
            **plan.options,
            **place,
        }
        self._place = sidecar.call("loader", self._adjust(request | {"number": number}))

    def _adjust(self, request: dict[str, Json]) -> Json:
        return request

    def answer(self, args: Json) -> Json:
        raise NotImplementedError

    def batch(self, message: Json) -> Batch:
        """Returns the data of a batch that has any samples."""
        parcel = self._parcel(message["parcel"])
        if self._kind == "tokens" and len(set(parcel.sizes)) > 1:
            raise Error("cairn: the samples of a batch differ in length: give all parts one seq_len, or pack them")
        return self._pinned(WHOLE_BATCH[self._kind](parcel))

    def count(self, message: Json, batch: Batch) -> int | None:
        """Returns the number of samples in a batch, if that can be told."""
        return len(message["ids"])

    def advice(self) -> str:
        """Returns what may help if a resume has found other data than before."""
        return ""

    def rewind(self) -> None:
        """Is called before the loader goes back to its start."""

    def close(self) -> None:
        """Ends the workers."""

    def _parcel(self, sent: Json) -> Parcel:
        """Its data is valid until the sidecar is next sent anything."""
        sizes = sent.get("sizes", ())
        data = self._sidecar.batches.view(sent["offset"], sum(sizes))
        seeds, epochs, keys, bounds = (sent.get(name, ()) for name in ("seeds", "epochs", "keys", "bounds"))
        return Parcel(sent.get("serial", 0), seeds, epochs, keys, data, sizes, bounds)

    def _pinned(self, batch: Batch) -> Batch:
        return pin_memory(batch) if self._pins else batch

    @functools.cached_property
    def _maker(self) -> Maker:
        return Maker(self._kind, self._datasets, self._plan.transform, self._plan.collate)
