"""What is tracked comes back as it was."""

import argparse
import collections
import copy
import enum
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import command, open_run, report
from torch import nn
from torch.optim import lr_scheduler

import cairn
from cairn import _values
from cairn._tensors import DTYPES


def steps(count, step=lambda: None, directory="run", marks=None, **things):
    """Goes on to a step. With no further step, it only restores."""
    with open_run(directory, max_steps=count) as run:
        for name, thing in things.items():
            run.track(name, thing, **marks or {})
        for _ in run.batches(cairn.Loader(range(99))):
            step()


def as_bytes(tensor):
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).tolist()


class Box:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_tensors_of_every_type_and_layout():
    saved = {name: torch.arange(48, dtype=torch.uint8).fmod(2).view(dtype) for name, dtype in DTYPES.items()}
    saved |= {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3), "strided": torch.randn(4, 6).t()[::2], "a.b": torch.ones(1)}
    saved |= {"expanded": torch.randn(1).expand(3), "inf": torch.tensor([torch.inf])}
    steps(1, box=Box({**saved, "a": {"b": torch.zeros(1)}}))
    steps(1, box=(box := Box()))
    assert box.state.pop("a")["b"] == 0
    assert {k: (t.dtype, t.shape, as_bytes(t)) for k, t in box.state.items()} == {
        k: (t.dtype, t.shape, as_bytes(t)) for k, t in saved.items()
    }


VALUES = [
    [None, True, 2**80, -0.0, 1e-320, float("inf"), float("nan"), "é\ud800", b"\xff", (1, (2,)), {3, 1}, frozenset("a")],
    {1: "a", (2, 3): "b", "$tuple": [1]},
    {"$float": "1"},
    collections.OrderedDict(b=1, a=2),
    collections.Counter([3, 3]),
    collections.defaultdict(list, a=[1]),
    collections.deque([1], 5),
    [np.float32(0.1), np.float64(0.1), np.int8(3), np.bool_(True), np.arange(6, dtype=np.uint16).reshape(2, 3).T, np.array(2.0)],
    [torch.bfloat16, torch.device("cpu"), torch.Size([1]), torch.tensor([[1.5]], dtype=torch.bfloat16), torch.zeros(0)],
]


def test_values_keep_their_types():
    steps(1, box=Box(VALUES))
    steps(1, box=(box := Box()))
    assert repr(box.state) == repr(VALUES) == repr(_values.loads(_values.dumps(VALUES)))


@pytest.mark.parametrize(
    "value", [object(), enum.IntEnum("E", "a").a, np.array([None]), torch.ones(2).to_sparse(), torch.ones(1, device="meta")]
)
def test_what_needs_pickling_is_refused_before_the_first_step(value):
    with pytest.raises(cairn.Error, match=r'in "box", inner\.0 is'):
        steps(1, step=pytest.fail, box=Box({"inner": [value]}))


def test_a_checkpoint_is_only_safetensors_and_json():
    steps(1, model=nn.Linear(2, 2), box=Box(VALUES))
    (folder,) = {path.parent for path in Path("run").glob("**/model*.safetensors")}
    assert {path.suffix for path in folder.iterdir() if not path.name.startswith("cairn.")} == {".safetensors", ".json"}


def tied(dtype=torch.bfloat16, tie=True):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)).to(dtype)
    if tie:
        model[1].weight = model[0].weight
    return model


def test_bf16_and_tied_weights():
    steps(1, model=(saved := tied()))
    steps(1, model=(loaded := tied()))
    assert loaded[1].weight is loaded[0].weight
    assert torch.equal(loaded[0].weight, saved[0].weight)
    command("export", "run", "--out", "out")
    assert all(
        torch.equal(t, saved[0].weight) and t.dtype == torch.bfloat16 for t in safetensors.torch.load_file("out/model.safetensors").values()
    )


