"""A run: the loop, and what a trainer calls within it."""

import base64
import dataclasses
import io
import logging
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Literal, Self, SupportsFloat, TextIO

import torch

from ._errors import Error
from ._feed import BatchInfo, Feed
from ._feeds import Feeds
from ._loader import Loader
from ._notes import Notes, Output, Score, weigh
from ._parallel import Group, data_place, distributed_place
from ._samples import Batch
from ._sidecar import Loop, Sidecar
from ._signals import Signals
from ._source import Path
from ._state import State, Trackable
from ._values import Json


def open(
    directory: Path,
    *,
    max_steps: int | None = None,
    save_every: int | None = None,
    save_interval: float | None = None,
    keep: int | None = None,
    keep_every: int | None = None,
    keep_best: int | None = None,
    best_by: str | None = None,
    higher_is_better: bool = False,
    compress: bool = False,
    storage: str | None = None,
    local_tier: Path | None = None,
    resume: Literal["checkpoint", "cursor"] = "checkpoint",
    data_parallel: "Group | None" = None,
    store_timeout: float | None = None,
    rank_timeout: float | None = None,
    signals: Iterable[int] | None = None,
    log_level: int = logging.INFO,
) -> "Run":
    """Opens the run in a folder, or creates it. The rank and the world size are those of torch.distributed, or else the launcher's.

    Args:
        directory: The run's folder. Under `cairn drill`, a scratch folder takes its place.
        max_steps: Ends the run after that step, counted over all attempts.
        save_every: Saves after each step that is a multiple of it. Without this or save_interval, the run
            chooses the interval that loses the least time. It also saves when it ends or is preempted.
        save_interval: Saves when that many seconds have passed since the last save.
        keep: How many of the newest checkpoints are kept: 3 by default, or -1 for all.
        keep_every: Also keeps the steps that are its multiples.
        keep_best: Also keeps that many with the lowest value of the metric best_by, or with higher_is_better the highest.
        compress: Stores checkpoints without loss in less room, in a format that other tools cannot open.
        storage: The URL of a bucket for the checkpoints, such as s3://bucket/runs/lm.
        local_tier: A fast folder on each machine. Saves go there first, and to the store in the background.
        resume: "cursor" goes on after the last step that was done, and allows no tracked state. It is for inference.
        data_parallel: The process group or the device mesh of the ranks with which this one divides each batch. By default
            that is all ranks, but the ranks of a module that parallelize_module has split get the same samples.
        store_timeout: For how many seconds the run trains on while its store is down, 1,800 by default.
        rank_timeout: For how many seconds a rank waits for the others, 600 by default.
        signals: These preempt the run, and a handler that the program has for one is called too. By default
            they are SIGTERM, SIGUSR1 unless the program has a handler for it, and under `cairn run` SIGINT.
        log_level: The least level of the lines that cairn writes to stderr.
    """
    if resume not in ("checkpoint", "cursor"):
        raise ValueError(f'resume must be "checkpoint" or "cursor", not {resume!r}')
    if resume == "cursor" and data_parallel is not None:
        raise ValueError('with resume="cursor" each rank goes on by itself, so all have to be data parallel')
    build = {"python": platform.python_version(), "torch": str(torch.__version__), "program": os.path.basename(sys.argv[0])}
    options = {
        "dir": os.path.expanduser(directory),
        "trainer": {"pid": os.getpid(), "args": sys.argv, "build": build},
        "max_steps": _whole("max_steps", max_steps),
        "save_every": _whole("save_every", save_every),
        "save_interval": save_interval,
        "keep": _whole("keep", keep),
        "keep_every": _whole("keep_every", keep_every),
        "keep_best": _whole("keep_best", keep_best),
        "best_by": best_by,
        "higher_is_better": higher_is_better,
        "compress": compress,
        "storage": storage,
        "local_tier": local_tier and os.path.expanduser(local_tier),
        "from_cursor": resume == "cursor",
        "store_timeout": store_timeout,
        "rank_timeout": rank_timeout,
        "log_level": f"INFO{(log_level - logging.INFO) * 4 // 10:+}",
    }
    return Run(options | distributed_place(), signals, data_parallel)


def _whole(name: str, number: float | None) -> int | None:
    """Takes 1e5 and NumPy's integers too."""
    if number is not None and number != int(number):
        raise TypeError(f"{name} must be a whole number, not {number!r}")
    return None if number is None else int(number)


