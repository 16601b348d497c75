"""Records as they travel: JSON and msgpack."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict

import msgpack
import orjson

from guidance.records import Anatomy, Record, State


class Status(TypedDict):
    """How a room is doing. It names no patient and no file."""

    type: Literal["status"]
    online: bool
    receiving: bool  # False withdraws the overlay
    room: str
    live: NotRequired[bool]  # False while every frame is a repeat or a replay
    state: NotRequired[State | None]
    case: NotRequired[str]  # random, and new for each patient
    withheld: NotRequired[bool]  # the source still shows a picture of the last case
    anatomy: NotRequired[str | None]
    tree: NotRequired[str | None]
    recording: NotRequired[bool]
    warning: NotRequired[str | None]  # about the CT, until someone answers it
    offer: NotRequired[bool]  # an interrupted case can be resumed
    problem: NotRequired[str | None]  # the latest refusal or fault, for a few seconds
    frames: NotRequired[int]
    skipped: NotRequired[int]
    late: NotRequired[int]
    refused: NotRequired[int]
    commands: NotRequired[int]
    clients: NotRequired[int]


def to_json(record: Any) -> bytes:
    """UTF-8 with no line break. NumPy values become lists and numbers, and NaN becomes null."""
    return orjson.dumps(record, default=_as_list, option=orjson.OPT_SERIALIZE_NUMPY)


def to_msgpack(record: Any) -> bytes:
    return msgpack.packb(record, default=_as_list)


def _as_list(array: Any) -> Any:
    return array.tolist()


@dataclass(frozen=True, eq=False)
class Encoded:
    """A record with its encodings, each made at most once however many peers want it."""

    record: Record | Status

    @property
    def type(self) -> Literal["anatomy", "overlay", "status"]:
        return self.record["type"]

    @cached_property
    def json(self) -> bytes:
        return to_json(self.record)

    @cached_property
    def msgpack(self) -> bytes:
        return to_msgpack(self.record)


NO_ANATOMY = Encoded(Anatomy(type="anatomy", id="none", source="none", branches=[]))
