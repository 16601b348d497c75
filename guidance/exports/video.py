"""An MP4 that browsers play: AV1 in 4:2:0, at the frames' own timing.

The only quick encoder in the install is Pillow's, for animated AVIF. That is an MP4 in all but name, so the frames of
many short ones are put under one index (ISO/IEC 14496-12).
"""

import io
import shutil
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from guidance.exports.result import Result, Write
from guidance.exports.sheet import Sheet

TICKS_PER_S = 90_000
GROUP = 30  # frames encoded together, of which the first is a key frame
ENCODING = {"quality": 70, "speed": 10, "range": "limited", "max_threads": 1}
FASTER = {"cpu-used": "11", "tune": "psnr"}  # libaom has one speed more than Pillow offers, and it halves the time
UPRIGHT = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)


@contextmanager
def video_writer(path: Path) -> Iterator[Write]:
    sheet, waiting, ticks, sizes, codec = Sheet(), list[Image.Image](), list[int](), list[int](), b""

    def write(result: Result) -> None:
        waiting.append(Image.fromarray(sheet.draw(result)))
        ticks.append(max(round(sheet.time_s * TICKS_PER_S), ticks[-1] + 1 if ticks else 0))
        if len(waiting) == GROUP:
            encode()

    def encode() -> None:
        nonlocal codec
        codec, frames = _encoded(waiting)
        sizes.extend(map(spool.write, frames))
        waiting.clear()

    with tempfile.TemporaryFile() as spool:
        yield write
        if waiting:
            encode()
        steps = np.diff(ticks).tolist()
        steps.append(steps[-1] if steps else TICKS_PER_S // 15)
        with path.open("wb") as file:
            offset = len(_header(sheet, codec, steps, sizes, 0))
            file.write(_header(sheet, codec, steps, sizes, offset))
            spool.seek(0)
            shutil.copyfileobj(spool, file)


def _encoded(pictures: Sequence[Image.Image]) -> tuple[bytes, list[bytes]]:
    """The boxes that describe the stream, and each picture's bytes."""
    more = pictures[1:] or pictures  # one alone would be saved as a still
    pictures[0].save(file := io.BytesIO(), "AVIF", save_all=True, append_images=more, advanced=FASTER, **ENCODING)
    avif = file.getvalue()

    def box(name: bytes) -> bytes:
        at = avif.index(name, avif.index(b"stbl")) - 4
        return avif[at : at + int.from_bytes(avif[at : at + 4])]

    file.seek(int.from_bytes(box(b"stco")[16:20]))
    sizes = np.frombuffer(box(b"stsz")[20:], ">u4")[: len(pictures)]
    return box(b"av1C") + box(b"colr"), [file.read(size) for size in sizes]


def _header(sheet: Sheet, codec: bytes, steps: Sequence[int], sizes: Sequence[int], offset: int) -> bytes:
    """All that comes before the frames, which start at `offset`."""

    def box(name: bytes, *content: bytes) -> bytes:
        return struct.pack(">I4s", 8 + sum(map(len, content)), name) + b"".join(content)

    def table(name: bytes, *columns: Sequence[int], lead: int = 4) -> bytes:
        return box(name, bytes(lead), len(columns[0]).to_bytes(4), np.array(columns, ">u4").T.tobytes())

    lasting, shape = struct.pack(">B19xIQ", 1, TICKS_PER_S, sum(steps)), (sheet.columns, sheet.rows)
    picture = struct.pack(">6xH16x2H2I4xH32xHh", 1, *shape, 72 << 16, 72 << 16, 1, 24, -1)  # one, in 24 bits at 72 dpi
    samples = (
        box(b"stsd", (1).to_bytes(8), box(b"av01", picture, codec)),
        table(b"stts", [1] * len(sizes), steps[: len(sizes)]),
        table(b"stss", range(1, len(sizes) + 1, GROUP)),
        table(b"stsc", [1], [len(sizes)], [1]),
        table(b"stsz", sizes, lead=8),
        table(b"stco", [offset]),
    )
    in_this_file = box(b"dinf", box(b"dref", (1).to_bytes(8), box(b"url ", (1).to_bytes(4))))
    media = (
        box(b"mdhd", lasting, b"\x55\xc4\0\0"),  # in no language
        box(b"hdlr", struct.pack("8x4s13x", b"vide")),
        box(b"minf", box(b"vmhd", (1).to_bytes(4), bytes(8)), in_this_file, box(b"stbl", *samples)),
    )
    track = box(b"tkhd", struct.pack(">B2xB16xI4xQ16x36sH2xH2x", 1, 3, 1, sum(steps), UPRIGHT, *shape))
    movie = box(b"mvhd", lasting, struct.pack(">IH10x36s24xI", 1 << 16, 1 << 8, UPRIGHT, 2))
    index = box(b"moov", movie, box(b"trak", track, box(b"mdia", *media)))
    return box(b"ftyp", b"isom\0\0\0\0isomav01mp41") + index + struct.pack(">I4sQ", 1, b"mdat", 16 + sum(sizes))