@pytest.mark.parametrize(
    ("saved", "loaded", "message"),
    [
        (tied(tie=False), tied(), "ties 1.weight to 0.weight"),
        (tied(), tied(torch.float32), r"0.weight is torch.bfloat16 \[7, 4\] in the checkpoint, but torch.float32"),
        (nn.Linear(2, 2), nn.Linear(2, 3), r"\[2\] in the checkpoint, but torch.float32 \[3\]"),
        (nn.Linear(2, 2), nn.Linear(2, 2, bias=False), r"(?s)Unexpected key.*bias"),
        (nn.Linear(2, 2, bias=False), nn.Linear(2, 2), r"(?s)Missing key.*bias"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(saved, loaded, message):
    steps(1, model=saved)
    with pytest.raises(cairn.Error, match=message):
        steps(2, model=loaded)


def test_a_change_of_the_model_that_is_meant():
    steps(1, model=(saved := nn.Linear(2, 2, bias=False)), old=Box(1))
    with open_run() as run:
        run.track("model", loaded := nn.Linear(2, 2).double(), strict=False)
        run.track("new", new := Box(2), optional=True)
        run.drop("old")
        run.start(cairn.Loader(range(99)))
    assert torch.equal(loaded.weight, saved.weight.double())
    assert new.state == 2


def test_compiled_lazy_and_extra_state():
    class Extra(nn.Module):
        extra = None

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, state):
            self.extra = state

    saved = nn.Sequential(torch.compile(nn.Linear(3, 2)), Extra())
    saved[1].extra = {"t": torch.ones(2), "n": 3}
    steps(1, model=torch.compile(saved))
    steps(1, model=(loaded := nn.Sequential(nn.LazyLinear(2), Extra())))
    assert torch.equal(loaded[0].weight, saved[0].weight)
    assert repr(loaded[1].extra) == repr(saved[1].extra)


class Float32Momentum(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.sub_(self.state[p].setdefault("sum", torch.zeros(p.shape)).add_(p.grad, alpha=0.001).to(p.dtype))


@pytest.mark.parametrize(
    ("optimizer", "scheduler", "dtype"),
    [
        (torch.optim.AdamW, lambda o: lr_scheduler.LambdaLR(o, lambda n: 1 / (n + 1)), torch.float32),
        (lambda p: torch.optim.Adam(p, fused=True, amsgrad=True), lambda o: lr_scheduler.MultiStepLR(o, [2, 5]), torch.float32),
        (torch.optim.NAdam, lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2), torch.bfloat16),
        (
            torch.optim.Adafactor,
            lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 1)], [4]),
            torch.float32,
        ),
        (torch.optim.Adagrad, lambda o: lr_scheduler.CyclicLR(o, 0.1, 0.2, 2, cycle_momentum=False), torch.float64),
        (Float32Momentum, lr_scheduler.ConstantLR, torch.bfloat16),
    ],
)
def test_optimizers_and_schedulers_go_on_exactly_even_in_another_order(optimizer, scheduler, dtype):
    def train(directory, count, order=1):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)).to(dtype)
        o = optimizer(list(model.parameters())[::order])
        s = scheduler(o)

        def step():
            model(torch.randn(2, 3, dtype=dtype)).square().sum().backward()
            o.step(), s.step(), o.zero_grad()

        steps(count, step, directory, model=model, optimizer=o, scheduler=s)

    train("run", 3), train("run", 7, order=-1), train("unbroken", 7)
    command("diff", "run", "unbroken")


def test_what_the_loop_thaws_or_freezes_stays_so():
    def train(directory, count):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.BatchNorm1d(3), nn.Linear(3, 3))
        optimizer = torch.optim.AdamW(model[2].parameters(), lr=(rate := torch.tensor(0.1)))
        group = optimizer.param_groups[0]
        with open_run(directory, max_steps=count) as run:
            run.track("model", model)
            run.track("optimizer", optimizer)
            for _ in run.batches(cairn.Loader(range(9))):
                if run.batch.step == 2:
                    optimizer.add_param_group({"params": model[0].requires_grad_().parameters(), "lr": 0.01})
                    model[1].eval()
                rate *= 0.9
                group["weight_decay"] = run.step / 10
                model(torch.randn(4, 3)).square().sum().backward()
                optimizer.step(), model.zero_grad()

    train("run", 3), train("run", 5), train("run", 7), train("unbroken", 7)
    command("diff", "run", "unbroken")


