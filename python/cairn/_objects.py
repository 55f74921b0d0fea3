"""The kinds of object that a run can track. Each gives its state, and says where a load is to put it."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import torch
from torch import nn

from . import _values
from ._errors import Error
from ._tensors import Piece, Stored, piece_of

Tensors: TypeAlias = dict[str, torch.Tensor]


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...  # noqa: ANN401

    def load_state_dict(self, state: Any, /) -> object: ...  # noqa: ANN401


Trackable: TypeAlias = Stateful | torch.Tensor | dict[Any, Any] | torch.Generator | np.random.Generator | random.Random


class Tracked:
    """An object whose state is any tree of tensors and values. A load gives it new tensors."""

    def __init__(self, get: Callable[[], object], put: Callable[[Any], object]) -> None:
        self._get, self._put = get, put

    def flatten(self) -> tuple[str, Tensors]:
        """Returns the state as JSON, and the tensors that the JSON names."""
        return _flatten(self._get())

    def pieces(self) -> tuple[str, dict[str, Piece]]:
        values, tensors = self.flatten()
        return values, {name: piece_of(tensor, name) for name, tensor in tensors.items()}

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        """Returns the tensors to load into. They do not change until the whole checkpoint has been verified."""
        _, current = self.flatten()
        return {name: s.empty(current.get(name)) for name, s in stored.items()}

    def restore(self, values: str, loaded: Tensors) -> None:
        self._put(_unflatten(values, loaded))


def _flatten(state: object) -> tuple[str, Tensors]:
    tensors: Tensors = {}
    names: dict[int, str] = {}

    def put(tensor: torch.Tensor, path: str) -> str | list[str]:
        if id(tensor) not in names:
            while path in tensors:
                path += "'"
            names[id(tensor)], tensors[path] = path, tensor
        return names[id(tensor)] if tensor.is_cpu else [names[id(tensor)], tensor.device.type]

    return _values.dumps(state, put), tensors


def _unflatten(values: str, loaded: Tensors) -> Any:  # noqa: ANN401
    def get(reference: str | list[str]) -> torch.Tensor:
        if isinstance(reference, str):
            return loaded[reference]
        name, device = reference
        if loaded[name].is_cpu and torch.get_device_module(device).is_available():
            loaded[name] = loaded[name].to(device)
        return loaded[name]

    return _values.loads(values, get)


class TrackedDict(Tracked):
    """A dict whose tensors others may hold too, such as an optimizer. They are filled in place."""

    def __init__(self, state: dict[Any, Any]) -> None:
        super().__init__(lambda: dict(state), lambda saved: (state.clear(), state.update(saved)))  # type: ignore[func-returns-value]

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        return _in_place(stored, self.flatten()[1], fixed=lambda name, t: t.requires_grad)


class TrackedTensor(Tracked):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(lambda: {"value": tensor}, lambda _: None)

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        return _in_place(stored, self.flatten()[1], fixed=lambda name, t: True)


def _in_place(stored: Mapping[str, Stored], current: Tensors, fixed: Callable[[str, torch.Tensor], bool]) -> Tensors:
    """Returns the current tensors where they fit, and new ones elsewhere. Those that are fixed have to fit."""
    into = {}
    for name, s in stored.items():
        tensor = current.get(name)
        if tensor is not None and s.fits(tensor):
            into[name] = tensor
        elif tensor is not None and not nn.parameter.is_lazy(tensor) and fixed(name, tensor):
            raise Error(f"{name} is {s.dtype} {list(s.shape)} in the checkpoint, but {tensor.dtype} {list(tensor.shape)} in the program")
        else:
            into[name] = s.empty(tensor)
    return into


def plain_name(key: str) -> str:
    """Leaves out what torch.compile adds."""
    return key.replace("_orig_mod.", "")


class TrackedModule(Tracked):
    """A module's tensors have the names of its state_dict, without those of DDP and torch.compile."""

    def __init__(self, module: nn.Module, *, strict: bool) -> None:
        while isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel) or hasattr(module, "_orig_mod"):
            if isinstance(module, nn.parallel.DistributedDataParallel):
                _fix_buckets(module)
            module = module.get_submodule("_orig_mod" if hasattr(module, "_orig_mod") else "module")
        self.module, self._strict = module, strict

    def flatten(self) -> tuple[str, Tensors]:
        state = {plain_name(key): value for key, value in self.module.state_dict().items()}
        values, inner = _flatten({key: v for key, v in state.items() if not isinstance(v, torch.Tensor)})
        return values, inner | {key: v for key, v in state.items() if isinstance(v, torch.Tensor) and not nn.parameter.is_lazy(v)}

    def pieces(self) -> tuple[str, dict[str, Piece]]:
        # Each rank updates its own running statistics, and DDP then replaces them with rank 0's.
        buffers = {plain_name(name) for name, _ in self.module.named_buffers(remove_duplicate=False)}
        values, tensors = self.flatten()
        return values, {name: piece_of(t, name, from_rank_zero=name in buffers) for name, t in tensors.items()}

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        parameters = {plain_name(name) for name, _ in self.module.named_parameters(remove_duplicate=False)}
        return _in_place(stored, self.flatten()[1], fixed=lambda name, t: self._strict and name in parameters)

    def restore(self, values: str, loaded: Tensors) -> None:
        others = _unflatten(values, loaded)
        inner = _flatten(others)[1]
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

    def __init__(self, optimizer: torch.optim.Optimizer, known_names: Callable[[], Mapping[int, str]]) -> None:
        self.optimizer, self._known_names = optimizer, known_names
        # Unless it is set when a step ends, the gradients are still being accumulated.
        self.stepped = False
        self.hook = optimizer.register_step_post_hook(self._note_step)

    def _note_step(self, *_: object) -> None:
        self.stepped = True

    def parameters(self) -> Tensors:
        """Returns them in order. One that is in no tracked module goes by its number."""
        known = self._known_names()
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
        return _flatten(
            state
            | {
                "state": dict(sorted(((names.get(i, i), s) for i, s in state["state"].items()), key=lambda pair: str(pair[0]))),
                "param_groups": [
                    {key: group[key] for key in sorted(group) if key != "param_names"} | {"params": sorted(own)}
                    for group, own in zip(state["param_groups"], groups, strict=True)
                ],
            }
        )

    def destinations(self, stored: Mapping[str, Stored]) -> Tensors:
        parameters = {f"state.{name}": p for name, p in self.parameters().items()}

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
        state, parameters, groups = _unflatten(values, loaded), self.parameters(), self._names_by_group()
        numbers = {name: number for number, name in enumerate(parameters)}
        if len(groups) != len(state["param_groups"]):
            raise Error(f"it has {len(state['param_groups'])} groups of parameters in the checkpoint, but {len(groups)} in the program")
        for i, (group, own) in enumerate(zip(state["param_groups"], groups, strict=True)):
            if differing := sorted(set(group["params"]) ^ set(own)):
                raise Error(f"its group {i} has other parameters than in the checkpoint, such as {differing[:5]}")
            group["params"] = [numbers[name] for name in own]
        by_name = state["state"]
        self.optimizer.load_state_dict(state | {"state": {numbers.get(name, name): s for name, s in by_name.items()}})
        # load_state_dict casts to the type of the parameter, which would round the float32 state of one in bfloat16.
        for name, parameter in parameters.items():
            for key, saved in by_name.get(name, {}).items():
                now = self.optimizer.state[parameter].get(key)
                if isinstance(saved, torch.Tensor) and isinstance(now, torch.Tensor) and now.dtype != saved.dtype:
                    self.optimizer.state[parameter][key] = saved.to(now.device)


def tracked(thing: Trackable, known_names: Callable[[], Mapping[int, str]], *, strict: bool) -> Tracked:
    match thing:
        case nn.Module():
            return TrackedModule(thing, strict=strict)
        case torch.optim.Optimizer() if hasattr(thing, "_optimizer_step_post_hooks"):  # A wrapper may lack them.
            return TrackedOptimizer(thing, known_names)
        case Stateful():
            return Tracked(thing.state_dict, thing.load_state_dict)
        case torch.Tensor():
            return TrackedTensor(thing)
        case dict():
            return TrackedDict(thing)
        case torch.Generator():
            return Tracked(
                lambda: thing.get_state().numpy().tobytes(), lambda s: thing.set_state(torch.frombuffer(bytearray(s), dtype=torch.uint8))
            )
        case np.random.Generator():
            return Tracked(lambda: thing.bit_generator.state, lambda s: setattr(thing.bit_generator, "state", s))
        case random.Random():
            return Tracked(thing.getstate, thing.setstate)
    raise TypeError(f"cannot track a {type(thing).__name__}: it needs state_dict and load_state_dict, or put it into a dict")
