"""Measures the client against DCP, torchdata and Grain. The programs take turns, and each ratio is the median of the rounds'."""

import argparse
import contextlib
import itertools
import logging
import mmap
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torchdata.stateful_dataloader import StatefulDataLoader

import cairn
from cairn._sidecar import BINARY

BATCH, LARGE_BATCH, LENGTH, SECONDS = 32, 256, 1024, 2
warnings.simplefilter("ignore")


def contest(title, unit, rounds, own, **others):
    """Each entrant returns the figure of one trial. The first round warms them up."""
    entrants = {"cairn": own, **others}
    figures = {name: [] for name in entrants}
    for _ in range(rounds + 1):
        for name, trial in entrants.items():
            figures[name].append(trial())
    print(title)
    for name, (_, *values) in figures.items():
        ratio = statistics.median(a / b for a, b in zip(figures["cairn"][1:], values, strict=True))
        print(
            f"  {name:34}{statistics.median(values):9.4g} {unit} ({min(values):.4g} to {max(values):.4g}), cairn/this {ratio:.3g}",
            flush=True,
        )


def open_run(directory, **options):
    return cairn.open(directory, log_level=logging.WARNING, **options)


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(dir=".") as folder:
        yield Path(folder)
    os.sync()


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def gibibyte():
    return {f"layer{i}": torch.randn(2048, 2048) for i in range(64)}


def change(tensors):
    for tensor in tensors.values():
        tensor[0, 0] += 1


@contextlib.contextmanager
def saving_run(tensors):
    """Yields a function that ends a step, and returns the times until the next batch and until the step is committed."""
    with scratch() as folder, open_run(folder, save_every=1, keep=1) as run:
        run.track("model", tensors)
        batches = run.batches(cairn.Loader(range(9), epochs=None))
        next(batches)

        def save_step():
            change(tensors)
            start = time.perf_counter()
            blocked = timed(lambda: next(batches))
            while not any(folder.glob(f"checkpoints/step-*0{run.step}.*/manifest.json")):
                time.sleep(0.005)
            committed = time.perf_counter() - start
            while len(list(folder.glob("checkpoints/*"))) > 1:  # It prunes.
                time.sleep(0.05)
            os.sync()
            return blocked, committed

        yield save_step


def blocked(rounds):
    tensors = gibibyte()
    stager = DefaultStager(StagingOptions(False, False, False, False))

    def with_dcp():
        with scratch() as folder:
            start = time.perf_counter()
            future = dcp.async_save(tensors, checkpoint_id=folder, async_stager=stager)
            seconds = time.perf_counter() - start
            future.result()
        return seconds

    with saving_run(tensors) as save_step:
        contest("trainer blocked by a save of 1 GiB", "s", rounds, lambda: save_step()[0], dcp=with_dcp)


def save(rounds):
    tensors = gibibyte()

    def in_scratch(work):
        with scratch() as folder:
            return timed(lambda: work(folder))

    def write(folder):
        with open(folder / "plain", "wb", buffering=0) as file:
            file.writelines(tensor.numpy() for tensor in tensors.values())
            os.fsync(file.fileno())

    with saving_run(tensors) as save_step:
        contest(
            "durable save of 1 GiB",
            "s",
            rounds,
            lambda: save_step()[1],
            dcp=partial(in_scratch, lambda folder: dcp.save(tensors, checkpoint_id=folder, no_dist=True)),  # It syncs its files.
            write_and_fsync=partial(in_scratch, write),
        )


def load(rounds):
    tensors = gibibyte()
    with scratch() as folder:
        with open_run(folder / "cairn", max_steps=1) as run:
            run.track("model", tensors)
            for _ in run.batches(cairn.Loader(range(9))):
                change(tensors)
        dcp.save(tensors, checkpoint_id=folder / "dcp", no_dist=True)

        def with_cairn():
            with open_run(folder / "cairn") as run:
                run.track("model", tensors)
                return timed(lambda: run.start(cairn.Loader(range(9))))

        def with_dcp():
            return timed(lambda: dcp.load(tensors, checkpoint_id=folder / "dcp", no_dist=True))

        def fill_shared_memory():
            with mmap.mmap(-1, 1 << 30) as memory:
                return timed(lambda: torch.frombuffer(memory, dtype=torch.uint8).fill_(1))

        contest("load of 1 GiB, which only cairn verifies", "s", 2 * rounds, with_cairn, dcp=with_dcp, new_shared_memory=fill_shared_memory)


def rate(batches, size):
    """Returns thousands of samples a second, from the second batch on."""
    batches = iter(batches)
    next(batches)
    start = time.perf_counter()
    for count, _ in enumerate(batches, 1):
        if (seconds := time.perf_counter() - start) >= SECONDS:
            return count * size / seconds / 1000
    raise AssertionError("the data has ended")


def cairn_rate(data, size=BATCH, **options):
    with scratch() as folder, open_run(folder) as run:
        run.track("nothing", {})
        return rate(run.batches(cairn.Loader(data, size, shuffle=7, epochs=None, **options)), size)


