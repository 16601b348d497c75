"""ZeroMQ: an address that PUSH sockets send frames to, and one that SUB sockets read records from."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from guidance.errors import Refusal
from guidance.messages import Frame, Signal
from guidance.records import VALID_FOR_S
from guidance.server import limits
from guidance.server.connections import Connection, Port
from guidance.server.endpoint import Host
from guidance.wire import zeromq, zmtp
from guidance.wire.pixels import MAX_MESSAGE_BYTES
from guidance.wire.records import Encoded
from guidance.wire.urls import Url

PULL = zmtp.Role(b"PULL", (b"PUSH",), max_parts=2, max_bytes=MAX_MESSAGE_BYTES)
PUB = zmtp.Role(b"PUB", (b"SUB", b"XSUB"), max_parts=1, max_bytes=2**12)
TOPICS = (b"anatomy", b"status", b"overlay")  # in the order that brings a display up to date
PARTS_PER_S = 100_000


class _Link(Connection):
    PROTOCOL, SEND_BUFFER_BYTES = "ZeroMQ", 2**17

    def __init__(self, port: Port[Any], host: Host, role: zmtp.Role, messages_per_s: float) -> None:
        super().__init__(port, host, messages_per_s)
        self._peer = zmtp.Peer(role, zmtp.Unsecured())

    @property
    def arriving_bytes(self) -> int:
        return self._peer.arriving_bytes

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._peer.space()

    def _greet(self) -> None:
        self._write(self._peer.replies())

    def _received(self, count: int) -> None:
        parts_before = self._peer.parts_read
        try:
            for message in self._peer.received(count):
                self._charge(self._message_s)
                self._reply()  # first, since sealed parts must leave in the order that they were numbered
                if isinstance(message, Refusal):
                    self._host.refuse(f"ZeroMQ message: {message}", self.sender.address)
                else:
                    self._hear(message)
        except Refusal as refusal:
            self.turn_away(str(refusal))
        self._charge((self._peer.parts_read - parts_before) / PARTS_PER_S)
        self._reply()

    def _reply(self) -> None:
        if (replies := self._peer.replies()) and self._blocked_s is None:
            self._write(replies)

    def _hear(self, parts: Sequence[zmtp.Part]) -> None:
        raise NotImplementedError


class _Pusher(_Link):
    def _hear(self, parts: Sequence[zmtp.Part]) -> None:
        try:
            item = zeromq.decode(parts, self.sender.levels)
            if isinstance(item, Frame | Signal):
                self._take(item)
            else:
                self._host.command(item, self.sender)
        except Refusal as refusal:
            self._host.refuse(str(refusal), self.sender.address)


class _Subscriber(_Link):
    def __init__(self, port: Port[Any], host: Host, current: Callable[[bytes], Encoded | None]) -> None:
        super().__init__(port, host, PUB, limits.QUERIES_PER_S)
        self._current = current
        self._prefixes: set[bytes] = set()
        self._owed: set[bytes] = set()  # topics that changed while it was not reading

    def resume_writing(self) -> None:
        super().resume_writing()
        owed, self._owed = self._owed, set()
        self.show(topic for topic in TOPICS if topic in owed)

    def show(self, topics: Iterable[bytes]) -> None:
        """Little queues behind a display that is not reading. It gets whatever is current when it reads again."""
        for topic in topics:
            if self._blocked_s is not None:
                self._owed.add(topic)
            elif topic.startswith(tuple(self._prefixes)) and (news := self._current(topic)):
                self._write(self._peer.pack([topic, news.msgpack]))

    def _hear(self, parts: Sequence[zmtp.Part]) -> None:
        action, prefix = bytes(parts[0][:1]), bytes(parts[0][1:])
        if action == zmtp.CANCEL:
            self._prefixes.discard(prefix)
        elif action == zmtp.SUBSCRIBE and any(topic.startswith(prefix) for topic in TOPICS):
            self._prefixes.add(prefix)
            self.show(topic for topic in TOPICS[:2] if topic.startswith(prefix))


class ZeroMqSource(Port[_Pusher]):
    def _link(self) -> _Pusher:
        return _Pusher(self, self._host, PULL, limits.MESSAGES_PER_S)


class ZeroMqPublisher(Port[_Subscriber]):
    def __init__(self, url: Url, host: Host) -> None:
        super().__init__(url, host)
        self._latest: dict[bytes, Encoded] = {}
        self._overlay_expires_s = 0.0

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        topic = news.type.encode()
        self._latest[topic] = news
        if news.type == "overlay":
            self._overlay_expires_s = time.monotonic() - latency_s + VALID_FOR_S
        elif news.type == "anatomy" or not news.record.get("receiving"):
            self._latest.pop(b"overlay", None)
        for link in self._links:
            link.show([topic])

    def _current(self, topic: bytes) -> Encoded | None:
        expired = topic == b"overlay" and time.monotonic() > self._overlay_expires_s
        return None if expired else self._latest.get(topic)

    def _link(self) -> _Subscriber:
        return _Subscriber(self, self._host, self._current)