class Run:
    """A job that lives in a folder. Get one from cairn.open, and close it, as `with` does.

    Any thread and any signal handler may call log, save, pin, stop and heartbeat.

    Attributes:
        step: The number of steps that are done, over all attempts. It is 0 until the run has started.
        rank: This process's rank, from 0.
        world: The number of ranks.
        max_steps: As it was given to cairn.open.
    """

    def __init__(self, options: Mapping[str, Json], signals: Iterable[int] | None, data_parallel: "Group | None") -> None:
        self._data_parallel = data_parallel
        self._notes = Notes()
        self._sidecar = sidecar = Sidecar(self._notes.take)
        self._signals = Signals(signals, self._pass_signal_on)
        self._feeds = Feeds(sidecar, self._signals)
        self._state = state = State(sidecar.tensors)
        sidecar.callbacks |= {"describe": state.describe, "copy": state.copy, "place": state.place, "restore": state.restore}
        sidecar.on_close.callback(state.close)
        sidecar.on_close.callback(self._signals.release)
        self._from_cursor: bool = options["from_cursor"]
        self._feed: Feed | None = None
        self._data: Loader | None = None  # keeps its feed open
        self._batch: Json = None
        self._looped = self._over = False
        try:
            place = sidecar.call("open", options)
        except BaseException:
            sidecar.close()
            raise
        self.step = 0
        self.rank: int = place["rank"]
        self.world: int = place["world"]
        self.max_steps: int | None = options["max_steps"]

    def track(
        self,
        name: str,
        thing: Trackable,
        *,
        per_rank: bool = False,
        from_rank_zero: bool = False,
        optional: bool = False,
        strict: bool = True,
        allow_nan: bool = False,
        frozen: bool = False,
    ) -> None:
        """Adds an object to what the run saves and restores. Every attempt tracks the same ones, before it starts.

        Args:
            name: Up to 120 letters, digits, "_", "-" and ".". `cairn export` takes "model" by default.
            thing: Anything with state_dict and load_state_dict, a tensor, a dict, or a random generator.
                Apart from DTensors and a module's buffers, it must be equal on all ranks, which each save checks.
            per_rank: Each rank has its own, which ties the run to its world size.
            from_rank_zero: It may differ among the ranks, and rank 0's is good enough for all.
            optional: It is left as it is if the checkpoint lacks it.
            strict: Is passed to a module's load_state_dict. False also lets the types of its parameters change.
            allow_nan: Its tensors may come to hold NaN. Otherwise that is refused, so it cannot push out good checkpoints.
            frozen: It is not meant to change. A run in which nothing else changes is taken for a mistake.
        """
        self._require_unstarted(f'"{name}" is tracked')
        self._state.add(name, thing, strict=strict, allow_nan=allow_nan, frozen=frozen)
        self._sidecar.call("track", {"name": name, "per_rank": per_rank, "from_rank_zero": from_rank_zero, "optional": optional})

    def drop(self, name: str) -> None:
        """Lets a resume pass over an object that earlier attempts have tracked."""
        self._require_unstarted(f'"{name}" is dropped')
        self._sidecar.call("track", {"name": name, "drop": True})

    def configure(self, settings: object, *, fixed: Sequence[str] = (), secret: Sequence[str] = ()) -> None:
        """Records a mapping, a dataclass or an argparse.Namespace. A resume logs how it differs.

        Settings that are fixed may not change, and those that are secret are not stored.
        """
        self._sidecar.call("configure", {"settings": dict(_settings(settings, "")), "fixed": list(fixed), "secret": list(secret)})

    def attach(self, name: str, content: bytes | str) -> None:
        """Adds a file to each checkpoint, such as a config.json, which `cairn export` writes beside the weights."""
        data = content.encode() if isinstance(content, str) else content
        self._sidecar.call("attach", {"name": name, "content": base64.b64encode(data).decode()})

    def output(self, name: str) -> TextIO:
        """Returns this rank's file of results, in the run's folder. What a step writes to it is there exactly once."""
        self._sidecar.call("output", name)
        return io.TextIOWrapper(Output(self._notes, lambda: self._batch is not None), encoding="utf-8", newline="", write_through=True)

    def _require_unstarted(self, what: str) -> None:
        if self._feed:
            raise Error(f"cairn: {what} after the run has started, too late to be restored")

    def start(self, data: Loader) -> None:
        """Restores the tracked objects and the place in the data now, as batches otherwise does."""
        modules = (tracked.module for tracked in self._state.modules().values())
        if self._feed is None and (place := data_place(self.rank, self.world, self._data_parallel, modules)):
            self._sidecar.call("data place", place)
        feed = self._open(data)
        if self._feed is None:
            self._state.start(self.rank, self.world)
            self._signals.catch()
            self._feed, self._data = feed, data
        try:
            self.step = self._sidecar.call("start", feed.number)
        except Error as error:
            if feed is self._feed:
                self._signals.release()
            if "is not repeatable" in str(error) and feed.advice():
                error.add_note(feed.advice())
            raise
        self._state.end_load()

    def _open(self, data: Loader) -> Feed:
        if not isinstance(data, Loader):
            raise TypeError(f"a run takes a cairn.Loader, not a {type(data).__name__}: wrap it in one")
        return self._feeds.open(data, data._plan, {})

    def batches(self, data: Loader) -> Iterator[Batch]:
        """Yields one batch for each step, from where the run was. The loop ends once the last step is saved.

        A step is done when the loop's body returns to the top. To leave the loop by break or by an
        exception leaves the step unfinished, and saves nothing: to end early, call stop.

        Raises:
            Preempted: A signal has come, and the last step is saved.
        """
        if self._looped:
            raise Error("cairn: a run has only one loop: for several epochs, give the loader epochs=")
        self.start(data)
        self._looped = True
        return self._loop(self._open(data))

    def _loop(self, feed: Feed) -> Iterator[Batch]:
        self._state.begin_loop()
        self._feeds.interruptible = feed if self.world == 1 else None
        try:
            with Loop(self._sidecar, "batches", feed.number) as loop:
                for message in loop:
                    self.step, self._batch = message["step"] - 1, message
                    self._state.begin_step()
                    if message["ids"]:
                        yield feed.batch(message)
                    elif self.world > 1 and not self._from_cursor:
                        raise Error(
                            f"cairn: rank {self.rank} has no sample in step {self.step + 1}, so the others would wait for it: "
                            f"drop the last batch, or leave the step out with `cairn skip RUN --steps {self.step + 1}`"
                        )
                    self.step, self._batch = self.step + 1, None
        except (Exception, GeneratorExit):
            self._signals.release()
            raise
        self._over = True
        # After a preemption they stay caught, so that a second signal cannot keep the program from exiting with 75.
        self._signals.release()

    @property
    def batch(self) -> BatchInfo:
        """What is known of the batch of the step in progress."""
        if self._batch is None:
            raise Error("cairn: there is a batch only within a step")
        return BatchInfo(*(self._batch[name] for name in BatchInfo._fields))

    def log(self, name: str, value: SupportsFloat, *, weight: SupportsFloat = 1) -> None:
        """Notes a number for the step in progress. Rank 0's are stored. A tensor is read as by item, which waits for its GPU.

        The step's value is the mean of those logged in it, each with its weight.
        """
        if self._over:
            warnings.warn(f'cairn: "{name}" is logged after the last step, so it is not stored', stacklevel=2)
        self._notes.log(name, value, weight)

    def evaluate(self, name: str, data: Loader, score: Callable[[Batch], Mapping[str, Score]]) -> dict[str, float]:
        """Passes all of data through score, and returns the mean of each metric over all ranks.

        score returns each metric's mean over its batch, which counts by the number of samples, or else a
        pair of a mean and its weight. All ranks call evaluate in the same step, after the update. The results
        are then logged after the name and a slash, as "val/loss", and if best_by is among them the step is saved.
        Before and after the loop they are only returned.
        """
        feed = self._open(data)
        if feed is not self._feed:
            feed.rewind()
        batch: Batch = None
        with Loop(self._sidecar, "evaluate", {"name": name, "loader": feed.number}) as loop:
            for message in loop:
                # A rank without samples scores its last batch again, to no effect, since score may wait for all ranks.
                batch = feed.batch(message) if message["ids"] else batch
                scores = {} if batch is None else score(batch)
                loop.answer = weigh(scores, feed.count(message, batch)) if message["ids"] else []
        return {key: float(mean) for key, mean in loop.result.items()}

    def save(self) -> None:
        """Asks for a checkpoint at the end of the step. Like pin and stop, it may take effect later unless all ranks call it."""
        self._notes.ask("save")

    def pin(self) -> None:
        """Is like save, and that checkpoint is never pruned."""
        self._notes.ask("pin")

    def stop(self) -> None:
        """Ends the run at the end of the step, with a save. A further attempt trains nothing, unless its max_steps is higher."""
        self._notes.ask("stop")

    def heartbeat(self) -> None:
        """Tells `cairn run` that the job is alive. Call it during work other than steps that may take minutes."""
        self._sidecar.call_if_idle("heartbeat")

    def _pass_signal_on(self) -> None:
        self._notes.ask("preempt")
        self._sidecar.preempt()

    def close(self) -> None:
        """Waits for a save in the background, and releases the folder. It begins no save."""
        self._sidecar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if kind is None and self._batch:
            warnings.warn(
                f"cairn: the loop was left in step {self.step + 1}, so the steps since the last checkpoint are not saved: "
                "to end it early, call run.stop() or set max_steps",
                stacklevel=2,
            )
        self.close()


def _settings(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Yields the text of each setting, after the names of those around it and a dot."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif type(value).__name__.endswith("Namespace") or (not name and not isinstance(value, Mapping)):
        value = vars(value)
    elif isinstance(value, Sequence) and any(isinstance(v, Mapping) or dataclasses.is_dataclass(v) for v in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _settings(inner, f"{name}.{key}" if name else str(key))
    else:
        yield name, str(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
