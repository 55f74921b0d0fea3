"""These need a GPU."""

import pytest
import torch
from conftest import command, open_run
from torch import nn

import cairn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_a_resume_is_exact():
    def train(directory, steps):
        torch.manual_seed(0)
        points = torch.randn(64, 8)
        model = nn.Sequential(nn.Linear(8, 32), nn.Dropout(0.5), nn.Linear(32, 1)).to("cuda", torch.bfloat16)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        with open_run(directory, max_steps=steps) as run:
            run.track("model", model)
            run.track("optimizer", optimizer)
            for x in run.batches(cairn.Loader(points, 4, num_workers=1, pin_memory=True)):
                assert x.is_pinned()
                model(x.to("cuda", torch.bfloat16)).sum().backward()
                optimizer.step(), optimizer.zero_grad()

    train("run", 3), train("run", 8), train("unbroken", 8)
    command("diff", "run", "unbroken")


def test_a_save_waits_for_queued_work_and_goes_through_pinned_memory():
    weights = torch.zeros(2048, 2048, device="cuda").t()
    with open_run(max_steps=1) as run:
        run.track("weights", weights)
        for _ in run.batches(cairn.Loader(range(9))):
            torch.cuda._sleep(10**9)
            weights += 1
        assert run._sidecar.tensors.tensor(0, weights).is_pinned()
    with open_run() as run:
        run.track("weights", weights.zero_())
        run.start(cairn.Loader(range(9)))
    assert weights.eq(1).all()
