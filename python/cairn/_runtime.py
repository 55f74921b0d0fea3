"""The state that nobody thinks of tracking, and that each rank has a copy of its own of.

Each such tensor is stored with a row for every rank, which lets the world size change. The start of its
name says what it is:

    random          a global generator
    switched        which training and requires_grad flags of a module the loop has changed
    buffer          a module's buffer, such as running statistics
    own_gradient    a gradient that has been neither applied nor averaged over the ranks
    gradient        a sharded one that has not been applied; it has shards in place of rows
    zero_gradient   only says that a gradient is zero and not None, which decides whether its parameter is updated
"""

from collections.abc import Iterable, Mapping

import torch

from . import _gradients
from ._generators import Generators
from ._modules import TrackedModule, TrackedOptimizer
from ._tensors import Piece, Stored, Tensors, piece_of


class Runtime:
    def __init__(
        self,
        rank: int,
        world: int,
        devices: Iterable[torch.device],
        modules: Mapping[str, TrackedModule],
        optimizers: Mapping[str, TrackedOptimizer],
    ) -> None:
        self.generators = Generators(devices)
        self._rank, self._world, self._modules, self._optimizers = rank, world, modules, optimizers
        self._applied = {name: _gradients.Applied(o.optimizer) for name, o in optimizers.items()}
        self._loaded: dict[str, tuple[Stored, torch.Tensor]] = {}

    def begin_step(self) -> None:
        for applied in self._applied.values():
            applied.in_this_step = False

    def close(self) -> None:
        for applied in self._applied.values():
            applied.hook.remove()

    def _buffers(self) -> Tensors:
        return {f"{item}.{name}": t for item, module in self._modules.items() for name, t in module.own_buffers().items()}

    def _parameters(self) -> dict[str, tuple[torch.Tensor, _gradients.Applied]]:
        return {f"{item}.{name}": (p, self._applied[item]) for item, o in self._optimizers.items() for name, p in o.parameters().items()}

    def _candidates(self) -> Tensors:
        return {f"{item}.{name}": p for item, o in self._optimizers.items() for name, p in o.candidates().items()}

    def _sharded(self) -> dict[int, _gradients.Sharded]:
        return _gradients.sharded_in(tracked.module for tracked in self._modules.values())

    def _row(self, tensor: torch.Tensor) -> Piece:
        return Piece(tensor.detach().unsqueeze(0), (self._world, *tensor.shape), (self._rank,) + (0,) * tensor.ndim)

    def pieces(self) -> dict[str, Piece]:
        pieces = {f"random.{name}": self._row(state) for name, state in self.generators.states().items()}
        pieces |= {f"switched.{name}": self._row(module.switched()) for name, module in self._modules.items()}
        if self._world > 1:
            pieces |= {f"buffer.{name}": self._row(buffer) for name, buffer in self._buffers().items()}
        sharded = self._sharded()
        for name, (parameter, applied) in self._parameters().items():
            gradient = parameter.grad
            if id(parameter) in sharded and (own := _gradients.unreduced(sharded[id(parameter)])) is not None:
                pieces[f"own_gradient.{name}"] = self._row(own)
            if gradient is None:
                continue
            if not applied.is_spent(gradient):
                piece = piece_of(gradient, f"the gradient of {name}")
                is_plain = type(gradient) is torch.Tensor
                pieces[f"own_gradient.{name}" if is_plain else f"gradient.{name}"] = self._row(piece.local) if is_plain else piece
            elif not gradient.is_sparse:
                pieces[f"zero_gradient.{name}"] = Piece(torch.empty(0, device="cpu"))
        return pieces

    def destinations(self, stored: Mapping[str, Stored]) -> dict[str, Piece]:
        """Returns the pieces to fill before apply is called."""
        parameters, pieces = self._candidates(), {}
        self._loaded.clear()
        for name, s in stored.items():
            kind, _, rest = name.partition(".")
            if kind.endswith("gradient") and rest not in parameters:
                continue
            if kind in ("random", "switched", "buffer") or (kind == "own_gradient" and s.shape[0] == self._world):
                tensor = Stored(s.dtype, torch.Size((1, *s.shape[1:]))).empty()
                row = self._rank if self._rank < s.shape[0] else 0
                pieces[name] = Piece(tensor, tuple(s.shape), (row,) + (0,) * (tensor.ndim - 1))
            else:
                tensor = s.empty(parameters[rest] if kind == "gradient" else None)
                pieces[name] = piece_of(tensor, name)
            self._loaded[name] = s, tensor
        return pieces

    def apply(self) -> None:
        """Is called once the tracked objects are restored."""
        parameters, buffers, sharded = self._candidates(), self._buffers(), self._sharded()
        for name, (stored, tensor) in sorted(self._loaded.items(), key=lambda entry: entry[0].startswith("own")):
            match name.split(".", 1):
                case "random", rest:
                    self.generators.restore(rest, tensor, None if self._rank < stored.shape[0] else self._rank)
                case "switched", rest if rest in self._modules:
                    self._modules[rest].switch(tensor[0])
                case "buffer", rest if rest in buffers and buffers[rest].shape == tensor[0].shape:
                    buffers[rest].copy_(tensor[0])
                case "zero_gradient", rest:
                    parameters[rest].grad = torch.zeros_like(parameters[rest])
                case "gradient", rest:
                    parameters[rest].grad = tensor
                case "own_gradient", rest:
                    # The ranks are going to take the mean, so on another world size each can start from that.
                    own = tensor.mean(0) if len(tensor) > 1 else tensor[0]
                    _gradients.add(parameters[rest], own, sharded.get(id(parameters[rest])))
        self.forget()

    def forget(self) -> None:
        self._loaded.clear()
