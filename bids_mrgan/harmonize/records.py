"""Dataclasses of tensors to named arrays, and back. A field is a tensor, such a dataclass, a list of those, or None."""

from dataclasses import fields
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import torch

from .storage import Arrays, nest, unnest

T = TypeVar("T")


def to_arrays(record: Any) -> Arrays:
    parts = (
        enumerate(record) if isinstance(record, list) else ((f.name, getattr(record, f.name)) for f in fields(record))
    )
    arrays = {}
    for name, value in parts:
        if isinstance(value, torch.Tensor):
            arrays[str(name)] = value.numpy()
        elif value is not None:
            arrays |= nest(str(name), to_arrays(value))
    return arrays


def from_arrays(kind: type[T], arrays: Arrays) -> T:
    values: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        inner, part = unnest(name, arrays), (get_args(hint) or (hint,))[0]
        if name in arrays:
            values[name] = torch.tensor(arrays[name])
        elif get_origin(hint) is list:
            count = len({key.partition("/")[0] for key in inner})
            values[name] = [from_arrays(part, unnest(str(i), inner)) for i in range(count)]
        elif inner:
            values[name] = from_arrays(part, inner)
    return kind(**values)
