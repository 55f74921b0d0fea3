"""The worker processes of a DataLoader, made safe for a run."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import collate as collation

from ._signals import Signals

T = TypeVar("T")

# A tensor up to this size reaches the trainer sooner through the pipe than in shared memory.
_PIPED_BYTES = 512 << 10


@dataclass
class _Setup:
    """Runs in each worker, before the program's own worker_init_fn."""

    signals: Sequence[int]
    then: Callable[[int], object] | None

    def __call__(self, worker: int) -> None:
        # A scheduler signals the workers too. If one died, DataLoader would raise an error within the step,
        # and nothing would be saved. Unlike SIG_IGN, a handler is not passed on to programs that a worker starts.
        for number in self.signals:
            signal.signal(number, lambda *_: None)
            signal.siginterrupt(number, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self.signals)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        if self.then:
            self.then(worker)


def _end_with_parent() -> None:
    """DataLoader's own check takes five seconds, and never comes in a worker that is stuck."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def start(iterable: Iterable[T], signals: Signals) -> Iterator[T]:
    """Is iter, but the workers of a DataLoader outlive the signals and do not outlive this process."""
    if not isinstance(iterable, DataLoader):
        return iter(iterable)
    # A worker inherits blocked signals, which covers it until its setup. So would a fork server, and all that it ever starts.
    method = (iterable.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    blocked = [] if (method or multiprocessing.get_all_start_methods()[0]) == "forkserver" else signals.caught
    signals.do_not_interrupt()  # The workers would be lost track of.
    own, others = iterable.worker_init_fn, multiprocessing.active_children()
    iterable.worker_init_fn = _Setup(signals.caught, own)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        return iter(iterable)
    except BaseException:
        for worker in set(multiprocessing.active_children()) - set(others):
            worker.kill()
        raise
    finally:
        iterable.worker_init_fn = own
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def stop(iterable: Any, iterator: Any) -> None:  # noqa: ANN401 - DataLoader has no public way to do this.
    """Ends the workers that start has started, if any. A traceback may keep their iterator alive."""
    if not hasattr(iterator, "_shutdown_workers"):
        return
    if iterator._worker_pids_set:  # The death of a worker would raise an error.
        torch._C._remove_worker_pids(id(iterator))
        iterator._worker_pids_set = False
    # DataLoader would wait ten seconds for each that is stuck.
    impatience = threading.Timer(1, lambda: [worker.kill() for worker in iterator._workers])
    impatience.start()
    iterator._shutdown_workers()
    impatience.cancel()
    impatience.join()
    iterable._iterator = None  # With persistent_workers, it would be used again.


@dataclass
class _Piped:
    """Arrives as the tensor that it holds."""

    tensor: torch.Tensor

    def __reduce__(self) -> tuple[Callable[..., torch.Tensor], tuple[bytes, torch.dtype, torch.Size]]:
        return _unpipe, (
            self.tensor.as_strided([self.tensor.numel()], [1]).view(torch.uint8).numpy().tobytes(),
            self.tensor.dtype,
            self.tensor.shape,
        )


def _unpipe(data: bytes, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


def for_sending(value: object) -> object:
    """Has a worker's small tensors copied. To share one takes a connection of its own, and about 0.3 ms."""
    match value:
        case torch.Tensor() if type(value) is torch.Tensor and _is_plain(value) and 0 < value.nbytes <= _PIPED_BYTES:
            return _Piped(value)
        case list() | tuple() if type(value) in (list, tuple):
            return type(value)(map(for_sending, value))
        case dict() if type(value) is dict:
            return {key: for_sending(inner) for key, inner in value.items()}
    return value


def _is_plain(t: torch.Tensor) -> bool:
    special = t.requires_grad or t.is_nested or t.is_quantized or t.is_complex() or t.is_neg()
    return t.is_cpu and t.layout == torch.strided and not special and t.is_contiguous()


def collate(samples: Sequence[object]) -> object:
    """Is default_collate, but puts nothing into shared memory that is not going to be shared."""
    return collation.collate(samples, collate_fn_map=collation.default_collate_fn_map | {torch.Tensor: _stack})


def _stack(tensors: Sequence[torch.Tensor], **options: Any) -> object:  # noqa: ANN401
    if _is_plain(tensors[0]) and tensors[0].nbytes * len(tensors) <= _PIPED_BYTES:
        return torch.stack(list(tensors))
    return collation.default_collate_fn_map[torch.Tensor](tensors, **options)
