"""The feed of an iterable."""

import functools
from collections.abc import Iterator, Mapping

import torch

from ._errors import Error
from ._feed import Feed, Plan
from ._iterable import Chunks
from ._samples import Batch, Maker, Sample
from ._seeding import OwnGenerators
from ._sidecar import Sidecar
from ._signals import Signals
from ._values import Json

# How many samples of an iterable are read at once. Stored runs depend on it.
_CHUNK = 16


class IterableFeed(Feed):
    """A feed whose samples the program's iterable yields. The sidecar only counts them."""

    def __init__(self, sidecar: Sidecar, signals: Signals, plan: Plan, number: int, place: Mapping[str, int]) -> None:
        self._batched = not plan.options["batch_size"]
        self._by_rank = self._batched or bool(plan.split_by_rank)
        self._size = 1 if self._batched else _CHUNK
        super().__init__(sidecar, signals, plan, number, place)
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
            signals=signals,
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
