"""A trainer on several ranks. Rank 0 writes what it has restored, and what it ends with, to files."""

import argparse
import contextlib
import logging
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import cairn

parser = argparse.ArgumentParser()
parser.add_argument("directory")
parser.add_argument("mode", choices=["ddp", "fsdp", "tensor", "alone"])
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--random", action="store_true")
parser.add_argument("--preempt-at", type=int)
args = parser.parse_args()


class Centered(nn.Module):
    """Its buffer is each rank's own, and feeds the forward pass."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(33))

    def forward(self, x):
        self.mean.lerp_(x.detach().mean(0), 0.1)
        return x - self.mean


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
points = torch.utils.data.TensorDataset(torch.randn(240, 5), torch.randn(240, 2))
noise = [checkpoint_wrapper(nn.BatchNorm1d(33)), Centered(), nn.Dropout(0.2)] if args.random else []
model = nn.Sequential(nn.Linear(5, 33), *noise, nn.Tanh(), nn.Linear(33, 46), nn.Linear(46, 2))
torch.manual_seed(1 + rank)
if args.mode == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
if args.mode == "fsdp":
    fully_shard(model, mesh=init_device_mesh("cpu", (world,)))
if args.mode == "tensor":
    mesh = init_device_mesh("cpu", (world // 2, 2), mesh_dim_names=("data", "tensor"))
    parallelize_module(model, mesh["tensor"], {"2": ColwiseParallel(), "3": RowwiseParallel()})
    fully_shard(model, mesh=mesh["data"])
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def write(name, **more):
    tensors = {}
    for i, p in enumerate(model.parameters()):
        for key, t in {"weight": p.detach(), **optimizer.state.get(p, {})}.items():
            tensors[f"{i}.{key}"] = t.full_tensor() if isinstance(t, DTensor) else t
    generators = [None] * world
    dist.all_gather_object(generators, torch.get_rng_state())
    if rank == 0:
        torch.save({"tensors": tensors, "generators": generators, **more}, f"{args.directory}.{name}.pt")


with cairn.open(args.directory, max_steps=args.steps, save_every=1000, log_level=logging.WARNING) as run:
    run.track("optimizer", optimizer)
    run.track("model", model)
    data = cairn.Loader(cairn.source(points).shuffle_window(7, 3), batch_size=12, epochs=None)
    run.start(data)
    write("restored")
    for x, y in run.batches(data):
        updates = run.batch.step % args.accumulate == 0
        if args.mode == "fsdp":
            model.set_requires_gradient_sync(updates)
        with contextlib.nullcontext() if updates or args.mode != "ddp" else model.no_sync():
            loss = nn.functional.mse_loss(model(x), y)
            loss.backward()
        if updates:
            optimizer.step(), optimizer.zero_grad()
        run.log("loss", loss)
        if args.random and args.mode == "fsdp" and updates:
            with torch.no_grad():
                model(x)  # This leaves the parameters unsharded.
        if run.batch.step == args.preempt_at and rank == world - 1:
            os.kill(os.getpid(), 15)
    scores = run.evaluate("val", cairn.Loader(range(25), batch_size=12), lambda ids: {"mean": ids.double().mean()})
    write("final", scores=scores)
dist.destroy_process_group()
