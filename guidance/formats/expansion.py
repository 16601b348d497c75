"""Compressed data, which may claim or hold far more than its size suggests."""

import io
import zlib
from typing import Any, BinaryIO

from guidance.errors import Refusal

MAX_UNPACKED_BYTES = 4 << 30
ANY_RATIO_BYTES = 768 << 20  # a mask is nearly all zeros, and packs a thousandfold
MAX_RATIO = 50  # pictures and scans pack two to ten times


def check_unpacked(size_bytes: int, file_bytes: int, any_ratio_bytes: int = ANY_RATIO_BYTES) -> None:
    """For what is about to be held in memory whole."""
    if size_bytes > MAX_UNPACKED_BYTES:
        raise Refusal(f"it unpacks to {size_bytes >> 20:,} MB; the limit is {MAX_UNPACKED_BYTES >> 20:,} MB")
    check_ratio(size_bytes, file_bytes, any_ratio_bytes)


def check_ratio(size_bytes: int, file_bytes: int, any_ratio_bytes: int = ANY_RATIO_BYTES) -> None:
    """For what is about to be streamed."""
    if size_bytes > max(any_ratio_bytes, MAX_RATIO * file_bytes):
        raise Refusal(
            f"it unpacks from {file_bytes >> 10:,} kB to {size_bytes >> 20:,} MB or more; "
            f"the limit is {any_ratio_bytes >> 20} MB, or {MAX_RATIO} times the file's size"
        )


def inflating(file: BinaryIO, headerless: bool = False) -> BinaryIO:
    """The rest of `file`, which is zlib, gzip or bare deflate, inflated only as far as it is read."""
    return io.BufferedReader(_Inflater(file, -zlib.MAX_WBITS if headerless else 32 + zlib.MAX_WBITS))


def skip(stream: BinaryIO, most_bytes: int) -> int:
    """Reads on without keeping anything, and returns how far it got."""
    passed = 0
    while piece := stream.read(min(most_bytes - passed, 1 << 20)):
        passed += len(piece)
    return passed


class _Inflater(io.RawIOBase):
    def __init__(self, file: BinaryIO, wbits: int) -> None:
        self._file, self._wbits = file, wbits
        self._zlib, self._packed = zlib.decompressobj(wbits), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = self._packed or self._file.read(1 << 16)
            if self._zlib.eof:
                if not packed.startswith(b"\x1f"):  # only gzip goes on, with another member
                    return 0
                self._zlib = zlib.decompressobj(self._wbits)
            data = self._zlib.decompress(packed, min(len(buffer), 1 << 20))
            self._packed = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not packed and not self._zlib.eof:
                raise Refusal("its compressed data is cut short")
