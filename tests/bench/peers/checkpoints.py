"""Saves and loads of 1 GiB. Each library is imported on use, as they live in different environments."""

import os
import time
from functools import cache
from pathlib import Path

import numpy as np
from serve import serve


@cache
def arrays():
    rng = np.random.default_rng(7)
    return {f"layer{i}": rng.standard_normal((2048, 2048), np.float32) for i in range(64)}


@cache
def tensors():
    import torch

    return {name: torch.from_numpy(array) for name, array in arrays().items()}


@cache
def saver(library):
    if library == "orbax":
        import jax
        import orbax.checkpoint as ocp

        state, checkpointer = jax.block_until_ready(jax.device_put(arrays())), ocp.StandardCheckpointer()
        return lambda folder: (checkpointer.save(folder / "c", state), checkpointer.wait_until_finished())

    import safetensors.torch
    import torch
    import torch.distributed.checkpoint as dcp

    state = tensors()
    return {
        "torch": lambda folder: torch.save(state, folder / "c.pt"),
        "safetensors": lambda folder: safetensors.torch.save_file(state, folder / "c.safetensors"),
        "dcp": lambda folder: dcp.save(state, checkpoint_id=folder, no_dist=True),
    }[library]


def save(library, folder):
    """Save into an empty folder, and sync all that is in it."""
    write, folder = saver(library), Path(folder)
    start = time.perf_counter()
    write(folder)
    for path in [*folder.rglob("*"), folder]:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)
    return {"seconds": time.perf_counter() - start}


@cache
def stager():
    from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

    off = {"use_pinned_memory": False, "use_shared_memory": False, "use_async_staging": False, "use_non_blocking_copy": False}
    return DefaultStager(StagingOptions(**off))


def blocked(folder):
    """DCP's fastest asynchronous save on a CPU, with a stager that keeps its buffers."""
    import torch.distributed.checkpoint as dcp

    state, reused = tensors(), stager()
    start = time.perf_counter()
    future = dcp.async_save(state, checkpoint_id=folder, async_stager=reused)
    seconds = time.perf_counter() - start
    future.result()
    return {"seconds": seconds}


def load(folder):
    """DCP's load in place, which verifies nothing."""
    import torch.distributed.checkpoint as dcp

    state = tensors()
    start = time.perf_counter()
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    serve(save, blocked, load)
