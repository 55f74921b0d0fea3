"""Several ranks, with gloo."""

import subprocess
import sys

import pytest
import torch
from conftest import command, python, saved


def on_ranks(world, directory, *args, code=0):
    command("run", "--dir", directory, "--ranks", world, "--restarts", 0, "--", *python("parallel.py", directory, *args), code=code)
    return [torch.load(f"{directory}.{name}.pt") for name in ("restored", "final")] if code == 0 else None


def assert_equal(a, b, **tolerance):
    torch.testing.assert_close(a["tensors"], b["tensors"], **tolerance or {"rtol": 0, "atol": 0})


def test_ddp_on_three_ranks_is_exact_after_one_is_preempted():
    flags = ["ddp", "--random", "--steps", 400, "--accumulate", 3]
    on_ranks(3, "run", *flags, "--preempt-at", 4, code=75)
    assert 4 <= saved()["step"] < 400
    _, resumed = on_ranks(3, "run", *flags)
    _, unbroken = on_ranks(3, "unbroken", *flags)
    assert_equal(resumed, unbroken)
    assert resumed["scores"] == {"mean": pytest.approx(12)}


@pytest.mark.parametrize("mode", ["ddp", "fsdp"])
def test_another_world_size_restores_all_and_trains_alike(mode):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
        "--no-python",
    ]
    subprocess.run([*torchrun, *python("parallel.py", "run", mode, "--steps", 3, "--accumulate", 2)], check=True, timeout=300)
    on_two = torch.load("run.final.pt")

    restored, on_three = on_ranks(3, "run", mode, "--steps", 6, "--accumulate", 2)
    assert_equal(restored, on_two)
    assert len(on_two["tensors"]) == 6 * 4
    assert all(map(torch.equal, restored["generators"], on_two["generators"]))
    assert len({g.numpy().tobytes() for g in restored["generators"]}) == 3

    restored, alone = on_ranks(1, "run", "alone", "--steps", 8, "--accumulate", 2)
    assert_equal(restored, on_three)
    assert_equal(alone, on_ranks(1, "unbroken", "alone", "--steps", 8, "--accumulate", 2)[1], rtol=0, atol=1e-5)


def test_tensor_parallel_ranks_get_the_same_samples():
    on_ranks(4, "run", "tensor", "--steps", 3)
    on_ranks(4, "run", "tensor", "--steps", 5)
    on_ranks(1, "unbroken", "alone", "--steps", 5)
    for directory in ("run", "unbroken"):
        command("skip", directory, "--steps", "6-7")
    _, resumed = on_ranks(2, "run", "tensor", "--steps", 7)
    assert_equal(resumed, on_ranks(1, "unbroken", "alone", "--steps", 7)[1], rtol=0, atol=1e-5)
    assert resumed["scores"] == {"mean": pytest.approx(12)}


def test_the_drill_finds_fsdp_exact():
    assert command(
        "drill", "--ranks", 2, "--steps", 6, "--", *python("parallel.py", "run", "fsdp", "--random", "--accumulate", 2)
    ).startswith("exact")


def test_ranks_that_drift_apart_are_refused():
    said = command("run", "--dir", "run", "--ranks", 2, "--restarts", 0, "--", *python("parallel.py", "run", "alone"), code=1)
    assert "differs, though it is saved once for all" in said
