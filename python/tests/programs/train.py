"""A trainer that draws from all three generators, in its data and in its steps. It prints each step."""

import argparse
import hashlib
import logging
import random
import time

import numpy as np
import torch
from torch import nn

import cairn


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, i):
        return torch.linspace(0, i / 100, 8) + torch.rand(8) * random.random() + np.random.rand(), i % 2


def train(directory, steps=40, workers=2, save_every=7, pause=0.0, hang_at=0, on_step=print):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=100)
    with cairn.open(directory, save_every=save_every, max_steps=steps, log_level=logging.WARNING) as run:
        run.track("model", model)
        run.track("optimizer", optimizer)
        run.track("scheduler", scheduler)
        for x, y in run.batches(cairn.Loader(Noisy(), batch_size=12, shuffle=1, epochs=None, num_workers=workers)):
            loss = nn.functional.cross_entropy(model(x), y) * (1 + random.gauss() / 10 + np.random.randn() / 10)
            loss.backward()
            optimizer.step(), scheduler.step(), optimizer.zero_grad()
            run.log("loss", loss)
            on_step(run.batch.step)
            time.sleep(1000 if run.batch.step == hang_at else pause)
    return hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values())).hexdigest()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory")
    for flag, kind in {"steps": int, "workers": int, "save-every": int, "pause": float, "hang-at": int}.items():
        parser.add_argument(f"--{flag}", type=kind, default=argparse.SUPPRESS)
    print(train(**vars(parser.parse_args()), on_step=lambda step: print(step, flush=True)))
