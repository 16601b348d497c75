"""OpenIGTLink's envelope: the header, the CRC, and version 2's extended header and metadata."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from fastcrc import crc64

from guidance.errors import Refusal
from guidance.wire.pixels import MAX_MESSAGE_BYTES

HEADER = struct.Struct(">H12s20sQQQ")  # version, type, name, 32.32 fixed-point time, body size, CRC
EXTENDED = struct.Struct(">HHII")  # its own size, index size, metadata size, message id
ENTRY = struct.Struct(">HHI")  # key length, value encoding, value length
NAME_BYTES = 20
ASCII, UTF8 = 3, 106
SKIP_BYTES = 2**16

Bytes = bytes | memoryview


class Code(IntEnum):
    """The STATUS codes in use here."""

    OK = 1
    ERROR = 2
    OVERFLOW = 8
    CHECKSUM = 9
    NOT_READY = 13
    UNKNOWN_VERSION = 17
    SHUTTING_DOWN = 19


class BadMessage(Refusal):
    """`fatal` means that the next message cannot be found, because the protocol has no marker to look for."""

    def __init__(self, cause: str, code: Code, fatal: bool = False) -> None:
        super().__init__(cause)
        self.code, self.fatal = code, fatal


@dataclass(frozen=True, eq=False)
class Packet:
    type: str
    name: str
    content: Bytes = b""
    time_s: float = 0.0  # 0 means unset
    metadata: Mapping[str, str] = field(default_factory=dict)
    version: int = 1

    def pack(self) -> bytes:
        """In one piece, because some clients lose a message that pauses inside its header."""
        body = [self.content]
        if self.version == 2:
            pairs = [(key.encode(), value.encode()) for key, value in self.metadata.items()]
            index = struct.pack(">H", len(pairs))
            index += b"".join(ENTRY.pack(len(key), encoding_of(value), len(value)) for key, value in pairs)
            values = b"".join(key + value for key, value in pairs)
            body = [EXTENDED.pack(EXTENDED.size, len(index), len(values), 0), self.content, index, values]
        crc = 0
        for part in body:
            crc = crc64.ecma_182(part, crc)
        stamp = int(self.time_s * 2**32) if 0 <= self.time_s < 2**32 else 0
        header = HEADER.pack(self.version, self.type.encode(), self.name.encode(), stamp, sum(map(len, body)), crc)
        return b"".join([header, *body])


def encoding_of(text: bytes) -> int:
    return ASCII if text.isascii() else UTF8


def text_of(encoded: Bytes) -> str:
    return bytes(encoded).partition(b"\0")[0].decode(errors="replace")


class Framer:
    """Cuts a stream into packets. The caller receives straight into `space()`, so a body is never copied."""

    def __init__(self, limits_bytes: Mapping[str, int]) -> None:
        """Takes the largest body of each type to read. Others are skipped, and their packets have no content."""
        self._limits_bytes = limits_bytes
        self._header = memoryview(bytearray(HEADER.size))
        self._expect_header()

    @property
    def arriving_bytes(self) -> int:
        """The memory set aside for the message under way, which is 0 between messages."""
        return HEADER.size - self._missing if self._body is None else HEADER.size + len(self._body)

    def space(self) -> memoryview:
        """Where the next bytes go. It never reaches past the current message."""
        buffer = self._header if self._body is None else self._body
        return buffer[-self._missing :]

    def received(self, count: int) -> Packet | None:
        """Note that `count` bytes were put at the start of `space()`. Raises BadMessage."""
        self._missing -= count
        if not self._missing and self._body is None:
            self._expect_body()
        if self._missing:
            return None
        body = self._body
        assert body is not None
        self._expect_header()
        version, padded_type, name, stamp, _, crc = HEADER.unpack(self._header)
        kind = text_of(padded_type)
        if kind not in self._limits_bytes:
            return Packet(kind, text_of(name), time_s=stamp / 2**32, version=version)
        if crc64.ecma_182(body) != crc:
            raise BadMessage(f"OpenIGTLink {kind}: bad CRC", Code.CHECKSUM)
        content, metadata = _split(kind, body) if version == 2 and body else (body, {})
        return Packet(kind, text_of(name), content, stamp / 2**32, metadata, version)

    def feed(self, data: Bytes) -> list[Packet]:
        """For callers that already hold the bytes."""
        packets, rest = [], memoryview(data)
        while rest:
            space = self.space()
            count = min(len(space), len(rest))
            space[:count], rest = rest[:count], rest[count:]
            if packet := self.received(count):
                packets.append(packet)
        return packets

    def _expect_header(self) -> None:
        self._body: memoryview | None = None
        self._missing = HEADER.size

    def _expect_body(self) -> None:
        version, padded_type, _, _, size, _ = HEADER.unpack(self._header)
        kind = text_of(padded_type)
        self._expect_header()
        if version not in (1, 2) or not (kind.isascii() and kind.isprintable()):
            raise BadMessage("garbage: not an OpenIGTLink header of version 1 or 2", Code.UNKNOWN_VERSION, fatal=True)
        if size > (limit := self._limits_bytes.get(kind, MAX_MESSAGE_BYTES)):
            cause = f"OpenIGTLink {kind}: too large: it claims {size} bytes and the limit is {limit}"
            raise BadMessage(cause, Code.OVERFLOW, fatal=True)
        # Left uninitialised, so that memory is taken only as bytes really arrive.
        self._body = np.empty(size if kind in self._limits_bytes else min(size, SKIP_BYTES), np.uint8).data
        self._missing = size


def _split(kind: str, body: memoryview) -> tuple[memoryview, dict[str, str]]:
    """A version 2 body's content and metadata."""
    overrun = BadMessage(f"OpenIGTLink {kind}: its metadata sizes do not fit its body", Code.ERROR)
    if len(body) < EXTENDED.size:
        raise overrun
    start, index_size, values_size, _ = EXTENDED.unpack_from(body)
    end = len(body) - index_size - values_size
    if not EXTENDED.size <= start <= end:
        raise overrun
    index, at = body[end : end + index_size], end + index_size
    if index_size and index_size != 2 + ENTRY.size * int.from_bytes(index[:2]):
        raise overrun
    metadata = {}
    for key_size, _, value_size in ENTRY.iter_unpack(index[2:]):
        middle, stop = at + key_size, at + key_size + value_size
        if stop > len(body):
            raise overrun
        metadata[text_of(body[at:middle])] = text_of(body[middle:stop])
        at = stop
    return body[start:end], metadata
