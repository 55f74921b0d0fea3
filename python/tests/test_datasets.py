"""Map-style data sets, with all that DataLoader's users expect."""

import logging
import multiprocessing
import random

import numpy as np
import pytest
import torch
from conftest import command, open_run
from torch.utils.data import Subset, get_worker_info

import cairn


class Drawing:
    """Draws numbers only for some samples."""

    def __init__(self, every=1, offset=0):
        self.every, self.offset = every, offset

    def __len__(self):
        return 48

    def __getitem__(self, i):
        draws = [random.random(), np.random.rand(), torch.rand(1).item()] if i % self.every == self.every - 1 else [0, 0, 0]
        return torch.tensor([i + self.offset, *draws], dtype=torch.float64)


def consume(data, steps=None, directory="run"):
    with open_run(directory, max_steps=steps) as run:
        run.track("nothing", {})
        return list(run.batches(data))


@pytest.mark.parametrize("dataset", [Drawing(), Drawing(every=23), Subset(Drawing(), range(48))])
def test_a_samples_randomness_depends_on_neither_workers_nor_batch_size(dataset):
    def samples(**options):
        return torch.cat(list(cairn.Loader(dataset, shuffle=5, epochs=2, **options)))

    want = samples(batch_size=4)
    assert torch.equal(want, samples(batch_size=4, num_workers=2))
    assert torch.equal(want, samples(batch_size=7, num_workers=1, prefetch_factor=1))
    assert sorted(want[:48, 0].tolist()) == sorted(want[48:, 0].tolist()) == list(range(48))
    drawn = want[:, 1:][want[:, 1:] > 0]
    assert len(drawn.unique()) == len(drawn) > 0
    assert not torch.equal(want, samples(batch_size=4, seed=1))


def test_a_generator_may_be_made_from_the_samples_seed():
    batches = cairn.Loader(range(9), 3, transform=lambda _: np.random.default_rng(torch.initial_seed()).random())
    assert len(torch.cat(list(batches)).unique()) == 9


def test_spawned_workers_give_the_same():
    want = torch.cat(list(cairn.Loader(Drawing(), 16)))
    assert torch.equal(want, torch.cat(list(cairn.Loader(Drawing(), 16, num_workers=1, multiprocessing_context="spawn"))))


@pytest.mark.parametrize("workers", [0, 1])
def test_loading_leaves_the_trainers_generators_alone(workers):
    def draws(batches):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return [(random.random(), np.random.rand(), torch.rand(1).item()) for _ in batches]

    assert draws(cairn.Loader(Drawing(), 16, num_workers=workers)) == draws(range(3))


def test_collate_fn_getitems_and_worker_info():
    class Opened:
        def __len__(self):
            return 5

        def __getitems__(self, ids):
            return [(self.handle, i) for i in ids]

    def open_handle(worker):
        get_worker_info().dataset.handle = f"worker {worker}"

    batches = list(cairn.Loader(Opened(), 3, num_workers=1, worker_init_fn=open_handle, collate_fn=tuple))
    assert batches == [tuple(("worker 0", i) for i in ids) for ids in ([0, 1, 2], [3, 4])]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 2])
def test_each_sample_is_read_in_its_own_epoch(workers):
    class Epochs(list):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __getitem__(self, _):
            return self.epoch

    data = cairn.Loader(Epochs(range(3)), 2, shuffle=1, epochs=3, num_workers=workers)
    assert [batch.tolist() for batch in data] == [[0, 0], [0, 1], [1, 1], [2, 2], [2]]
    assert len(data) == 5


def test_defaults_are_those_of_a_dataloader():
    rows = [{"x": torch.tensor([i]), "name": str(i)} for i in range(5)]
    assert repr(list(cairn.Loader(rows, 2, shuffle=False))) == repr(list(torch.utils.data.DataLoader(rows, 2)))
    assert len(list(cairn.Loader(rows, 2, drop_last=True))) == 2
    assert [x.item() for x in cairn.Loader(range(9), shuffle=0)] != list(range(9))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_sample_raises_its_own_error_and_can_be_skipped(workers):
    class Holed(list):
        def __getitem__(self, i):
            return {0: 0, 1: 1, 2: 2, 4: 4}[i]

    with pytest.raises(KeyError, match="in sample 3"):
        consume(cairn.Loader(Holed(range(5)), num_workers=workers))
    assert not multiprocessing.active_children()
    command("skip", "run", "--sample", 3)
    assert torch.cat(consume(cairn.Loader(Holed(range(5)), num_workers=workers))).tolist() == [0, 1, 2, 4]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_changed_data_set_is_refused_until_it_is_accepted(workers):
    consume(cairn.Loader(Drawing(), 4), steps=2)
    with pytest.raises(cairn.Error, match="has changed, or is not repeatable"):
        consume(cairn.Loader(Drawing(offset=100), 4, num_workers=workers))
    command("accept", "run")
    assert consume(cairn.Loader(Drawing(offset=100), 8, num_workers=workers), steps=3)[0][:, 0].tolist() == list(range(108, 116))


def test_data_that_is_random_on_purpose():
    def data():
        return cairn.Loader(range(9), transform=lambda _: random.SystemRandom().random(), nondeterministic=True)

    consume(data(), steps=2)
    assert len(consume(data())) == 7


def test_data_sets_can_be_mixed_and_split():
    train, validation = cairn.source(range(100, 120)).split(0.25, seed=1)
    mixed = cairn.mix({"low": (cairn.source(range(10)).repeat(), 3), "high": (train.repeat(), 1)})
    with cairn.open("run", max_steps=1, log_level=logging.ERROR) as run:
        run.track("nothing", {})
        for batch in run.batches(cairn.Loader(mixed, 120)):
            assert run.batch.sources == ["high" if x >= 100 else "low" for x in batch]
            assert run.batch.sources.count("low") == 90
    assert {x.item() for x in cairn.Loader(validation)} == set(range(100, 120)) - set(batch.tolist())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cairn.Loader("train.jsonl"), "takes no path"),
        (lambda: cairn.Loader(3), "is no data"),
        (lambda: cairn.Loader([1], 0), "at least 1"),
        (lambda: cairn.Loader([1], epochs=0), "at least 1"),
        (lambda: cairn.Loader([1], shuffle=-1), "seed must be"),
        (lambda: cairn.Loader(iter([1]), shuffle=1), "takes no shuffle"),
        (lambda: cairn.Loader(iter([1]), num_workers=1), "depends on its workers"),
        (lambda: cairn.Loader(torch.utils.data.DataLoader([1]), 2), "makes batches already"),
        (lambda: cairn.read("x", colums=["a"]), "no option 'colums'"),
        (lambda: cairn.read("x").pack(8), "pack needs documents"),
        (lambda: cairn.concat(cairn.read("x"), cairn.tokens("y")), "of one kind"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
