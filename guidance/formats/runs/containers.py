"""What a video's container states and OpenCV does not pass on: its size, its video tracks, and how they are shown."""

import mmap
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal, check_limit
from guidance.formats.runs.run import MAX_READ_SIDE_PX

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".gif")
MAX_PARTS = 2_000_000
# Matroska names its elements by number.
SEGMENT, TRACK_ENTRY, TRACK_NUMBER, VIDEO = b"18538067", b"18538067/1654ae6b/ae", b"d7", b"e0"
BLOCKS, YAW, ROLL = (b"18538067/1f43b675/a3", b"18538067/1f43b675/a0/a1"), b"7670/7673", b"7670/7675"

Part = tuple[bytes, int, int]  # its name, and where its content starts and ends
Header = Callable[[mmap.mmap, int], Part]


@dataclass(frozen=True, eq=False)
class Track:
    frames: int = 0  # at least
    steps: Floats = field(default_factory=lambda: np.eye(2))  # as `orientation.STEPS` has them
    shown_s: float = np.inf  # less than its frames last, if it was trimmed without being encoded again


def video_tracks(path: Path) -> list[Track]:
    """Refuses a file that is cut short, and any other kind: FFmpeg would follow a playlist to other addresses."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"pnot"):
            return list(_mp4_tracks(data))
        if data[:4] == b"\x1a\x45\xdf\xa3":
            return list(_matroska_tracks(data))
        if data[:4] == b"RIFF" and data[8:11] == b"AVI":
            streams = _find(data, _chunk, b"AVI /hdrl/strl/strh")
            chunks = _find(data, _chunk, b"AVI /movi/00dc") + _find(data, _chunk, b"AVIX/movi/00dc")
            frames = sum(end > start for _, start, end in chunks)  # an empty one is a tick with no new picture
            return [Track(frames) for _, start, _ in streams if data[start : start + 4] in (b"vids", b"iavs")]
        if data[:4] == b"GIF8":  # opening it fills its canvas
            check_limit(max(struct.unpack_from("<2H", data, 6)), MAX_READ_SIDE_PX, "pixels a side")
        if data[:4] in (b"\x30\x26\xb2\x75", b"\0\0\1\xba", b"GIF8"):  # WMV, MPEG and GIF
            return [Track()]
    raise Refusal("it is not MP4, QuickTime, AVI, Matroska, WMV, MPEG or GIF inside")


def _mp4_tracks(data: mmap.mmap) -> Iterator[Track]:
    """ISO/IEC 14496-12. Version 1 of a box has times of 8 bytes."""

    def read(names: bytes, parent: Part, *layouts: str) -> list[tuple[Any, ...]]:
        return [struct.unpack_from(layouts[-data[at]], data, at) for _, at, _ in _find(data, _box, names, parent)]

    for movie in _find(data, _box, b"moov"):
        [(ticks_per_s, *outer)] = read(b"mvhd", movie, ">12xI20x5i", ">20xI24x5i")
        for track in _find(data, _box, b"trak", movie):
            if (b"vide",) in read(b"mdia/hdlr", track, "8x4s"):
                [inner] = read(b"tkhd", track, ">40x5i", ">52x5i")
                first, second = (np.array([matrix[:2], matrix[3:]], float) for matrix in (inner, outer))
                edits = read(b"edts/elst", track, ">4xII", ">4xIQ")
                shown_s = min(((count == 1) * ticks / max(ticks_per_s, 1) for count, ticks in edits), default=np.inf)
                frames = sum(count for (count,) in read(b"mdia/minf/stbl/stsz", track, ">8xI"))
                yield Track(frames, first @ second, shown_s)


def _matroska_tracks(data: mmap.mmap) -> Iterator[Track]:
    """RFC 9559."""

    def angle_rad(names: bytes, video: Part) -> float:
        found = _find(data, _element, names, video)
        return np.radians(sum(np.frombuffer(data[a:b], f">f{b - a}")[0] for _, a, b in found if b > a))

    blocks = [data[at] & 0x7F for names in BLOCKS for _, at, end in _find(data, _element, names) if end <= len(data)]
    for track in _find(data, _element, TRACK_ENTRY):
        for video in _find(data, _element, VIDEO, track):
            [(_, start, end)] = _find(data, _element, TRACK_NUMBER, track)
            yaw, roll = angle_rad(YAW, video), angle_rad(ROLL, video)
            steps = np.diag([np.cos(yaw), 1]) @ [[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]]
            yield Track(blocks.count(int.from_bytes(data[start:end])), steps)


def _find(data: mmap.mmap, header: Header, names: bytes, parent: Part | None = None) -> list[Part]:
    """The parts at the end of a path of names."""
    (_, at, end), (name, _, rest) = parent or (b"", 0, len(data)), names.partition(b"/")
    found: list[Part] = []
    for _ in range(MAX_PARTS):
        if at + (2 if header is _element else 8) > end:
            return [inner for part in found for inner in _find(data, header, rest, part)] if rest else found
        own, start, at = header(data, at)
        if at > len(data) and own in (b"moov", b"mdat", b"moof", b"AVI ", b"AVIX", SEGMENT):
            raise Refusal(f"it declares {at:,} bytes but holds {len(data):,}; it may be cut short")
        if at > end + 1 and end < len(data):  # a byte of padding may be left out of the count
            raise Refusal(f"it is damaged before byte {start:,}")
        if own == name:
            found.append((own, start, at))
    raise Refusal(f"it has more than the limit of {MAX_PARTS:,} parts")


def _box(data: mmap.mmap, at: int) -> Part:
    size, name = struct.unpack_from(">I4s", data, at)
    if size == 1:
        return name, at + 16, at + max(int.from_bytes(data[at + 8 : at + 16]), 16)
    return name, at + 8, at + size if size >= 8 else len(data)


def _chunk(data: mmap.mmap, at: int) -> Part:
    name, size = struct.unpack_from("<4sI", data, at)
    if name not in (b"RIFF", b"LIST"):
        return name, at + 8, at + 8 + size + size % 2
    return data[at + 8 : at + 12], at + 12, at + 8 + size if 0 < size < 2**32 - 1 else len(data)  # as a stream has it


def _element(data: mmap.mmap, at: int) -> Part:
    """Leading zero bits count the further bytes of its name, and of its size, which is all ones if not known."""
    middle = at + 9 - data[at].bit_length()
    start = middle + 9 - int.from_bytes(data[middle : middle + 1]).bit_length()
    unknown = 2 ** (7 * (start - middle)) - 1
    size = int.from_bytes(data[middle:start]) & unknown
    return data[at:middle].hex().encode(), start, len(data) if size == unknown or not data[at] else start + size
