"""What a C-arm sends over ZeroMQ: a msgpack map, then the pixels if it is a frame."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgpack
import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from guidance.errors import Refusal, bad_value
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, Signal
from guidance.wire.clocks import in_seconds
from guidance.wire.commands import Request, parse_command
from guidance.wire.pixels import Levels, check_size
from guidance.wire.zmtp import Part

MAX_HEADER_BYTES = 2**16
SMALL_HEADER_BYTES = 2**9  # its lists can claim under a megabyte in all
Time = Annotated[float, AfterValidator(in_seconds)]


class _FrameHeader(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)  # other keys are the sender's own business

    frame: Annotated[int, Field(ge=0, lt=2**53)]
    time_s: Time
    shape: tuple[int, int]
    dtype: Literal["uint8", "uint16", "int8", "int16", "uint32", "int32", "float32", "float64"]
    geometry: Geometry | None = None
    view: int = 0
    views: int = 1
    r_wave: bool = False


class _SignalHeader(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    signal: Literal["ecg", "respiration"]
    times_s: Annotated[list[Time], Field(min_length=1)]
    values: list[float]


def encode(message: Frame | Signal) -> list[Part]:
    if isinstance(message, Signal):
        samples = {"signal": message.kind, "times_s": message.times_s.tolist(), "values": message.values.tolist()}
        return [msgpack.packb(samples)]
    pixels = np.ascontiguousarray(message.pixels, message.pixels.dtype.newbyteorder("<"))
    header = {
        "frame": int(message.index),
        "time_s": float(message.time_s),
        "shape": pixels.shape,
        "dtype": pixels.dtype.name,
        "geometry": message.geometry.as_map(),
        "view": message.view,
        "views": message.views,
        "r_wave": bool(message.r_wave),
    }
    return [msgpack.packb(header), pixels.data.cast("B")]


def decode(parts: Sequence[Part], levels: Levels) -> Frame | Signal | Request:
    """A frame's pixels stay in the part that they came in."""
    header = _unpack(parts[0])
    if "command" in header:
        return parse_command(header | {"content": bytes(parts[1])} if len(parts) > 1 else header)
    try:
        if "signal" in header:
            return _signal(_SignalHeader.model_validate(header))
        stated = _FrameHeader.model_validate(header)
    except ValidationError as error:
        raise bad_value(error, "ZeroMQ header") from None
    try:
        return _frame(stated, parts, levels)
    except Refusal as refusal:
        raise Refusal(f"frame {stated.frame}: {refusal}") from None


def _unpack(part: Part) -> dict[str, Any]:
    if len(part) > MAX_HEADER_BYTES:
        raise Refusal(f"ZeroMQ header: it has {len(part)} bytes; the limit is {MAX_HEADER_BYTES}")
    try:
        if len(part) > SMALL_HEADER_BYTES:
            # Unpacking makes room for each list at the length that it claims, so first see that they are all there.
            unpacker = msgpack.Unpacker(max_buffer_size=MAX_HEADER_BYTES)
            unpacker.feed(part)
            unpacker.skip()
        header = msgpack.unpackb(part)
    except (ValueError, msgpack.UnpackException):
        header = None
    if not isinstance(header, dict):
        raise Refusal("ZeroMQ header: the first part is not a whole msgpack map")
    return header


def _signal(stated: _SignalHeader) -> Signal:
    if len(stated.times_s) != len(stated.values):
        raise Refusal(f"{stated.signal} signal: it has {len(stated.times_s)} times and {len(stated.values)} values")
    return Signal(stated.signal, np.array(stated.times_s), np.array(stated.values))


def _frame(stated: _FrameHeader, parts: Sequence[Part], levels: Levels) -> Frame:
    if len(parts) != 2:
        raise Refusal(f"a frame has two parts, a header and the pixels, and this has {len(parts)}")
    rows, columns = stated.shape
    check_size(rows, columns)
    dtype = np.dtype(stated.dtype).newbyteorder("<")
    if len(parts[1]) != rows * columns * dtype.itemsize:
        raise Refusal(
            f"{rows} by {columns} {stated.dtype} pixels take {rows * columns * dtype.itemsize} bytes, "
            f"but {len(parts[1])} came"
        )
    pixels = levels.grey(np.frombuffer(parts[1], dtype).reshape(rows, columns))
    geometry = stated.geometry or Geometry()
    return Frame(stated.frame, stated.time_s, pixels, geometry, stated.view, stated.views, stated.r_wave)
