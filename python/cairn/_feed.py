"""A loader at work: it answers the sidecar's callbacks, and makes the batches."""

import functools
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from . import _workers
from ._errors import Error
from ._iterable import Chunks
from ._samples import WHOLE_BATCH, Batch, Dataset, Maker, Parcel, Sample
from ._seeding import OwnGenerators
from ._sidecar import Sidecar
from ._signals import Signals
from ._source import Source
from ._values import Json

# How many samples of an iterable are read at once. Stored runs depend on it.
_CHUNK = 16
# Without workers, the sidecar still records this many batches ahead.
_LEAST_AHEAD = 4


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


class Feeds:
    """The loaders of one sidecar."""

    def __init__(self, sidecar: Sidecar, signals: Signals) -> None:
        self.sidecar, self.signals = sidecar, signals
        # The feed whose wait for data a signal may cut short. Several ranks have to take the step first.
        self.interruptible: Feed | None = None
        self._by_loader: weakref.WeakKeyDictionary[object, Feed] = weakref.WeakKeyDictionary()
        self._by_number: dict[int, Feed] = {}
        self._count = 0
        sidecar.callbacks["load"] = sidecar.callbacks["chunk"] = self._answer
        sidecar.on_close.callback(self._close)

    def open(self, loader: object, plan: Plan, place: Mapping[str, int]) -> "Feed":
        """Returns a loader's feed, which lasts until the next one is opened after that loader is gone."""
        if loader in self._by_loader:
            return self._by_loader[loader]
        for feed in set(self._by_number.values()) - set(self._by_loader.values()):
            self._by_number.pop(feed.number).close()
            self.sidecar.call("close loader", feed.number)
        if plan.iterable is not None:
            kind: type[Feed] = IterableFeed
        elif plan.samples._kind in WHOLE_BATCH and not plan.transform and not plan.collate:
            kind = Feed
        else:
            kind = DelegatedFeed
        self._count += 1
        self._by_loader[loader] = self._by_number[self._count] = feed = kind(self, plan, self._count, place)
        return feed

    def _close(self) -> None:
        for feed in self._by_number.values():
            feed.close()

    def _answer(self, args: Json) -> Json:
        feed = self._by_number[args["loader"]]
        with OwnGenerators():
            answer = functools.partial(feed.answer, args)
            return self.signals.interruptibly(answer) if feed is self.interruptible else answer()


class Feed:
    """A feed whose batches the sidecar makes whole."""

    def __init__(self, feeds: Feeds, plan: Plan, number: int, place: Mapping[str, int]) -> None:
        self.number, self._feeds, self._plan, self._kind = number, feeds, plan, plan.samples._kind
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
        self._place = feeds.sidecar.call("loader", self._adjust(request | {"number": number}))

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
        data = self._feeds.sidecar.batches.view(sent["offset"], sum(sizes))
        seeds, epochs, keys, bounds = (sent.get(name, ()) for name in ("seeds", "epochs", "keys", "bounds"))
        return Parcel(sent.get("serial", 0), seeds, epochs, keys, data, sizes, bounds)

    def _pinned(self, batch: Batch) -> Batch:
        return pin_memory(batch) if self._pins else batch

    @functools.cached_property
    def _maker(self) -> Maker:
        return Maker(self._kind, self._datasets, self._plan.transform, self._plan.collate)


class DelegatedFeed(Feed):
    """A feed that is sent parcels ahead of their batches, and runs the program's code on them."""

    def __init__(self, feeds: Feeds, plan: Plan, number: int, place: Mapping[str, int]) -> None:
        super().__init__(feeds, plan, number, place)
        self._queue: deque[Parcel] = deque()
        self._pool: DataLoader[Batch] | None = None
        self._results: Iterator[tuple[int, int, Batch]] | None = None
        self._batch: Batch = None

    def _adjust(self, request: dict[str, Json]) -> Json:
        workers = self._plan.workers
        return request | {"ahead": workers.count * workers.prefetch_factor + _LEAST_AHEAD}

    def answer(self, args: Json) -> Json:
        for sent in args.get("parcels", ()):
            parcel = self._parcel(sent)
            parcel.data = bytes(parcel.data)
            self._queue.append(parcel)
        # Earlier parcels are left from a pass that was given up.
        while self._queue and self._queue[0].serial < args["serial"] and self._results is None:
            self._queue.popleft()
        if self._plan.workers.count == 0:
            _, digest, batch = self._maker[self._queue.popleft()]
            self._batch = self._pinned(batch)
            return digest
        if self._results is None:
            self._results = self._start_workers()
        serial = 0
        while serial != args["serial"]:
            serial, digest, self._batch = next(self._results)
        return digest

    def _start_workers(self) -> Iterator[tuple[int, int, Batch]]:
        workers = self._plan.workers
        self._pool = DataLoader(
            self._maker,  # type: ignore[arg-type]
            batch_size=None,
            sampler=_Endless(self._queue),
            collate_fn=_workers.for_sending,
            num_workers=workers.count,
            prefetch_factor=workers.prefetch_factor,
            pin_memory=self._pins,
            timeout=workers.timeout,
            worker_init_fn=functools.partial(_show_dataset, workers.init),
            multiprocessing_context=workers.context,
        )
        return _workers.start(self._pool, self._feeds.signals)

    def batch(self, message: Json) -> Batch:
        batch, self._batch = self._batch, None
        return batch

    def close(self) -> None:
        _workers.stop(self._pool, self._results)


