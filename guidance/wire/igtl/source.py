"""What one connection's OpenIGTLink messages mean when they come from a C-arm, a grabber or PLUS."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, ValidationError

from guidance.arrays import Pixels
from guidance.errors import Refusal, bad_value
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, Signal
from guidance.wire.clocks import Fractions
from guidance.wire.commands import PolyDataUpload, Request, parse_command
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import NAME_BYTES, Packet
from guidance.wire.pixels import MAX_MESSAGE_BYTES, Levels

COMMAND_LIMITS_BYTES = {"STRING": 2**18, "POLYDATA": 2**23}
IMAGE_TYPES = ("IMAGE", "TRACKEDFRAME")
SOURCE_LIMITS_BYTES = COMMAND_LIMITS_BYTES | dict.fromkeys(IMAGE_TYPES, MAX_MESSAGE_BYTES) | {"SENSOR": 2**18}
UNREAD_TYPES = {
    "USMESSAGE": "it is for ultrasound",
    "VIDEO": "compressed video is not decoded",
}
INSTEAD = 'send IMAGE or TRACKEDFRAME; in PLUS, put <Message Type="IMAGE" /> and <ImageNames> in DefaultClientInfo'
SAME_INSTANT_S = 0.05


class _Place(BaseModel):
    view: int = 0
    views: int = 1
    r_wave: bool = False


# Frame fields go by our names, in any case, or by DICOM's.
FIELDS = {name: name for name in (*Geometry.model_fields, *_Place.model_fields, "geometry")} | {
    "positionerprimaryangle": "primary_deg",
    "primaryangle": "primary_deg",
    "positionersecondaryangle": "secondary_deg",
    "secondaryangle": "secondary_deg",
    "distancesourcetodetector": "source_detector_mm",
    "distancesourcetopatient": "source_isocentre_mm",
    "imagerpixelspacing": "imagerpixelspacing",
}
FIELDS |= {spelt[:NAME_BYTES]: name for spelt, name in FIELDS.items()}  # as a device name cuts them


class Source:
    """An image's own spacing is ignored: senders fill it with a placeholder more often than with the detector's."""

    def __init__(self) -> None:
        self._levels = Levels()
        self._fractions = Fractions()
        self._explained: set[str] = set()  # types that the sender has been told not to use
        self._fields: dict[str, Any] = {}
        self._stamps: dict[str, float] = {}
        self._trailing: set[str] = set()  # fields that this sender puts after their image
        self._held: tuple[Packet, Pixels, float] | None = None
        self._image_stamp = 0.0
        self._stated = False
        self._index, self._instant_s = -1, -np.inf
        self._views_seen: set[int] = set()
        self._first_arrival_s: float | None = None
        self._canvas: Pixels | None = None

    @property
    def holding(self) -> bool:
        """An image waits for fields with its time stamp. Call `release` if they do not come."""
        return self._held is not None

    def take(self, packet: Packet, arrival_s: float) -> Frame | Signal | Request | None:
        """`arrival_s` is on any steady clock, and stands in for time stamps of zero."""
        if self._first_arrival_s is None:
            self._first_arrival_s = arrival_s
        try:
            match packet.type, packet.name.lower():
                case "IMAGE", _:
                    return self._image(packet, contents.read_image(packet.content), arrival_s)
                case "TRACKEDFRAME", _:
                    image, fields = contents.read_tracked_frame(packet.content)
                    if image:
                        return self._image(replace(packet, metadata={**packet.metadata, **fields}), image, arrival_s)
                    self._explain_once(packet.type, "it holds no image; give PLUS's channel a video source")
                case kind, _ if kind in UNREAD_TYPES:
                    self._explain_once(kind, f"{UNREAD_TYPES[kind]}; {INSTEAD}")
                case "STRING", "command":
                    return parse_command(contents.read_string(packet.content))
                case "STRING", name if name in FIELDS:
                    return self._field(FIELDS[name], packet)
                case "SENSOR", "ecg" | "respiration" as kind:
                    value = contents.read_sensor(packet.content)[:1]
                    if not np.isfinite(value).all():
                        raise Refusal("its value is NaN or infinite")
                    time_s = packet.time_s or arrival_s - self._first_arrival_s
                    return Signal("ecg" if kind == "ecg" else "respiration", np.array([time_s]), value)
                case "POLYDATA", "patient":
                    contents.polydata_layout(packet.content)  # the rest is read where it cannot hold up a frame
                    return PolyDataUpload(name="", content=bytes(packet.content))
        except Refusal as refusal:
            raise Refusal(f"OpenIGTLink {packet.type}: {refusal}") from None
        return None

    def release(self) -> Frame | None:
        """The held image, with the fields known so far."""
        if self._held is None:
            return None
        (packet, pixels, time_s), self._held = self._held, None
        self._trailing = {name for name in self._trailing if self._stamps[name] == packet.time_s}
        fields = dict(self._fields)
        self._fields.pop("r_wave", None)
        stated, self._stated = self._stated, False
        for key, text in packet.metadata.items():
            if name := FIELDS.get(key.lower()):
                fields |= _parse_field(name, text)
                stated |= name not in _Place.model_fields
        try:
            place = _Place.model_validate({name: fields.pop(name) for name in _Place.model_fields if name in fields})
        except ValidationError as error:
            raise bad_value(error) from None
        if place.view in self._views_seen or place.views == 1 or abs(time_s - self._instant_s) > SAME_INSTANT_S:
            self._index += 1
            self._instant_s = time_s
            self._views_seen.clear()
        self._views_seen.add(place.view)
        frame = Frame(self._index, time_s, pixels, Geometry.parse(fields), place.view, place.views, place.r_wave)
        return frame if stated else replace(frame, geometry_carried=True)

    def _explain_once(self, kind: str, cause: str) -> None:
        if kind not in self._explained:
            self._explained.add(kind)
            raise Refusal(cause)

    def _image(self, packet: Packet, image: contents.Image, arrival_s: float) -> Frame | None:
        self._fractions.check(packet.time_s)
        pixels = self._levels.grey(self._whole(image))
        assert self._first_arrival_s is not None
        if self._index < 0 and not packet.time_s:
            self._first_arrival_s = arrival_s  # a clock that really starts at zero then needs no special case
        self._held = packet, pixels, packet.time_s or arrival_s - self._first_arrival_s
        self._image_stamp = packet.time_s
        return self._release_if_complete()

    def _field(self, name: str, packet: Packet) -> Frame | None:
        if name == "geometry":
            # First, so that bad values leave no geometry in force rather than that of an earlier view.
            self._fields = {key: value for key, value in self._fields.items() if key in _Place.model_fields}
        self._fields.pop(name, None)
        values = _parse_field(name, contents.read_string(packet.content))
        Geometry.parse({key: value for key, value in values.items() if key not in _Place.model_fields})
        self._fields |= values
        self._stated |= name not in _Place.model_fields
        self._stamps[name] = packet.time_s
        if packet.time_s and packet.time_s == self._image_stamp and self._fields.get("views", 1) == 1:
            self._trailing.add(name)
        return self._release_if_complete()

    def _release_if_complete(self) -> Frame | None:
        complete = all(self._stamps[name] == self._image_stamp for name in self._trailing)
        return self.release() if complete else None

    def _whole(self, image: contents.Image) -> Pixels:
        """A sub-volume updates the last image; with none to update, the rest is filled with its own median."""
        part, last = image.pixels, self._canvas
        shape = (*image.shape, *part.shape[2:])
        if part.shape == shape:
            self._canvas = part
            return part
        if math.prod(shape) * part.itemsize > MAX_MESSAGE_BYTES:
            raise Refusal(f"it is part of an image of over {MAX_MESSAGE_BYTES} bytes")
        fits = last is not None and (last.shape, last.dtype) == (shape, part.dtype)
        self._canvas = np.array(last) if fits else np.full(shape, np.sort(part, None)[part.size // 2], part.dtype)
        top, left = image.corner
        self._canvas[top : top + part.shape[0], left : left + part.shape[1]] = part
        return self._canvas


def _parse_field(name: str, text: str) -> dict[str, Any]:
    """A value is JSON, or words and numbers apart by spaces, commas or DICOM's backslashes."""
    if len(text) > 4096:
        raise Refusal(f"{name}: its value is over 4096 characters long")
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        words = text.strip("[]() ").replace("\\", " ").replace(",", " ").split()
        value = words[0] if len(words) == 1 else words
    if name == "geometry":
        if not isinstance(value, dict):
            raise Refusal("geometry: it is not a JSON object of finite numbers")
        return value
    if name in ("pixel_mm", "imagerpixelspacing"):
        pair = value if isinstance(value, list) else [value, value]
        return {"pixel_mm": pair if name == "pixel_mm" else pair[::-1]}
    return {name: value}
