"""The description of a loader."""

from collections.abc import Callable, Iterator
from multiprocessing.context import BaseContext
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ._feed import Plan, Workers
from ._feeds import Feeds
from ._parallel import distributed_place
from ._samples import Batch, Dataset, Sample
from ._sidecar import Loop, Sidecar
from ._signals import Signals
from ._source import Source, checked_seed, source


class Loader:
    """Cuts data into batches, in an order that depends on neither the workers nor the ranks.

    Pass it to Run.batches or Run.evaluate. To iterate over it directly gives the same batches, each time and without a run.

    Args:
        data: A map-style Dataset, a Source, or an iterable. An iterable may also be given as the function
            that makes it. If it has state_dict and load_state_dict, a resume uses those. Otherwise a
            resume reads it again from the start of the epoch.
        batch_size: The size of a batch on all ranks together, by default one sample for each. Without it,
            an iterable yields whole batches, and each rank has its own.
        shuffle: The seed of a shuffle of all samples. True stands for 0.
        epochs: How often the data is repeated. None repeats it for ever.
        drop_last: Whether to drop a short last batch. By default, only several ranks drop it.
        transform: Is applied to each sample.
        seed: Varies the random numbers that the data set, transform and collate_fn draw.
        split_by_rank: Whether an iterable of samples yields only this rank's, which ties the run to its
            world size. If not, each rank reads all and keeps its share. Several ranks have to say which.
        replay: Has a resume read an iterable's epoch again, even if it has a state_dict.
        nondeterministic: Allows a sample to come out otherwise when it is loaded again.
        lanes: How many lanes a stream has, 8 by default. It should be a multiple of each world size.
        max_bad: How many samples each rank may leave out because cairn's reader cannot decode them.

    The other arguments are those of DataLoader. The workers are persistent, and a data set's set_epoch is called in them.
    For a sampler of your own, wrap a DataLoader.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int | None = None,
        *,
        shuffle: int | None = None,
        epochs: int | None = 1,
        drop_last: bool | None = None,
        transform: Callable[[Sample], Sample] | None = None,
        collate_fn: Callable[[Any], Batch] | None = None,
        num_workers: int = 0,
        prefetch_factor: int = 2,
        pin_memory: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        seed: int = 0,
        split_by_rank: bool | None = None,
        replay: bool = False,
        nondeterministic: bool = False,
        lanes: int = 0,
        max_bad: int = 0,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        if num_workers < 0 or prefetch_factor < 1:
            raise ValueError(f"num_workers ({num_workers}) cannot be negative, and prefetch_factor ({prefetch_factor}) must be at least 1")
        shuffled = shuffle is not None and shuffle is not False
        samples = _source_of(data)
        if samples._kind == "iterable":
            _check_iterable(data, batch_size, shuffled=shuffled, workers=num_workers, collates=collate_fn is not None)
        elif split_by_rank:
            raise ValueError("split_by_rank is for iterables: cairn gives each rank its share of other data")
        self._samples = len(data) * epochs if epochs and samples._stage == "dataset" and not isinstance(data, Source) else None
        if shuffle is not None and shuffled:
            samples = samples.shuffle(0 if shuffle is True else shuffle)
        self._plan = Plan(
            samples=samples if epochs == 1 else samples.repeat(epochs),
            iterable=data if samples._kind == "iterable" else None,
            split_by_rank=split_by_rank,
            replay=replay,
            transform=transform,
            collate=collate_fn,
            pin_memory=pin_memory,
            workers=Workers(num_workers, prefetch_factor, timeout, worker_init_fn, multiprocessing_context),
            options={
                "batch_size": int(batch_size or 0),
                "drop_last": drop_last,
                "seed": checked_seed(seed),
                "nondeterministic": nondeterministic,
                "lanes": lanes,
                "max_bad": max_bad,
            },
        )

    def __len__(self) -> int:
        """Returns the number of batches in all epochs of a map-style data set, if each rank has a share of them."""
        if self._samples is None:
            raise TypeError("only a loader of a map-style data set, with a number of epochs, has a length: use max_steps instead")
        world, options = distributed_place().get("world", 1), self._plan.options
        whole, rest = divmod(self._samples, options["batch_size"] or world)
        drops = world > 1 if options["drop_last"] is None else options["drop_last"]
        return whole + (rest > 0 and not drops)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        sidecar = Sidecar()
        try:
            feed = Feeds(sidecar, Signals([], sidecar.preempt)).open(self, self._plan, distributed_place())
            with Loop(sidecar, "iterate", feed.number) as loop:
                yield from (feed.batch(message) for message in loop if message["ids"])
        finally:
            sidecar.close()


def _source_of(data: Dataset) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError("a loader takes no path: pass cairn.read(path) or cairn.tokens(path, seq_len=...)")
    if (
        hasattr(data, "__len__")
        and (hasattr(data, "__getitem__") or hasattr(data, "__getitems__"))
        and not isinstance(data, IterableDataset)
    ):
        return source(data)
    if hasattr(data, "__iter__") or callable(data):
        return Source("iterable", "iterable")
    raise TypeError(f"a {type(data).__name__} is no data: it needs __len__ and __getitem__, or __iter__")


def _check_iterable(data: Dataset, batch_size: int | None, *, shuffled: bool, workers: int, collates: bool) -> None:
    if shuffled:
        raise ValueError("an iterable gives its own order, so it takes no shuffle")
    if workers:
        raise ValueError(
            "the order of an iterable depends on its workers: give them to a DataLoader or a StatefulDataLoader, and pass that"
        )
    if batch_size and isinstance(data, DataLoader) and data.batch_sampler is not None:
        raise ValueError("this DataLoader makes batches already: leave out batch_size, or pass its data set")
    if collates and not batch_size:
        raise ValueError("without a batch_size an iterable yields whole batches, so it takes no collate_fn: use transform")
