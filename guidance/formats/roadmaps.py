"""A study's roadmaps as a file: a line that names the format, a CRC-32, and then `Session.learnt()` in msgpack."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from guidance.errors import Refusal
from guidance.formats.packed import pack, unpack
from guidance.formats.reading import read_bytes, refusing
from guidance.messages import Restore

SIGNATURE = b"guidance roadmaps\n"


def roadmaps_file(learnt: Mapping[str, Any], patient_hash: str | None = None) -> bytes:
    from guidance.coronary.roadmap.storing import OWNER  # loads Numba, which reading a command's options should not

    if "roadmaps" not in learnt:
        raise Refusal("there is no roadmap to save: none has been learnt from an injection")
    content = pack({**learnt, OWNER: patient_hash})
    return SIGNATURE + zlib.crc32(content).to_bytes(4) + content


def read_roadmaps(path: Path) -> Restore:
    from guidance.coronary.roadmap.storing import restored

    with refusing(path, "roadmaps"):
        data, start = read_bytes(path), len(SIGNATURE) + 4
        if not data.startswith(SIGNATURE):
            raise Refusal("it is not a file of roadmaps, as `guidance track --save-roadmaps` writes")
        if data[len(SIGNATURE) : start] != zlib.crc32(data[start:]).to_bytes(4):
            raise ValueError("its checksum is wrong")
        restored(learnt := unpack(data[start:]))  # so that what a session would refuse is refused by name
        return Restore(learnt)
