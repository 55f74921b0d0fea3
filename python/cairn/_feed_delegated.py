"""The feed of a map-style data set, or of samples that the program's code transforms."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from torch.utils.data import DataLoader, get_worker_info

from . import _workers
from ._feed import Feed, Plan
from ._samples import Batch, Maker, Parcel
from ._sidecar import Sidecar
from ._signals import Signals
from ._values import Json

# Without workers, the sidecar still records this many batches ahead.
_LEAST_AHEAD = 4


class DelegatedFeed(Feed):
    """A feed that is sent parcels ahead of their batches, and runs the program's code on them."""

    def __init__(self, sidecar: Sidecar, signals: Signals, plan: Plan, number: int, place: Mapping[str, int]) -> None:
        super().__init__(sidecar, signals, plan, number, place)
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
        return _workers.start(self._pool, self._signals)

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
