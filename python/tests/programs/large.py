"""Dies just after it has begun to save a large state, with a fork of its own that lives on."""

import os
import signal
import sys
import time

import torch

import cairn

weights = torch.zeros(64 << 20)
with cairn.open(sys.argv[1], save_every=1) as run:
    run.track("weights", weights)
    for _ in run.batches(cairn.Loader(range(9))):
        if run.step == 1:
            if (fork := os.fork()) == 0:
                time.sleep(60)
                os._exit(0)
            print(fork, flush=True)
            sys.stdin.readline()
            weights.fill_(-1)
            os.kill(os.getpid(), signal.SIGKILL)
        weights += 1
