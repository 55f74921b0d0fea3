"""Iterables and other loaders, wrapped."""

import itertools
import multiprocessing
import random

import pytest
import torch
from conftest import command, open_run
from test_datasets import Drawing, consume
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import cairn


class Shuffled(IterableDataset):
    def __iter__(self):
        return iter(random.sample(range(37), 37))


class Cursor:
    """Counts what it reads."""

    def __init__(self, length=40):
        self.length, self.at, self.reads = length, 0, 0

    def __iter__(self):
        while self.at < self.length:
            self.at, self.reads = self.at + 1, self.reads + 1
            yield self.at
        self.at = 0

    def state_dict(self):
        return {"at": torch.tensor(self.at)}

    def load_state_dict(self, state):
        self.at = state["at"].item()


class Reshuffled:
    """Has a generator of its own, which goes on from epoch to epoch."""

    def __init__(self):
        self.rng, self.left = random.Random(0), []

    def __iter__(self):
        self.left = self.left or self.rng.sample(range(6), 6)
        while len(self.left) > 1:
            yield self.left.pop()
        self.left = []

    def state_dict(self):
        return {"rng": self.rng.getstate(), "left": self.left}

    def load_state_dict(self, state):
        self.rng.setstate(state["rng"])
        self.left = state["left"]


def stateful(**options):
    return StatefulDataLoader(range(9), 3, shuffle=True, generator=torch.Generator().manual_seed(0), **options)


def rows(batches):
    return [batch.tolist() for batch in batches]


LOADERS = {
    "iterable": lambda: cairn.Loader(Shuffled(), 10, epochs=3, transform=lambda x: x + random.random()),
    "cursor": lambda: cairn.Loader(Cursor(), 8, epochs=2),
    "cursor with whole chunks": lambda: cairn.Loader(Cursor(33), 11, epochs=2),
    "reshuffled": lambda: cairn.Loader(Reshuffled(), 1, epochs=3),
    "function": lambda: cairn.Loader(lambda: (torch.rand(2) for _ in range(3)), epochs=2),
    "generator": lambda: cairn.Loader((x for x in range(50)), 9),
    "dataloader": lambda: cairn.Loader(DataLoader(Drawing(), 16, shuffle=True, num_workers=1), epochs=2),
    "dataloader with a generator": lambda: cairn.Loader(DataLoader(range(9), 3, shuffle=True, generator=torch.Generator()), epochs=2),
    "stateful": lambda: cairn.Loader(stateful(), epochs=3),
    "stateful with workers": lambda: cairn.Loader(stateful(num_workers=2), epochs=2),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_a_resume_after_every_step_gives_the_batches_of_an_unbroken_run(kind):
    want = rows(consume(LOADERS[kind](), directory="unbroken"))
    assert len(want) >= 6
    assert [rows(consume(LOADERS[kind](), steps=n + 1))[0] for n in range(len(want))] == want
    assert not multiprocessing.active_children()


def test_a_stateful_iterable_is_not_read_again():
    consume(cairn.Loader(Cursor(10_000), 100), steps=50)
    (batch,) = consume(cairn.Loader(cursor := Cursor(10_000), 10), steps=51)
    assert batch.tolist() == list(range(5001, 5011))
    assert cursor.reads < 300


def test_a_state_that_leaves_something_out_is_refused_and_can_be_replayed():
    class Buffered(Cursor):
        def __iter__(self):
            samples = super().__iter__()
            while buffer := list(itertools.islice(samples, 10)):
                yield from reversed(buffer)

    first = rows(consume(cairn.Loader(Buffered(), 4), steps=7))
    with pytest.raises(cairn.Error, match="replay=True"):
        consume(cairn.Loader(Buffered(), 4))
    assert first + rows(consume(cairn.Loader(Buffered(), 4, replay=True))) == rows(cairn.Loader(Buffered(), 4))


def test_each_epoch_has_another_order():
    sampler = DistributedSampler(range(20), num_replicas=1, rank=0)
    for loader in (DataLoader(range(20), 20, sampler=sampler), DataLoader(range(20), 20, shuffle=True)):
        first, second = rows(cairn.Loader(loader, epochs=2))
        assert first != second
        assert sorted(first) == sorted(second)


def test_an_iterable_that_gives_other_samples_is_refused():
    consume(cairn.Loader(lambda: range(9)), steps=3)
    with pytest.raises(cairn.Error, match="has another content than before"):
        consume(cairn.Loader(lambda: range(1, 10)))


def test_an_iterators_own_error_is_raised_in_its_turn():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(cairn.Loader(6 // x for x in (3, 2, 1, 0)))
    assert seen == [2, 3, 6]


def test_an_iterable_that_reuses_its_memory_is_refused():
    buffer = torch.zeros(1)
    with pytest.raises(cairn.Error, match="overwrites what it has yielded"):
        list(cairn.Loader(lambda: map(buffer.fill_, range(3))))


def test_an_iterator_has_only_one_epoch():
    with pytest.raises(cairn.Error, match="can be read only once"):
        list(cairn.Loader(iter(range(3)), epochs=2))


@pytest.mark.parametrize("data", [lambda: lambda: range(1, 2001), lambda: Cursor(2000)])
def test_a_long_skip(data):
    consume(cairn.Loader(data(), 5), steps=2)
    command("skip", "run", "--steps", "4-300")
    assert rows(consume(cairn.Loader(data(), 5), steps=4)) == [[11, 12, 13, 14, 15], [1501, 1502, 1503, 1504, 1505]]


def test_an_iterable_is_evaluated_from_its_start_each_time():
    validation = cairn.Loader(DataLoader(range(10), 8))
    with open_run() as run:
        run.track("nothing", {})
        for _ in run.batches(cairn.Loader(range(2))):
            assert run.evaluate("val", validation, lambda x: {"mean": x.double().mean()}) == {"mean": 4.5}


def test_several_ranks_have_to_say_who_splits(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2"), monkeypatch.setenv("RANK", "1")
    with pytest.raises(cairn.Error, match="needs split_by_rank"):
        next(iter(cairn.Loader(Cursor(), 4, epochs=None)))
    assert next(iter(cairn.Loader(Cursor(), 4, epochs=None, split_by_rank=False))).tolist() == [2, 4]
    assert next(iter(cairn.Loader(Cursor(), 4, epochs=None, split_by_rank=True))).tolist() == [1, 2]
