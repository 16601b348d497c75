"""Decoded frames that are visited out of order, and may not fit in memory."""

import tempfile
import weakref
from collections.abc import Iterable

import numpy as np

from guidance.arrays import Pixels


class Spool:
    """They lie in a nameless temporary file. It is read and not mapped, so that they do not count as memory in use."""

    def __init__(self, frames: Iterable[Pixels]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = []
        for pixels in frames:
            self._offsets.append(self._file.tell())
            np.save(self._file, pixels)

    def __getitem__(self, frame: int) -> Pixels:
        self._file.seek(self._offsets[frame])
        return np.load(self._file)
