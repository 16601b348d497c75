"""The bound end of an unsecured ZeroMQ connection (ZMTP 3.1, rfc.zeromq.org/spec/37), with no I/O.

libzmq is not used for this, because it gathers every part of a message before handing over any, and has no limit on
their number or their total.
"""

import struct
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from guidance.errors import Refusal

GREETING = struct.Struct(">B8xBBB20sB31x")  # two marks, the version, the mechanism, and whether this is its server
MORE, LONG, COMMAND = 1, 2, 4
SUBSCRIBE, CANCEL = b"\1", b"\0"  # what a subscriber's message begins with
HANDSHAKE_BYTES = 2**12
READ_BYTES = 2**13  # small parts are read together, and large ones straight into place

Part = bytes | memoryview
Reading = Generator[memoryview | list[Part] | Refusal, None, None]  # a buffer to fill, a message, or a dropped one


@dataclass(frozen=True)
class Role:
    socket_type: bytes
    peer_types: tuple[bytes, ...]
    max_parts: int
    max_bytes: int  # of all the parts together


class Peer:
    """The caller receives into `space()`, reads `received()` to its end, and sends `replies()`."""

    def __init__(self, role: Role) -> None:
        self.parts_read = 0
        self.arriving_bytes = GREETING.size  # set aside for the message or handshake under way
        self._role = role
        self._replies = [GREETING.pack(0xFF, 0x7F, 3, 1, b"NULL", False)]
        self._small = memoryview(bytearray(READ_BYTES))
        self._wanted = self._small[:0]
        self._reading = self._read()
        list(self._advance())

    def space(self) -> memoryview:
        return self._wanted if len(self._wanted) > READ_BYTES else self._small

    def received(self, count: int) -> Iterator[list[Part] | Refusal]:
        """Each message that is now whole, or why it is dropped. Raises Refusal if the connection cannot go on.

        A subscription is a message of one part, however the peer sent it.
        """
        if len(self._wanted) > READ_BYTES:
            self._wanted = self._wanted[count:]
            yield from self._advance()
            return
        rest = self._small[:count]
        while rest:
            used = min(len(rest), len(self._wanted))
            self._wanted[:used] = rest[:used]
            self._wanted, rest = self._wanted[used:], rest[used:]
            yield from self._advance()

    def replies(self) -> bytes:
        replies, self._replies = self._replies, []
        return b"".join(replies)

    def _advance(self) -> Iterator[list[Part] | Refusal]:
        while not self._wanted:
            if isinstance(step := next(self._reading), memoryview):
                self._wanted = step
            else:
                yield step

    def _read(self) -> Reading:
        yield from self._shake_hands()
        while True:
            yield from self._read_message()

    def _shake_hands(self) -> Reading:
        yield (greeting := memoryview(bytearray(GREETING.size)))
        first, last, major, _, mechanism, _ = GREETING.unpack(greeting)
        if (first, last) != (0xFF, 0x7F) or major < 3:  # which also keeps out a web page's POST
            raise Refusal("garbage: not the greeting of ZeroMQ 4 or later")
        if mechanism.rstrip(b"\0") != b"NULL":
            raise Refusal("it uses keys, and none are set here")
        _, size = yield from self._read_header(HANDSHAKE_BYTES)
        yield (body := memoryview(bytearray(size)))
        if not (command := bytes(body)).startswith(b"\5READY"):
            raise Refusal("it did not begin with READY")
        self._replies.append(_frame(COMMAND, b"\5READY" + _socket_type(self._role.socket_type)))
        if not any(_socket_type(kind).lower() in command[6:].lower() for kind in self._role.peer_types):
            raise Refusal(f"this address takes {self._role.peer_types[0].decode()} sockets")

    def _read_message(self) -> Reading:
        """One that is over a limit is read to its end and thrown away part by part, so the next is not lost."""
        role = self._role
        parts: list[Part] | None = []
        flags, held = MORE, 0
        self.arriving_bytes = 0
        while flags & MORE:
            flags, size = yield from self._read_header(role.max_bytes)
            if parts is not None and (len(parts) == role.max_parts or held + size > role.max_bytes):
                parts, held = None, 0
                yield Refusal(
                    f"it is too large; the limits are {role.max_parts} parts, and {role.max_bytes} bytes in all"
                )
            self.parts_read += 1
            self.arriving_bytes = held + size + 1
            # Left uninitialised, so that memory is taken only as bytes really arrive.
            yield (body := np.empty(size, np.uint8).data)
            if flags & COMMAND:
                yield from self._obey(bytes(body[:HANDSHAKE_BYTES]))
                flags = MORE if parts != [] else 0
            elif parts is not None:
                parts.append(body)
                held += len(body)
            del body
        if parts:
            yield parts

    def _read_header(self, limit_bytes: int) -> Generator[memoryview, None, tuple[int, int]]:
        header = memoryview(bytearray(9))
        yield header[:2]
        if header[0] & LONG:
            yield header[2:]
        size = int.from_bytes(header[1:]) if header[0] & LONG else header[1]
        if size > limit_bytes:
            raise Refusal(f"too large: a part claims {size} bytes and the limit is {limit_bytes}")
        return header[0], size

    def _obey(self, command: bytes) -> Iterator[list[Part]]:
        if command.startswith(b"\4PING"):
            self._replies.append(_frame(COMMAND, b"\4PONG" + command[7:23]))
        for name, mark in ((b"\x09SUBSCRIBE", SUBSCRIBE), (b"\6CANCEL", CANCEL)):
            if command.startswith(name):
                yield [mark + command[len(name) :]]


def pack(parts: Sequence[Part]) -> bytes:
    last = len(parts) - 1
    return b"".join(_frame(MORE * (at < last), part) for at, part in enumerate(parts))


def _frame(flags: int, body: Part) -> bytes:
    header = struct.pack(">BQ", flags | LONG, len(body)) if len(body) > 255 else bytes([flags, len(body)])
    return header + body


def _socket_type(kind: bytes) -> bytes:
    return b"\x0bSocket-Type" + len(kind).to_bytes(4) + kind
