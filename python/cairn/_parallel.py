"""Which ranks get which samples."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

import torch
import torch.distributed as dist

from ._tensors import is_dtensor
from ._values import Json

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

Group: TypeAlias = "dist.ProcessGroup | DeviceMesh"


def distributed_place() -> dict[str, int]:
    """Without torch.distributed, the sidecar takes the rank and the world size from the launcher's variables."""
    if dist.is_available() and dist.is_initialized():
        return {"rank": dist.get_rank(), "world": dist.get_world_size()}
    return {}


def data_place(rank: int, world: int, given: "Group | None", modules: Iterable[torch.nn.Module]) -> Json:
    """Returns this rank's place among those that divide a batch, or None if all ranks do."""
    if given is not None:
        ranks = dist.get_process_group_ranks(given) if isinstance(given, dist.ProcessGroup) else given.mesh.flatten().tolist()
        return {"rank": ranks.index(rank), "world": len(ranks), "repeats": 0 not in ranks}
    alike = _tensor_parallel_ranks(modules)
    if len(alike) < 2:
        return None
    # They are one dimension of a mesh of all ranks. The place is the rank's index without that dimension.
    size, stride = len(alike), alike[1] - alike[0]
    return {"rank": rank // (stride * size) * stride + rank % stride, "world": world // size, "repeats": rank != alike[0]}


def _tensor_parallel_ranks(modules: Iterable[torch.nn.Module]) -> list[int]:
    """Returns the ranks with which parallelize_module has this one compute. They have to see the same samples."""
    for module in (inner for outer in modules for inner in outer.modules()):
        if any(getattr(hook, "__qualname__", "").startswith("distribute_module.") for hook in module._forward_pre_hooks.values()):
            for parameter in module.parameters():
                if is_dtensor(parameter):  # FSDP2 puts its own dimensions first.
                    return dist.get_process_group_ranks(parameter.device_mesh.get_group(parameter.device_mesh.ndim - 1))
    return []
