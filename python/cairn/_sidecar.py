"""The child process that holds a run and its loaders. internal/cli/sidecar is its side."""

import atexit
import contextlib
import json
import multiprocessing.util
import os
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from ._errors import Error, Preempted
from ._memory import SharedMemory
from ._values import Json

BINARY = Path(__file__).parent / "bin" / "cairn"

# The failure of one of these is the program's own, and keeps its type.
_DATA_CALLBACKS = ("load", "chunk")

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_live: "weakref.WeakSet[Sidecar]" = weakref.WeakSet()


class Sidecar:
    """Starts the process, and talks to it."""

    def __init__(self, take_notes: Callable[[], Json] = lambda: None) -> None:
        self.callbacks: dict[str, Callable[[Json], Json]] = {}
        self.on_close = contextlib.ExitStack()
        self._memories: list[SharedMemory] = []
        self._take_notes = take_notes
        # The latest of each callback. One that comes from reading ahead is reported only in its turn.
        self._failures: dict[str, Exception] = {}
        self._lock = threading.RLock()
        # Set during an exchange, and for good if an exception such as KeyboardInterrupt has cut one short.
        self._busy = False
        self._closed = False
        # Set if the result of a loop that was left has yet to be read.
        self._owed = False
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        listening, self._lifeline = os.pipe()
        _live.add(self)
        with theirs, open(listening, "rb") as stdin:
            command = [str(BINARY), "sidecar", str(theirs.fileno())]
            self._process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, pass_fds=[theirs.fileno()])
        _, files, _, _ = socket.recv_fds(self._socket, 1, 2)
        self._in = self._socket.makefile("rb")
        self._memories = [SharedMemory(fd) for fd in files]
        if not files:
            self.close()  # It raises the cause.
        self.tensors, self.batches = self._memories
        # A process that multiprocessing has started runs only the second at its end.
        atexit.register(self.close)
        self.on_close.callback(atexit.unregister, self.close)
        self.on_close.callback(multiprocessing.util.Finalize(None, self.close, exitpriority=0).cancel)

    def call(self, name: str, body: Json = None) -> Json:
        """Makes a request, and returns its result."""
        return self.exchange(name, body)[1]

    def call_if_idle(self, name: str) -> None:
        """Makes a request, unless that would have to wait. Any thread and any signal handler may."""
        if self._lock.acquire(blocking=False):
            try:
                if not self._busy and not self._closed:
                    self.call(name)
            finally:
                self._lock.release()

    def exchange(self, name: str | None, body: Json = None) -> tuple[bool, Json]:
        """Sends a request, or without a name the answer to a batch.

        Returns (True, the next batch) or (False, the request's result).
        """
        with self._lock:
            if self._closed:
                raise Error("cairn: the run is closed, or belongs to the process that this one was forked from")
            if self._busy:
                raise Error("cairn: an earlier call is still under way, or was interrupted: open the run again")
            first = _encode({"call": name, "body": body, "notes": self._take_notes()})
            self._busy = True
            if self._owed:
                self._receive()
                self._owed = False
            message = self._serve_callbacks(first)
            self._busy = False
        if message.get("preempted"):
            raise Preempted
        if text := message.get("error"):
            for callback, failure in self._failures.items():
                if _describe(failure) in text:
                    if callback in _DATA_CALLBACKS:
                        raise failure
                    raise Error(text) from failure
            raise Error(text)
        return "call" in message, message["body"]

    def leave_batch(self) -> None:
        """Ends a loop whose body has not returned. It does not wait, since the sidecar may wait for other ranks."""
        with self._lock:
            if not self._closed and not self._busy:
                self._owed = True
                self._send(_encode({"body": None, "error": "the loop was left", "notes": self._take_notes()}))

    def _serve_callbacks(self, text: str) -> Json:
        while True:
            self._send(text)
            message = self._receive()
            name = message.get("call", "batch")
            if name == "batch":
                return message
            try:
                answer = {"body": self.callbacks[name](message["body"])}
            except Exception as failure:  # noqa: BLE001 - The sidecar decides what follows.
                self._failures[name] = failure
                answer = {"error": _describe(failure)}
            text = _encode({**answer, "notes": self._take_notes()})

    def _send(self, text: str) -> None:
        data = text.encode()
        with contextlib.suppress(ConnectionError):  # The next read reports it.
            self._socket.sendall(len(data).to_bytes(4, "little") + data, getattr(socket, "MSG_NOSIGNAL", 0))

    def _receive(self) -> Json:
        with contextlib.suppress(ConnectionError):
            length = int.from_bytes(self._in.read(4), "little")
            text = self._in.read(length)
            if 0 < length == len(text):
                return json.loads(text.decode())
        raise self._died()

    def _died(self) -> Error:
        self._tell(b"c")
        code = self._process.wait()
        how = f"signal {-code}" if code < 0 else f"exit status {code}"
        return Error(f"cairn: its child process has died ({how}); start the program again to resume")

    def preempt(self) -> None:
        """Passes a signal on, even if the sidecar is waiting for something else."""
        self._tell(b"p")

    def _tell(self, word: bytes) -> None:
        if self._lifeline >= 0 and self._process.poll() is None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._lifeline, word)

    def close(self) -> None:
        """Waits for a save in the background, and for the process."""
        if self._closed:
            return
        self._closed = True
        known_dead = self._process.returncode is not None and self._busy
        try:
            with self.on_close:
                self._tell(b"c")
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                failure, _ = self._process.communicate()
        finally:
            for memory in self._memories:
                memory.unpin()
            self._let_go()
        if failure:
            raise Error(failure.decode(errors="replace"))
        if self._process.returncode != 0 and not known_dead:
            raise self._died()

    def _let_go(self) -> None:
        self._closed = True
        _live.discard(self)
        lifeline, self._lifeline = self._lifeline, -1
        os.close(lifeline)
        os.close(self._socket.detach())
        for memory in self._memories:
            memory.close()


class Loop:
    """A request for which the sidecar calls back with each batch. It yields their messages.

    Attributes:
        answer: Goes to the sidecar when the next batch is asked for.
        result: The request's, once the loop is over.
    """

    def __init__(self, sidecar: Sidecar, name: str, body: Json) -> None:
        self.answer: Json = None
        self.result: Json = None
        self._sidecar, self._request = sidecar, (name, body)
        self._in_batch = False

    def __iter__(self) -> Iterator[Json]:
        self._in_batch, message = self._sidecar.exchange(*self._request)
        while self._in_batch:
            yield message
            self._in_batch = False
            self._in_batch, message = self._sidecar.exchange(None, self.answer)
        self.result = message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_batch:
            self._sidecar.leave_batch()


def _describe(failure: Exception) -> str:
    text = str(failure) if isinstance(failure, Error) else f"{type(failure).__name__}: {failure}"
    return text.encode(errors="replace").decode()


def _leave_to_parent() -> None:
    """A fork that kept a lifeline would hide the trainer's death from the sidecar."""
    for sidecar in list(_live):
        sidecar._lock = threading.RLock()
        sidecar._let_go()


os.register_at_fork(after_in_child=_leave_to_parent)
