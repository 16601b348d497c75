"""What the header of a JPEG, JPEG-LS or JPEG 2000 picture says, read before a decoder takes memory on its word."""

import struct
from collections.abc import Iterator

START_OF_IMAGE, END_OF_IMAGE, START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
CODESTREAM = b"\xff\x4f\xff\x51"  # JPEG 2000's, which leads with its size
FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
JFIF, EXIF, ADOBE = 0xE0, 0xE1, 0xEE


def segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each marker before the first scan, and what it holds."""
    at = len(START_OF_IMAGE)
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 4 and not data.startswith(START_OF_SCAN, at):
        if data[at + 1] in (0x00, 0xFF):  # padding
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        yield data[at + 1], data[at + 4 : end]
        at = end


def stated_shape(data: bytes) -> tuple[int, int, int]:
    """Rows, columns and colours."""
    if data.startswith(START_OF_IMAGE):
        for marker, content in segments(data):
            if marker in FRAME_MARKERS:
                return struct.unpack_from(">xHHB", content)
    elif (at := data.find(CODESTREAM)) >= 0:
        right, bottom, left, top, colours = struct.unpack_from(">4I16xH", data, at + 8)
        return bottom - top, right - left, colours
    raise ValueError("the picture does not state its size")
