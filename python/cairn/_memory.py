"""The memory that the trainer and the sidecar share, and copies of tensors to and from it."""

import ctypes
import mmap
import os
from collections.abc import Iterable

import torch

_PORTABLE = 1  # cudaHostRegisterPortable: the memory counts as pinned on every device.
_HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_mmap.restype = ctypes.c_void_p


def _map_aligned(fd: int) -> memoryview:
    """Maps a file but for its last huge page. Only at such an address do its huge pages speed up a copy."""
    space = mmap.mmap(fd, 0)
    start, size = ctypes.addressof(ctypes.c_char.from_buffer(space)), len(space) - _HUGE_PAGE
    skipped = -start % _HUGE_PAGE
    if _mmap(start + skipped, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, fd, 0) != start + skipped:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memoryview(space)[skipped : skipped + size]


class SharedMemory:
    """A file without a name that both processes map. Whichever needs more room lengthens it."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._fd = fd
        self._mapped = memoryview(bytearray())
        self._pinned: torch.Tensor | None = None
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def view(self, offset: int, size: int) -> memoryview:
        self.reserve(offset + size)
        return self._mapped[offset : offset + size]

    def reserve(self, size: int) -> None:
        if size <= len(self._mapped):
            return
        self.unpin()
        if os.fstat(self._fd).st_size < size + _HUGE_PAGE:
            os.ftruncate(self._fd, 2 * size + _HUGE_PAGE)  # Pages that are never written cost nothing.
        self._mapped = _map_aligned(self._fd)

    def write(self, tensors: Iterable[tuple[int, torch.Tensor]]) -> None:
        """Copies each tensor to its offset, as the work that has been queued so far leaves it."""
        pairs = [(offset, tensor) for offset, tensor in tensors if tensor.numel()]
        self._pin(max((offset + t.nbytes for offset, t in pairs if t.is_cuda), default=0))
        streams = {device: self._stream_after_work(device) for device in {t.device for _, t in pairs if t.is_cuda}}
        try:
            # The devices go first, and copy while the processor does.
            for offset, tensor in sorted(pairs, key=lambda pair: not pair[1].is_cuda):
                if tensor.is_cuda:
                    with torch.cuda.stream(streams[tensor.device]):
                        self.tensor(offset, tensor).copy_(tensor, non_blocking=True)
                else:
                    self.tensor(offset, tensor).copy_(tensor)
        finally:
            for stream in streams.values():
                stream.synchronize()

    def tensor(self, offset: int, like: torch.Tensor) -> torch.Tensor:
        """Returns the memory at an offset, with the type and the shape of another tensor."""
        if not like.numel():
            return torch.empty(like.shape, dtype=like.dtype, device="cpu")
        return torch.frombuffer(self.view(offset, like.nbytes), dtype=like.dtype).view(like.shape)

    def _stream_after_work(self, device: torch.device) -> torch.cuda.Stream:
        if device not in self._streams:
            self._streams[device] = torch.cuda.Stream(device)
        self._streams[device].wait_stream(torch.cuda.current_stream(device))
        return self._streams[device]

    def _pin(self, size: int) -> None:
        if size <= (0 if self._pinned is None else self._pinned.nbytes):
            return
        self.unpin()
        memory = torch.frombuffer(self.view(0, size), dtype=torch.uint8)
        torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(memory.data_ptr(), size, _PORTABLE))
        self._pinned = memory

    def unpin(self) -> None:
        if self._pinned is not None:
            torch.cuda.cudart().cudaHostUnregister(self._pinned.data_ptr())
            self._pinned = None

    def close(self) -> None:
        """Calls no CUDA, so that a fork can do it."""
        os.close(self._fd)
        self._fd, self._mapped, self._pinned = -1, memoryview(bytearray()), None
