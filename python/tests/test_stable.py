"""Stored runs depend on these values. They may not change after a release."""

import random

import numpy as np
import torch

import cairn
from cairn._digest import digest


def draws(_=None):
    return random.getrandbits(16), int(np.random.randint(2**16)), torch.randint(2**16, ()).item()


def test_the_random_numbers_of_samples():
    assert list(cairn.Loader(range(2), 2, transform=draws, collate_fn=lambda samples: [*samples, draws()])) == [
        [(40329, 14528, 63726), (9726, 9632, 49408), (4683, 14020, 39452)]
    ]
    assert list(cairn.Loader(lambda: map(draws, range(18)), 18, collate_fn=lambda samples: [samples[i] for i in (0, 16, 17)])) == [
        [(15915, 54598, 3608), (64176, 37174, 51800), (40641, 29415, 8761)]
    ]


def test_the_digest():
    batch = {"x": torch.arange(5000.0).view(50, 100), "y": (torch.ones(3, dtype=torch.bfloat16), np.arange(3), "é", b"\0", 1, 0.5, None)}
    assert digest(batch) == 4278098530
