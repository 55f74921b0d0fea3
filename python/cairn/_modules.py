"""Modules and optimizers."""

from collections.abc import Callable, Mapping

import torch
from torch import nn

from ._errors import Error
from ._objects import Tracked, flatten, in_place, unflatten
from ._tensors import Piece, Stored, Tensors, piece_of

# A larger buffer, such as a quantized weight, is not stored for each rank, and so has to be equal on all.
_MAX_OWN_BUFFER = 16 << 20


def plain_name(key: str) -> str:
    """Leaves out what torch.compile and activation checkpointing add."""
    return key.replace("_orig_mod.", "").replace("_checkpoint_wrapped_module.", "")


class TrackedModule(Tracked):
    """A module's tensors have the names of its state_dict, without those of DDP and torch.compile."""

    def __init__(self, module: nn.Module, *, strict: bool) -> None:
        while isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel) or hasattr(module, "_orig_mod"):
            if isinstance(module, nn.parallel.DistributedDataParallel):
                _fix_buckets(module)
            module = module.get_submodule("_orig_mod" if hasattr(module, "_orig_mod") else "module")
        self.module, self._strict = module, strict
        self._first_switches = self._switches()

    def flatten(self) -> tuple[str, Tensors]:
        state = {plain_name(key): value for key, value in self.module.state_dict().items()}
        values, inner = flatten({key: v for key, v in state.items() if not isinstance(v, torch.Tensor)})
        return values, inner | {key: v for key, v in state.items() if isinstance(v, torch.Tensor) and not nn.parameter.is_lazy(v)}

    def start(self) -> None:
        self._first_switches = self._switches()

    def _switches(self) -> torch.Tensor:
        flags = [m.training for m in self.module.modules()] + [p.requires_grad for p in self.module.parameters()]
        return torch.tensor(flags, dtype=torch.int8, device="cpu")

    def switched(self) -> torch.Tensor:
        """Returns 1 or -1 for each training and requires_grad that the program has turned on or off since the start."""
        now = self._switches()
        return now - self._first_switches if now.shape == self._first_switches.shape else torch.zeros_like(now)

    def switch(self, switched: torch.Tensor) -> None:
        flags = [(m, "training") for m in self.module.modules()] + [(p, "requires_grad") for p in self.module.parameters()]
        if len(flags) == len(switched):  # Otherwise the model has been changed on purpose.
            for (owner, flag), change in zip(flags, switched.tolist(), strict=True):
                if change:
                    setattr(owner, flag, change > 0)

    def own_buffers(self) -> Tensors:
        """Returns the buffers that each rank may update by itself, as it does running statistics."""
        # Wrappers and hooks change the names in a state_dict, so this goes by memory.
        addresses = {t.data_ptr() for t in self.module.buffers() if type(t) is torch.Tensor and 0 < t.nbytes <= _MAX_OWN_BUFFER}
        tensors = self.flatten()[1] if addresses else {}
        return {name: t for name, t in tensors.items() if type(t) is torch.Tensor and t.data_ptr() in addresses}

    def pieces(self) -> tuple[str, dict[str, Piece]]:
        (values, tensors), own = self.flatten(), self.own_buffers()
        return values, {name: piece_of(t, name, from_rank_zero=name in own) for name, t in tensors.items()}

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        """A buffer may have another size by now, which is for the module to judge."""
        current = self.flatten()[1]
        parameters = {plain_name(name) for name, _ in self.module.named_parameters(remove_duplicate=False)}
        return in_place(stored, current, fixed=lambda name, t: self._strict and name in parameters)

    def restore(self, values: str, loaded: Tensors) -> None:
        others = unflatten(values, loaded)
        inner = flatten(others)[1]
        current = self.module.state_dict()
        keys = {plain_name(key): key for key in current}
        state = type(current)()
        state.update((keys.get(name, name), v) for name, v in (loaded | others).items() if name not in inner)
        if hasattr(current, "_metadata"):  # The versions of the submodules.
            vars(state)["_metadata"] = current._metadata
        self.module.load_state_dict(state, strict=self._strict)


def _fix_buckets(ddp: nn.parallel.DistributedDataParallel) -> None:
    """Has DDP sort its gradients into their buckets now, and not after its first step.

    From three ranks on, the order of a sum depends on a gradient's place in its bucket, so the first step
    after a resume would round otherwise. On GPUs, DDP's own order is what overlaps the sums with the backward pass.
    """
    if ddp.process_group.size() > 2 and ddp.device_type == "cpu" and not ddp.static_graph:
        ddp.reducer._push_all_rebuilt_params()
        ddp.reducer._rebuild_buckets()


