import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import cairn
from cairn._sidecar import BINARY

TESTS = Path(__file__).parent
ROOT = TESTS.parent.parent
torch.set_num_threads(1)  # as in the programs that the tests start, since the order of a sum depends on it


@pytest.fixture(autouse=True)
def _surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAIRN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(TESTS.parent))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def open_run(directory="run", **options):
    return cairn.open(directory, log_level=logging.WARNING, **options)


def command(*args, code=0):
    """Runs the cairn command, and returns what it has printed."""
    done = subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code == 0 else done.stdout + done.stderr


def report(*args):
    return json.loads(command(*args, "--json"))


def saved():
    """Describes the newest checkpoint."""
    return report("status", "run")["checkpoint"]


def python(script, *args):
    return [sys.executable, str(TESTS / "programs" / script), *map(str, args)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it has not happened in time"
        time.sleep(0.02)


def children_of(pid):
    return [int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture
def start():
    """Starts programs, each in a group of its own, and kills what is left of them after the test."""
    started = []

    def start(args, **options):
        started.append(subprocess.Popen(args, stdout=subprocess.PIPE, text=True, start_new_session=True, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.wait()
        process.stdout.close()