def torchdata_rate(data, size=BATCH, **options):
    loader = StatefulDataLoader(data, size, shuffle=True, persistent_workers=bool(options.get("num_workers")), **options)
    return rate(itertools.chain.from_iterable(itertools.repeat(loader)), size)


class Rows:
    """The Dataset that one would write for a file of tokens."""

    def __init__(self):
        self.rows = np.asarray(np.memmap("tokens.bin", np.uint16, "r")).reshape(-1, LENGTH)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        return torch.from_numpy(self.rows[i].astype(np.int64))


class GatheredRows(Rows):
    """The fastest that there is: a batch is one gather."""

    def __getitems__(self, ids):
        return torch.from_numpy(self.rows.take(ids, axis=0).astype(np.int64))


class Images:
    """A random crop and flip of a small picture, as for CIFAR."""

    def __init__(self):
        self.images = torch.randint(256, (50_000, 3, 32, 32), dtype=torch.uint8)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        x, y, flip = torch.randint(8, (3,)).tolist()
        image = torch.nn.functional.pad(self.images[i], (4, 4, 4, 4))[:, y : y + 32, x : x + 32]
        return ((image.flip(2) if flip % 2 else image).float() / 255 - 0.5) / 0.25, i % 10


def write_tokens():
    np.random.default_rng(7).integers(50_000, size=128 << 20, dtype=np.uint16).tofile("tokens.bin")


def tokens(rounds):
    import grain

    def with_grain(size):
        rows = grain.MapDataset.source(Rows().rows).shuffle(7).repeat().batch(size).map(lambda b: torch.from_numpy(b.astype(np.int64)))
        return rate(rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)), size)

    write_tokens()
    for size in (BATCH, LARGE_BATCH):
        contest(
            f"shuffled tokens as int64 tensors, in batches of {size}",
            "thousand samples/s",
            rounds,
            partial(cairn_rate, cairn.tokens("tokens.bin", seq_len=LENGTH, no_target=True), size),
            torchdata=partial(torchdata_rate, Rows(), size),
            torchdata_with_getitems=partial(torchdata_rate, GatheredRows(), size, collate_fn=lambda batch: batch),
            grain=partial(with_grain, size),
        )


def dataset(rounds):
    write_tokens()
    for data, size, workers in itertools.product((Images(), Rows()), (BATCH, LARGE_BATCH), (0, 2)):
        contest(
            f"the Dataset {type(data).__name__}, in batches of {size}, with {workers} workers",
            "thousand samples/s",
            rounds,
            partial(cairn_rate, data, size, num_workers=workers),
            torchdata=partial(torchdata_rate, data, size, num_workers=workers),
        )


SAMPLES = 10**8
CONSUMED = SAMPLES * 9 // 10


class Ids:
    def __len__(self):
        return SAMPLES

    def __getitems__(self, ids):
        return ids


def stateful_ids():
    return StatefulDataLoader(Ids(), BATCH, shuffle=True, generator=torch.Generator().manual_seed(7), collate_fn=list)


def first_batch_of_torchdata(state):
    start = time.perf_counter()
    loader = stateful_ids()
    loader.load_state_dict(state)
    batch = next(iter(loader))
    return time.perf_counter() - start, batch


def first_batch_of_cairn(folder):
    start = time.perf_counter()
    with open_run(folder) as run:
        run.track("nothing", {})
        next(run.batches(cairn.Loader(Ids(), BATCH, shuffle=7, collate_fn=list)))
        return time.perf_counter() - start


def state_of_torchdata():
    loader = stateful_ids()
    batches = iter(loader)
    for _ in itertools.islice(batches, CONSUMED // BATCH):
        pass
    return loader.state_dict(), next(batches)


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def resume(rounds):
    """From making the loader to the first batch, in a new process whose imports are done. torchdata is timed once."""
    state, expected = in_new_process(state_of_torchdata)
    peer, batch = in_new_process(first_batch_of_torchdata, state)
    assert batch == expected
    with scratch() as folder:
        for steps in (1, 2):
            with open_run(folder, max_steps=steps) as run:
                run.track("nothing", {})
                list(run.batches(cairn.Loader(Ids(), BATCH, shuffle=7, collate_fn=list)))
            if steps == 1:
                subprocess.run([BINARY, "skip", folder, "--steps", f"2-{CONSUMED // BATCH - 1}"], check=True, capture_output=True)
        assert f"position {CONSUMED}" in subprocess.check_output([BINARY, "dump", folder], text=True)
        contest("resume at 90% of 10^8 samples", "s", rounds, lambda: in_new_process(first_batch_of_cairn, folder), torchdata=lambda: peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".", help="selects the benchmarks by name")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(cairn.__file__).parent.parent)
    folder = tempfile.mkdtemp()
    os.chdir(folder)
    os.environ["CAIRN_CACHE_DIR"] = os.path.join(folder, "cache")
    try:
        for benchmark in (blocked, save, load, tokens, dataset, resume):
            if re.search(args.pattern, benchmark.__name__):
                benchmark(args.rounds)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
