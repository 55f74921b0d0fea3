"""torchdata's StatefulDataLoader, set up to be as fast as it can be."""

import json
import mmap
import os
import pickle
import subprocess
import sys
import time
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import orjson
import torch
from serve import serve
from torchdata.stateful_dataloader import StatefulDataLoader

BATCH = 32


class Tokens:
    """A batch is one gather from a mapped file, and stays uint16."""

    def __init__(self, path):
        self.rows = np.asarray(np.memmap(path, np.uint16, "r")).reshape(-1, 1024)

    def __len__(self):
        return len(self.rows)

    def __getitems__(self, ids):
        return self.rows.take(ids, axis=0)


class Lines:
    def __init__(self, path):
        with open(path, "rb") as f:
            self.data = mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ)
            self.offsets = np.cumsum([0, *map(len, f)]).tolist()

    def __len__(self):
        return len(self.offsets) - 1

    def __getitems__(self, ids):
        data, at = self.data, self.offsets
        return [orjson.loads(data[at[i] : at[i + 1]])["text"] for i in ids]


class Ids:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitems__(self, ids):
        return ids


@cache
def data_set(path):
    return Lines(path) if path.endswith(".jsonl") else Tokens(path)


def as_is(batch):
    return batch


def shuffled(data, workers=0):
    rng = torch.Generator().manual_seed(7)
    return StatefulDataLoader(data, BATCH, shuffle=True, generator=rng, num_workers=workers, collate_fn=as_is)


def sync_state(loader, path):
    """Write, fsync and rename. The folder is not synced."""
    with open(path + ".tmp", "wb") as f:
        f.write(pickle.dumps(loader.state_dict()))
        f.flush()
        os.fsync(f.fileno())
    os.replace(path + ".tmp", path)


def rate(kind, path, workers, seconds):
    """Samples a second. Each epoch's shuffle and first batch are not timed."""
    loader, samples, spent = shuffled(data_set(path), int(workers)), 0, 0.0
    while spent < float(seconds):
        batches = iter(loader)
        next(batches)
        start = time.perf_counter()
        for batch in batches:
            samples += len(batch)
            if kind == "synced":
                sync_state(loader, path + ".state")
            if spent + time.perf_counter() - start >= float(seconds):
                break
        spent += time.perf_counter() - start
    return {"rate": samples / spent}


def resume(size, path):
    """Go 90% of the way, save the state, and have a new process resume."""
    loader = shuffled(Ids(int(size)))
    batches = iter(loader)
    for _ in islice(batches, int(size) * 9 // 10 // BATCH):
        pass
    Path(path).write_bytes(pickle.dumps((pickle.dumps(loader.state_dict()), next(batches))))
    del loader, batches
    return json.loads(subprocess.check_output([sys.executable, __file__, size, path]))


def resume_here(size, path):
    state, expected = pickle.loads(Path(path).read_bytes())
    start = time.perf_counter()
    loader = shuffled(Ids(int(size)))
    loader.load_state_dict(pickle.loads(state))
    batch = next(iter(loader))
    seconds = time.perf_counter() - start
    assert batch == expected
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps({"seconds": seconds, "MiB": int(peak.split()[1]) / 1024}), flush=True)
    os._exit(0)  # Freeing the shuffled list takes long.


if __name__ == "__main__":
    if len(sys.argv) > 1:
        resume_here(*sys.argv[1:])
    serve(rate, resume)