def test_tensors_dicts_and_generators():
    def things(seed):
        weight = torch.full([2], float(seed), requires_grad=True)
        own = {"torch": torch.Generator().manual_seed(seed), "numpy": np.random.default_rng(seed), "python": random.Random(seed)}
        return {"tensor": torch.tensor([seed]), "dict": {"weight": weight, seed: seed}, **own}

    def draw(t):
        return t["tensor"].item(), repr(t["dict"]), torch.rand(1, generator=t["torch"]), t["numpy"].random(), t["python"].random()

    saved, loaded = things(1), things(2)
    weight = loaded["dict"]["weight"]
    steps(1, **saved), steps(1, **loaded)
    assert draw(loaded) == draw(saved)
    assert loaded["dict"]["weight"] is weight


def test_a_dict_is_restored_in_place_but_for_what_the_program_has_replaced():
    def train(directory, counts):
        for count in counts:
            torch.manual_seed(0)
            model, zeros, total, losses, none = nn.Linear(1, 1), torch.zeros(1), torch.zeros(1), [], []
            state = {"best": model.state_dict(), "hidden": zeros, "total": total, "log": {"losses": losses}, "last": none}
            with open_run(directory, max_steps=count) as run:
                run.track("model", model)
                run.track("state", state)
                for x in run.batches(cairn.Loader(range(9))):
                    model.weight.data += 1
                    state["hidden"], state["last"] = zeros if x == 5 else state["hidden"] + 1, [*none, x.item()]
                    total += x
                    losses.append(x.item())
                    if x == 1:
                        state["best"] = copy.deepcopy(model.state_dict())
        return repr((model.weight, zeros, total, losses, none, state))

    assert train("run", [1, 3, 4, 6, 8]) == train("unbroken", [8])


def test_each_save_holds_the_values_of_its_step_and_costs_one_copy(monkeypatch):
    weights, grown, copies = torch.zeros(4 << 20), Box([]), collections.Counter()
    write = cairn._memory.SharedMemory.write
    monkeypatch.setattr(cairn._memory.SharedMemory, "write", lambda m, pairs: write(m, [p for p in pairs if not count(p[1])]))

    def count(tensor):
        copies[run.step] += tensor.shape == weights.shape

    with open_run(save_every=1, keep=-1) as run:
        run.track("model", weights)
        run.track("grown", grown)
        for _ in run.batches(cairn.Loader(range(5))):
            weights += 1
            grown.state.append(torch.zeros(5 << 20))
    assert copies == dict.fromkeys(range(6), 1)
    for step in range(1, 6):
        command("export", "run", "--step", step, "--out", step)
        assert safetensors.torch.load_file(f"{step}/model.safetensors")["value"].eq(step).all()


def test_nan_is_refused_unless_it_is_allowed():
    weights = torch.zeros(3)
    with pytest.raises(cairn.Error, match="holds NaN"):
        steps(1, lambda: weights.fill_(torch.nan), model=weights)
    steps(1, lambda: weights.fill_(torch.nan), marks={"allow_nan": True}, model=weights.zero_())


def test_weights_that_never_change_are_refused_unless_they_are_frozen():
    with pytest.raises(cairn.Error, match="no tracked tensor has changed"):
        steps(5, lambda: torch.rand(1), model=nn.Linear(1, 1))
    steps(5, marks={"frozen": True}, model=nn.Linear(1, 1))


def test_settings_and_attached_files():
    def attempt(width):
        with open_run(max_steps=1) as run:
            run.configure(argparse.Namespace(model={"width": width}, hf_token="hush", sizes=[1, 2]), fixed=["model"])
            run.attach("config.json", "{}")
            run.track("net", nn.Linear(1, 1))
            list(run.batches(cairn.Loader(range(9))))

    attempt(8)
    with pytest.raises(cairn.Error, match=r"fixed setting has changed: model\.width"):
        attempt(9)
    assert not any(b"hush" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert report("export", "run", "--out", "out")["files"] == ["config.json", "model.safetensors"]


def test_evaluate_keeps_the_best():
    with open_run(keep=1, keep_best=1, best_by="val/loss") as run:
        run.track("box", Box(0))
        validation = cairn.Loader(range(10), batch_size=4, num_workers=1)
        for x in run.batches(cairn.Loader([3, 1, 2, 4])):
            scores = run.evaluate("val", validation, lambda ids, x=x: {"loss": ids.double().mean() * x, "first": (ids[0], 1)})
            assert scores == pytest.approx({"loss": 4.5 * x.item(), "first": 4})
    assert [c["step"] for c in report("ls", "run")["checkpoints"]] == [2, 4]
