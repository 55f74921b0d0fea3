"""State as JSON. Nothing is pickled, so reading it runs no code.

A value that JSON lacks is an object with one key, which starts with "$", such as {"$tuple": [0.9, 0.999]}.
"""

import base64
import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from ._errors import Error

# Decoded JSON. For the body of a message, the sidecar's types say what it holds.
Json: TypeAlias = Any
# Turns a tensor and its path into what stands for it in the JSON.
PutTensor: TypeAlias = Callable[[torch.Tensor, str], Json]

_FACTORIES = {f.__name__: f for f in (dict, list, set, int, float)}  # of a defaultdict
_DTYPES = {str(t): t for t in vars(torch).values() if isinstance(t, torch.dtype)}


def dumps(state: object, put: PutTensor | None = None) -> str:
    """Without put, the text holds the data of the tensors too."""
    return json.dumps(_encode(state, "", put or _inline), separators=(",", ":"))


def loads(text: str, get: Callable[[Json], torch.Tensor] | None = None) -> Any:  # noqa: ANN401 - It is whatever was saved.
    return json.loads(text, object_hook=lambda fields: _decode(fields, get or _from_inline))


def _encode(value: object, path: str, put: PutTensor) -> Json:
    def each(values: Any) -> list[Json]:  # noqa: ANN401
        return [_encode(v, _join(path, i), put) for i, v in enumerate(values)]

    def pairs(mapping: Mapping[object, object]) -> list[Json]:
        return [[_encode(k, path, put), _encode(v, _join(path, k), put)] for k, v in mapping.items()]

    # Only exact types pass: an Enum or a NamedTuple would come back as something else.
    kind = type(value)
    match value:
        case torch.Tensor():
            return {"$tensor": put(value, path)}
        case np.ndarray() if kind is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative:
            return {"$ndarray": put(torch.from_numpy(np.require(value, requirements=["C", "W"])), path)}
        case np.generic() if value.dtype.kind in "biuf" and value.itemsize <= 8:
            return {"$scalar": [value.dtype.name, _encode(value.item(), path, put)]}
        case None | bool() | int() | str() if kind in (type(None), bool, int, str):
            return value
        case float() if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        case bytes():
            return {"$bytes": base64.b64encode(value).decode()}
        case list() if kind is list:
            return each(value)
        case tuple() if kind in (tuple, torch.Size):
            return {f"${kind.__name__}": each(value)}
        case set() | frozenset() if kind in (set, frozenset):
            return {f"${kind.__name__}": sorted(each(value), key=repr)}
        case deque() if kind is deque:
            return {"$deque": [each(value), value.maxlen]}
        case dict() if kind is dict and all(type(k) is str and not k.startswith("$") for k in value):
            return dict(pairs(value))
        case dict() if kind in (dict, OrderedDict, Counter):
            return {f"${kind.__name__}": pairs(value)}
        case defaultdict() if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return {"$defaultdict": [getattr(value.default_factory, "__name__", ""), pairs(value)]}
        case torch.dtype() | torch.device():
            return {f"${kind.__name__}": str(value)}
    if hasattr(value, "load_state_dict"):
        raise Error(f"{path} is a {kind.__qualname__}: track it by itself")
    raise Error(
        f"{path or 'the state'} is a {kind.__module__}.{kind.__qualname__}, which cannot be saved without pickling: "
        "have state_dict return tensors, arrays, numbers, strings and bytes, in dicts, lists and tuples"
    )


def _join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


_DECODERS: dict[str, Callable[[Json], object]] = {
    "$scalar": lambda v: np.dtype(v[0]).type(v[1]),
    "$float": float,
    "$bytes": base64.b64decode,
    "$tuple": tuple,
    "$Size": torch.Size,
    "$set": set,
    "$frozenset": frozenset,
    "$deque": lambda v: deque(*v),
    "$dict": dict,
    "$OrderedDict": OrderedDict,
    "$Counter": lambda v: Counter(dict(v)),
    "$defaultdict": lambda v: defaultdict(_FACTORIES[v[0]], v[1]),
    "$dtype": _DTYPES.__getitem__,
    "$device": torch.device,
}


def _decode(fields: dict[str, Json], get: Callable[[Json], torch.Tensor]) -> object:
    match list(fields.items()) if len(fields) == 1 else None:
        case [("$tensor", value)]:
            return get(value)
        case [("$ndarray", value)]:
            return get(value).numpy()
        case [(str(tag), value)] if tag.startswith("$"):
            return _DECODERS[tag](value)
    return fields


def _inline(tensor: torch.Tensor, _path: str) -> Json:
    data = tensor.detach().reshape(-1).to("cpu", memory_format=torch.contiguous_format, copy=True).view(torch.uint8).numpy()
    return [str(tensor.dtype), list(tensor.shape), base64.b64encode(data.tobytes()).decode()]


def _from_inline(stored: Json) -> torch.Tensor:
    dtype, shape, data = stored
    tensor = torch.empty(shape, dtype=_DTYPES[dtype], device="cpu")
    tensor.reshape(-1).view(torch.uint8).numpy()[:] = np.frombuffer(base64.b64decode(data), np.uint8)
    return tensor
