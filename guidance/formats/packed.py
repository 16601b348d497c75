"""A session's messages as bytes, with nothing lost, so that handling them again gives the same results."""

from dataclasses import fields
from typing import Any, get_args

import msgpack
import numpy as np

from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Branch, Tree, TreeMotion
from guidance.messages import Message, Place

# An array is one item. A byte that opens a map or a list takes a hundred in memory.
MAX_ITEMS, MAX_LIST = 1_000_000, 25_000
CLASSES = {kind.__name__: kind for kind in (*get_args(Message), Place, Tree, Branch, TreeMotion)}


def pack(value: Any) -> bytes:
    """Plain msgpack: arrays and dataclasses are maps that name their class under "$"."""
    return msgpack.packb(value, default=_as_map)


def unpack(packed: bytes) -> Any:
    """Raises ValueError for bytes that `pack` did not write."""
    items = 0

    def counted(values: Any) -> Any:
        nonlocal items
        items += 1 + len(values)
        if items > MAX_ITEMS:
            raise ValueError(f"a stored message holds more than the limit of {MAX_ITEMS:,} items")
        return _from_map(values) if isinstance(values, dict) else values

    try:
        return msgpack.unpackb(packed, object_hook=counted, list_hook=counted, use_list=False, max_array_len=MAX_LIST)
    except (TypeError, KeyError, SyntaxError) as error:
        raise ValueError(f"a stored message is malformed ({error})") from None


def _as_map(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        flat = np.ascontiguousarray(value).reshape(-1)
        return {"$": "array", "dtype": value.dtype.str, "shape": value.shape, "data": flat.view(np.uint8).data}
    if isinstance(value, Geometry):
        return {"$": "Geometry", **value.as_map()}
    return {"$": type(value).__name__} | {field.name: getattr(value, field.name) for field in fields(value)}


def _from_map(values: dict[str, Any]) -> Any:
    match values.pop("$", None):
        case None:
            return values
        case "array":
            return np.frombuffer(values["data"], values["dtype"]).reshape(values["shape"]).copy()
        case "Geometry":
            return Geometry.parse(values)
        case name:
            return CLASSES[name](**values)