@dataclass
class _Endless:
    """A sampler must not wait or end. If no parcel is there, a worker is given nothing to do."""

    queue: deque[Parcel]

    def __iter__(self) -> Iterator[Parcel | None]:
        while True:
            yield self.queue.popleft() if self.queue else None


def _show_dataset(then: Callable[[int], None] | None, worker: int) -> None:
    """Has get_worker_info give the program's data set, as code that opens files in each worker expects."""
    info = get_worker_info()
    if info is not None and isinstance(info.dataset, Maker) and len(info.dataset.datasets) == 1:
        object.__setattr__(info, "dataset", info.dataset.datasets[0])
    if then:
        then(worker)


class IterableFeed(Feed):
    """A feed whose samples the program's iterable yields. The sidecar only counts them."""

    def __init__(self, feeds: Feeds, plan: Plan, number: int, place: Mapping[str, int]) -> None:
        self._batched = not plan.options["batch_size"]
        self._by_rank = self._batched or bool(plan.split_by_rank)
        self._size = 1 if self._batched else _CHUNK
        super().__init__(feeds, plan, number, place)
        if self._place["world"] > 1 and not self._batched and plan.split_by_rank is None:
            raise Error(
                "cairn: on several ranks an iterable needs split_by_rank: True if it yields only this rank's samples, "
                "or False if it yields the same ones on every rank"
            )
        self._chunks = Chunks(
            plan.iterable,
            replay=plan.replay,
            size=self._size,
            keep=2 * (plan.options["batch_size"] // self._size + 3),
            seed=(plan.options["seed"], self._place["rank"] if self._by_rank else 0),
            signals=feeds.signals,
        )

    def _adjust(self, request: dict[str, Json]) -> Json:
        leaf = request["source"]
        while leaf["inputs"]:
            (leaf,) = leaf["inputs"]
        leaf["by_rank"] = self._by_rank
        return request

    def answer(self, args: Json) -> Json:
        chunk = self._chunks.chunk(args["epoch"], args["number"], args["before"])
        return {"first": chunk.first, "digests": chunk.digests, "last": chunk.last, "after": chunk.after}

    def batch(self, message: Json) -> Batch:
        parcel = self._parcel(message["parcel"])
        if self._batched and len(parcel.keys) > 1:
            raise Error("cairn: a skip has given this rank two batches for one step: skip whole steps")
        with OwnGenerators():
            return self._pinned(self._maker.batch_of(self._chunks.take(parcel.keys), parcel.seeds))

    @functools.cached_property
    def _maker(self) -> Maker:
        return Maker(self._kind, [], self._plan.transform, _only if self._batched else self._plan.collate)

    def count(self, message: Json, batch: Batch) -> int | None:
        return next(_lengths(batch), None) if self._batched else len(message["ids"])

    def advice(self) -> str:
        if self._chunks.stateful:
            return "If the iterable's state_dict leaves something out, such as a shuffle buffer, give the loader replay=True."
        return "An iterable has to give the same samples in each process: seed what shuffles it."

    def rewind(self) -> None:
        self._chunks.rewind()

    def close(self) -> None:
        self._chunks.close()


def _only(samples: list[Sample]) -> Batch:
    return samples[0]


def _lengths(batch: Batch) -> Iterator[int]:
    """Yields the first dimension of each tensor."""
    if isinstance(batch, torch.Tensor):
        yield from batch.shape[:1]
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _lengths(part)
