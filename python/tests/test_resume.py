"""A job that is killed, preempted or repaired goes on as a Go job does."""

import csv
import io
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
from conftest import children_of, command, is_running, open_run, python, report, saved, wait_until
from programs.train import train

import cairn


def quietly(directory, **options):
    return train(directory, **{"on_step": lambda _: None, "workers": 0} | options)


def await_step(process, step):
    assert any(int(line) >= step for line in process.stdout)


def test_kills_at_any_instant_lead_to_the_weights_of_an_unbroken_run(start):
    rng = random.Random(1)
    for step, workers in [(3, 2), (14, 0), (22, 1), (35, 2)]:
        process = start(python("train.py", "run", "--workers", workers, "--pause", 0.002))
        await_step(process, step)
        time.sleep(rng.uniform(0, 0.008))
        children = children_of(process.pid)
        process.kill()
        wait_until(lambda children=children: not any(map(is_running, children)), seconds=4)
    assert quietly("run") == quietly("unbroken")
    assert [a["outcome"] for a in report("status", "run")["attempts"]][:3] == ["killed"] * 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_all_processes_saves_and_exits_75(start, number):
    process = start(python("train.py", "run", "--save-every", 1000, "--pause", 0.05))
    await_step(process, 5)
    assert f"pid {process.pid} " in command("status", "run")
    os.killpg(process.pid, number)
    assert process.wait() == 75
    status = report("status", "run")
    assert status["preempted"]
    assert 5 <= status["checkpoint"]["step"] == status["step"] < 40
    assert quietly("run") == quietly("unbroken")


def test_a_signal_within_a_step_saves_that_step():
    with pytest.raises(cairn.Preempted):
        quietly("run", on_step=lambda step: step == 9 and signal.raise_signal(signal.SIGTERM))
    assert saved()["step"] == 9


def test_the_drill_finds_it_exact():
    assert command("drill", "--steps", 12, "--", *python("train.py", "run")).startswith("exact")


def test_cairn_run_restarts_a_hang_and_keeps_its_python_stack():
    flags = ["--dir", "run", "--hang-timeout", "2s", "--restarts", 0]
    said = command("run", *flags, "--", *python("train.py", "run", "--hang-at", 30, "--pause", 0.1), code=1)
    assert "hung after step 29" in said  # and not before, though that took longer than the timeout
    assert any('train.py", line' in path.read_text() for path in Path("run/launches").glob("*stacks*"))


def test_rollback_skip_fork_metrics_and_export():
    unbroken = quietly("run")
    command("fork", "run", "fork", "--step", 28)
    assert quietly("fork") == unbroken
    command("diff", "run", "fork")

    command("rollback", "run", "--step", 35)
    steps = []
    assert quietly("run", on_step=steps.append) == unbroken
    assert steps == [36, 37, 38, 39, 40]
    assert [int(row["step"]) for row in csv.DictReader(io.StringIO(command("metrics", "run")))] == list(range(1, 41))

    command("rollback", "run", "--step", 35)
    command("skip", "run", "--steps", "36-37")
    assert quietly("run") != unbroken

    command("export", "run", "--out", "model")
    exported = safetensors.torch.load_file("model/model.safetensors")
    assert exported["3.weight"].shape == (2, 16)
    assert exported["1.num_batches_tracked"] == 40
    command("verify", "run")


def test_a_damaged_checkpoint_is_passed_over():
    quietly("run", steps=21)
    (newest,) = Path("run").glob("**/*21*/optimizer*.safetensors")
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    steps = []
    assert quietly("run", on_step=steps.append) == quietly("unbroken")
    assert steps[0] == 15


def test_the_draws_between_start_and_the_loop_do_not_count_after_a_resume():
    def draws(directory, steps):
        torch.manual_seed(0)
        seen = {"draws": []}
        with open_run(directory, max_steps=steps) as run:
            run.track("seen", seen)
            data = cairn.Loader(range(9))
            run.start(data)
            torch.rand(1)
            for _ in run.batches(data):
                seen["draws"].append(torch.rand(1).item())
        return seen["draws"]

    draws("run", 2)
    assert draws("run", 4) == draws("unbroken", 4)


def accumulate(step, backward, optimizer):
    backward()
    if step % 4 == 0:
        optimizer.step(), optimizer.zero_grad()


def update_first(_, backward, optimizer):
    optimizer.step(), optimizer.zero_grad(), backward()


def zero_last(_, backward, optimizer):
    backward(), optimizer.step(), optimizer.zero_grad(set_to_none=False)


def zero_first(_, backward, optimizer):
    optimizer.zero_grad(set_to_none=False), backward(), optimizer.step()


@pytest.mark.parametrize(("step", "stored"), [(accumulate, True), (update_first, True), (zero_last, False), (zero_first, False)])
def test_gradients_are_saved_only_if_a_later_step_applies_them(step, stored):
    def weights(directory, steps):
        torch.manual_seed(0)
        experts = torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)])
        optimizer = torch.optim.AdamW(experts.parameters(), lr=0.1)
        with open_run(directory, max_steps=steps) as run:
            run.track("model", experts)
            run.track("optimizer", optimizer)
            for x in run.batches(cairn.Loader(range(20))):
                step(run.batch.step, experts[x % 2](x.float()).sum().backward, optimizer)
        return [p.item() for p in experts.parameters()]

    weights("run", 6)
    assert ("own_gradient" in command("dump", "run")) == stored
    assert weights("run", 8) == weights("unbroken", 8)


def test_a_run_from_its_cursor_writes_each_result_once():
    def infer(fail_at):
        with open_run(resume="cursor") as run:
            out = run.output("squares.txt")
            for x in run.batches(cairn.Loader(range(5))):
                print(f"é{x.item() ** 2}", file=out)
                if x == fail_at:
                    raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        infer(fail_at=3)
    infer(fail_at=None)
    assert Path("run/output/squares.rank-0.txt").read_text().split() == ["é0", "é1", "é4", "é9", "é16"]


def test_a_restart_waits_for_the_save_of_a_dead_trainer(start):
    process = start(python("large.py", "run"), stdin=subprocess.PIPE)
    fork = int(process.stdout.readline())
    (sidecar,) = set(children_of(process.pid)) - {fork}
    process.stdin.close()
    process.wait()

    weights = torch.zeros(64 << 20)
    with open_run() as run:
        run.track("weights", weights)
        run.start(cairn.Loader(range(9)))
        assert run.step == 1
    assert weights.eq(1).all()
    assert not is_running(sidecar)
    assert is_running(fork)
    assert all(path.stat().st_size == 0 for path in Path(f"/proc/{fork}/fd").iterdir() if "memfd" in str(path.readlink()))
    os.kill(fork, signal.SIGKILL)
