"""Trains a small classifier on made-up points. Kill it at any time, and start it again.

python quickstart.py runs/quickstart
"""

import hashlib
import sys

import torch
from torch import nn
from torch.utils.data import Dataset

import cairn


class Points(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self) -> None:
        self.points = torch.randn(10_000, 16)
        self.labels = (self.points[:, 0] * self.points[:, 1] > 0).long()

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.points[index] + 0.05 * torch.randn(16), self.labels[index]  # with random augmentation


def main(directory: str, steps: int = 2000) -> None:
    torch.manual_seed(0)
    dataset = Points()
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    with cairn.open(directory, save_every=200, max_steps=steps) as run:
        run.track("model", model)
        run.track("optimizer", optimizer)
        run.track("scheduler", scheduler)
        data = cairn.Loader(dataset, batch_size=64, shuffle=42, epochs=None, num_workers=2)
        for points, labels in run.batches(data):
            loss = nn.functional.cross_entropy(model(points), labels)
            loss.backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            run.log("loss", loss)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print("weights", hashlib.sha256(weights.tobytes()).hexdigest())


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/quickstart")
