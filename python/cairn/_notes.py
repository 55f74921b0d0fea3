"""The calls that need no answer. They go with the next message, so any thread and any signal handler can make them."""

import base64
import io
from collections import deque
from collections.abc import Callable, Mapping
from typing import Literal, SupportsFloat, TypeAlias

import torch

from ._errors import Error
from ._values import Json

Score: TypeAlias = SupportsFloat | tuple[SupportsFloat, SupportsFloat]


class Notes:
    def __init__(self) -> None:
        self._pending: deque[tuple[str, Json]] = deque()

    def ask(self, what: Literal["save", "pin", "stop", "preempt"]) -> None:
        self._pending.append((what, True))

    def log(self, name: str, value: SupportsFloat, weight: SupportsFloat) -> None:
        self._pending.append(("logged", _weighted(name, value, weight)))

    def write(self, data: bytes) -> None:
        self._pending.append(("output", base64.b64encode(data).decode()))

    def take(self) -> Json:
        notes: dict[str, Json] = {}
        while self._pending:
            kind, note = self._pending.popleft()
            if note is True:
                notes[kind] = True
            else:
                notes.setdefault(kind, []).append(note)
        return notes or None


class Output(io.BufferedIOBase):
    """A rank's file of results."""

    name = "output"

    def __init__(self, notes: Notes, in_step: Callable[[], bool]) -> None:
        self._notes, self._in_step = notes, in_step

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if not self._in_step():
            raise Error("cairn: the output can be written only within a step")
        self._notes.write(data)
        return memoryview(data).nbytes


def _weighted(name: str, value: SupportsFloat, weight: SupportsFloat) -> Json:
    value, weight = (x.detach() if isinstance(x, torch.Tensor) else x for x in (value, weight))
    return {"name": str(name), "value": repr(float(value)), "weight": repr(float(weight))}


def weigh(scores: Mapping[str, Score], samples: int | None) -> list[Json]:
    if not isinstance(scores, Mapping):
        raise TypeError(f'score must return a dict, such as {{"loss": loss}}, not a {type(scores).__name__}')
    weighed = []
    for name, score in scores.items():
        mean, weight = score if isinstance(score, tuple) else (score, samples)
        if weight is None:
            raise Error(f'cairn: the size of a batch without tensors cannot be told: have score return {{"{name}": (mean, weight)}}')
        weighed.append(_weighted(name, mean, weight))
    return weighed
