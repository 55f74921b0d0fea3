"""The signals that preempt a run."""

import faulthandler
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Handler: TypeAlias = Callable[[int, FrameType | None], object] | int | None

_watching: list["Signals"] = []


class _Interruption(BaseException):
    """Ends a wait for data. No `except Exception` in a data set can swallow it."""


class Signals:
    """Notes a signal when it comes. The sidecar acts on it, at the next step boundary."""

    def __init__(self, chosen: Iterable[int] | None, pass_on: Callable[[], None]) -> None:
        self.received = False
        self._chosen, self._pass_on = None if chosen is None else list(chosen), pass_on
        self._before: dict[int, Handler] = {}
        self._interruptible = self._dumps_stacks = False

    @property
    def caught(self) -> list[int]:
        return list(self._before)

    def catch(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            if self._chosen != []:
                warnings.warn("cairn: only the main thread can catch signals, so a preemption will not save", stacklevel=2)
            return
        supervised = "CAIRN_SUPERVISOR" in os.environ
        for number in _defaults(supervised=supervised) if self._chosen is None else self._chosen:
            self._before.setdefault(number, signal.signal(number, self._handle))
        # cairn run asks a job that hangs for its stacks.
        self._dumps_stacks = supervised and signal.getsignal(signal.SIGQUIT) == signal.SIG_DFL and sys.__stderr__ is not None
        if self._dumps_stacks:
            faulthandler.register(signal.SIGQUIT, file=2, chain=True)
        _watching.append(self)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = True
        self._pass_on()
        before = self._before.get(number)
        if callable(before) and before is not signal.default_int_handler:
            before(number, frame)
        if self._interruptible:
            self._interruptible = False
            raise _Interruption

    def interruptibly(self, wait: Callable[[], T]) -> T:
        """Calls a function that a signal may cut short."""
        try:
            try:
                self._interruptible = True
                if not self.received:
                    return wait()
            finally:
                self._interruptible = False
        except _Interruption:
            pass
        raise InterruptedError("a signal has come")

    def do_not_interrupt(self) -> None:
        """Keeps a signal from cutting the rest of this wait for data short."""
        self._interruptible = False

    def release(self) -> None:
        """Gives the signals back, other than those that the program has taken since."""
        if self not in _watching or threading.current_thread() is not threading.main_thread():
            return
        _watching.remove(self)
        for number, before in self._before.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, signal.SIG_DFL if before is None else before)
        if self._dumps_stacks:
            faulthandler.unregister(signal.SIGQUIT)


def _defaults(*, supervised: bool) -> Iterator[int]:
    yield signal.SIGTERM
    if signal.getsignal(signal.SIGUSR1) in (signal.SIG_DFL, signal.SIG_IGN):
        yield signal.SIGUSR1
    if supervised:  # Ctrl-C has then gone to cairn run, which passes it on to have the job save.
        yield signal.SIGINT


def _release_in_fork() -> None:
    for signals in reversed(_watching[:]):
        signals.release()


os.register_at_fork(after_in_child=_release_in_fork)
