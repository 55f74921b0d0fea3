"""The library leaves its host as it found it, and never hangs it."""

import gc
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
import torch
from conftest import children_of, is_running, open_run, python, saved, wait_until

import cairn


@pytest.fixture
def run():
    with open_run() as run:
        run.track("count", {"n": 0})
        yield run


def sidecar_of(run):
    return run._sidecar._process.pid


def test_ctrl_c_is_a_keyboard_interrupt_at_once(start):
    process = start(python("train.py", "run", "--hang-at", 9), stderr=subprocess.STDOUT)
    assert "9\n" in process.stdout
    children = children_of(process.pid)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == -signal.SIGINT
    assert process.stdout.read().endswith("KeyboardInterrupt\n")
    assert not any(map(is_running, children))
    assert saved()["step"] == 7


def test_ctrl_c_within_a_call_leaves_a_run_that_can_be_closed(run):
    class Stuck(list):
        def __getitem__(self, _):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        next(run.batches(cairn.Loader(Stuck([0]))))
    with pytest.raises(cairn.Error, match="interrupted"):
        run.attach("late", b"")
    run.close()
    assert not is_running(sidecar_of(run))


def test_the_programs_handlers_are_called_and_given_back(run):
    calls = []
    numbers = (signal.SIGTERM, signal.SIGUSR1)

    def handler(number, _):
        calls.append(number)
        run.log("signals", len(calls))

    def loop():
        for x in run.batches(cairn.Loader(range(9))):
            signal.raise_signal(signal.SIGTERM if x == 2 else signal.SIGUSR1)

    before = [signal.signal(number, handler) for number in numbers]
    try:
        with pytest.raises(cairn.Preempted) as preempted:
            loop()
        run.close()
        assert [signal.getsignal(number) for number in numbers] == [handler, handler]
    finally:
        list(map(signal.signal, numbers, before))
    assert calls == [signal.SIGUSR1, signal.SIGUSR1, signal.SIGTERM]
    assert (preempted.value.code, run.step) == (75, 3)


def test_a_signal_does_not_wait_for_data_that_is_stuck(run):
    def samples():
        yield from range(3)
        threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGTERM]).start()
        time.sleep(1000)

    with pytest.raises(cairn.Preempted):
        list(run.batches(cairn.Loader(samples)))
    assert saved()["step"] == run.step == 3


def test_a_fork_has_the_usual_signals_and_cannot_disturb_the_run(run):
    def close_and_sleep(ready):
        run.close()
        ready.set()
        time.sleep(1000)

    context = multiprocessing.get_context("fork")
    for _ in run.batches(cairn.Loader(range(2))):
        fork = context.Process(target=close_and_sleep, args=[ready := context.Event()])
        fork.start()
        assert ready.wait(30)
        fork.terminate()
        fork.join(30)
        assert fork.exitcode == -signal.SIGTERM
    assert saved()["step"] == 2


def test_a_dead_child_is_an_exception(run):
    batches = run.batches(cairn.Loader(range(9), num_workers=1))
    next(batches)
    os.kill(sidecar_of(run), signal.SIGKILL)
    with pytest.raises(cairn.Error, match=r"child process has died \(signal 9\)"):
        next(batches)
    run.close()
    assert not multiprocessing.active_children()


def test_nothing_is_left_after_close():
    def held():
        gc.collect()
        return set(children_of(os.getpid())), len(os.listdir("/proc/self/fd")), "cairn-" in Path("/proc/self/maps").read_text()

    before = held()
    with open_run() as run:
        run.track("weights", weights := torch.zeros(9))
        for _ in run.batches(cairn.Loader(range(3))):
            weights += 1
    assert held() == before


def test_the_workers_of_loaders_that_are_gone_do_not_pile_up(run):
    for _ in run.batches(cairn.Loader(range(4))):
        run.evaluate("val", cairn.Loader(range(2), num_workers=1), lambda x: {"x": x})
        assert len(multiprocessing.active_children()) == 1


def test_a_signal_while_the_workers_start_leaves_none_behind(run):
    def signal_soon(_):
        os.kill(os.getppid(), signal.SIGTERM)

    with pytest.raises(cairn.Preempted):
        list(run.batches(cairn.Loader(range(9), epochs=None, num_workers=2, worker_init_fn=signal_soon)))
    run.close()
    assert not multiprocessing.active_children()


def test_a_run_goes_on_after_an_evaluation_has_failed(run):
    for _ in run.batches(cairn.Loader(range(2))):
        with pytest.raises(ZeroDivisionError):
            run.evaluate("val", cairn.Loader(range(2)), lambda _: 1 // 0)
    assert saved()["step"] == 2


def test_the_channel_has_no_name(run):
    run.start(cairn.Loader(range(3)))
    links = [str(path.readlink()) for path in Path(f"/proc/{sidecar_of(run)}/fd").iterdir()]
    (inode,) = (link[len("socket:[") : -1] for link in links if link.startswith("socket:"))
    (row,) = (row for row in map(str.split, Path("/proc/net/unix").read_text().splitlines()) if row[6] == inode)
    assert row[7:] == []
    assert sum(link.startswith("/memfd:") for link in links) == 2
    assert not any(link.startswith("/dev/shm") for link in links)


def test_a_second_job_is_told_the_trainers_pid(run):
    with pytest.raises(cairn.Error, match=rf"is in use by .* \(pid {os.getpid()} on"):
        open_run()


def test_other_threads_may_log_and_beat(run):
    def log():
        for _ in range(200):
            run.heartbeat(), run.log("other", 1)

    for _ in run.batches(cairn.Loader(range(200))):
        if run.step == 0:
            (thread := threading.Thread(target=log)).start()
        if run.batch.last:
            thread.join()
    assert saved()["metrics"]["other"] == 1


def test_a_break_is_warned_of():
    def leave():
        with open_run() as run:
            run.track("count", {})
            for _ in run.batches(cairn.Loader(range(9))):
                break

    with pytest.warns(UserWarning, match="left in step 1"):
        leave()


def test_stop_saves_and_a_second_loop_is_refused(run):
    data = cairn.Loader(range(9))
    for x in run.batches(data):
        if x == 4:
            run.stop()
    assert saved()["step"] == run.step == 5
    with pytest.raises(cairn.Error, match="only one loop"):
        run.batches(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_steps": -1}, "cannot be negative"), ({"keep_best": 1}, "KeepBest and BestBy"), ({"storage": "ftp://x/y"}, "ftp")],
)
def test_bad_options_have_cairns_messages(options, message):
    before = children_of(os.getpid())
    with pytest.raises(cairn.Error, match=message):
        open_run(**options)
    wait_until(lambda: children_of(os.getpid()) == before)