class TrackedOptimizer(Tracked):
    """An optimizer's state goes by the names of its parameters, so their order may change."""

    def __init__(self, optimizer: torch.optim.Optimizer, in_modules: Callable[[], Tensors]) -> None:
        self.optimizer, self._in_modules = optimizer, in_modules
        self._first_groups = 0

    def start(self) -> None:
        self._first_groups = len(self.optimizer.param_groups)

    def candidates(self) -> Tensors:
        """Returns its parameters, and those that a restore may add to them."""
        return self._in_modules() | self.parameters()

    def parameters(self) -> Tensors:
        """Returns them in order. One that is in no tracked module goes by its number."""
        known = {id(p): name for name, p in self._in_modules().items()}
        each = (p for group in self.optimizer.param_groups for p in group["params"])
        return {known.get(id(p), str(number)): p for number, p in enumerate(each)}

    def _names_by_group(self) -> list[list[str]]:
        names = {id(p): name for name, p in self.parameters().items()}
        return [[names[id(p)] for p in group["params"]] for group in self.optimizer.param_groups]

    def flatten(self) -> tuple[str, Tensors]:
        state, groups = self.optimizer.state_dict(), self._names_by_group()
        names = {
            i: name for group, own in zip(state["param_groups"], groups, strict=True) for i, name in zip(group["params"], own, strict=True)
        }
        return flatten(
            state
            | {
                "first_groups": self._first_groups,
                "state": dict(sorted(((names.get(i, i), s) for i, s in state["state"].items()), key=lambda pair: str(pair[0]))),
                "param_groups": [
                    {key: group[key] for key in sorted(group) if key != "param_names"} | {"params": sorted(own)}
                    for group, own in zip(state["param_groups"], groups, strict=True)
                ],
            }
        )

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        parameters = {f"state.{name}": p for name, p in self.candidates().items()}

        def owner(name: str) -> torch.Tensor | None:
            while name and name not in parameters:
                name = name.rpartition(".")[0]
            return parameters.get(name)

        into = {}
        for name, s in stored.items():
            parameter = owner(name)
            is_count = name.endswith(".step") or (not s.shape and parameter is not None and not s.fits(parameter))
            into[name] = s.empty(None if is_count else parameter)
        return into

    def restore(self, values: str, loaded: Tensors) -> None:
        state, known = unflatten(values, loaded), self._in_modules()
        if state.pop("first_groups") == self._first_groups:  # Further groups were added in the loop, as when layers thaw.
            for group in state["param_groups"][self._first_groups :]:
                self.optimizer.add_param_group({"params": [known[name] for name in group["params"] if name in known]})
        parameters, groups = self.parameters(), self._names_by_group()
        numbers = {name: number for number, name in enumerate(parameters)}
        if len(groups) != len(state["param_groups"]):
            raise Error(f"it has {len(state['param_groups'])} groups of parameters in the checkpoint, but {len(groups)} in the program")
        for i, (group, own) in enumerate(zip(state["param_groups"], groups, strict=True)):
            if differing := sorted(set(group["params"]) ^ set(own)):
                raise Error(f"its group {i} has other parameters than in the checkpoint, such as {differing[:5]}")
            group["params"] = [numbers[name] for name in own]
        by_name = state["state"]
        self._load_keeping_groups(state | {"state": {numbers.get(name, name): s for name, s in by_name.items()}})
        # load_state_dict casts to the type of the parameter, which would round the float32 state of one in bfloat16.
        for name, parameter in parameters.items():
            for key, saved in by_name.get(name, {}).items():
                now = self.optimizer.state[parameter].get(key)
                if isinstance(saved, torch.Tensor) and isinstance(now, torch.Tensor) and now.dtype != saved.dtype:
                    self.optimizer.state[parameter][key] = saved.to(now.device)

    def _load_keeping_groups(self, state: dict[str, object]) -> None:
        """load_state_dict makes new groups, but the program may hold the old ones, or a learning rate that is a tensor."""
        groups = self.optimizer.param_groups
        self.optimizer.load_state_dict(state)
        for group, loaded in zip(groups, self.optimizer.param_groups, strict=True):
            for key, value in loaded.items():
                own = group.get(key)
                group[key] = own.copy_(value) if isinstance(own, torch.Tensor) and isinstance(value, torch.Tensor) else value
        self.optimizer.param_groups = groups
