"""ZeroMQ: an address that PUSH sockets send frames to, and one that SUB sockets read records from."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from guidance.errors import Refusal
from guidance.messages import Frame, Signal
from guidance.server import limits
from guidance.server.connections import Connection, Port
from guidance.server.endpoint import Host
from guidance.server.intake import Sender
from guidance.server.latest import STANDING, TYPES, Latest
from guidance.wire import zeromq, zmtp
from guidance.wire.commands import Request
from guidance.wire.pixels import MAX_MESSAGE_BYTES
from guidance.wire.records import Encoded
from guidance.wire.urls import Url

PULL = zmtp.Role(b"PULL", (b"PUSH",), max_parts=2, max_bytes=MAX_MESSAGE_BYTES)
PUB = zmtp.Role(b"PUB", (b"SUB", b"XSUB"), max_parts=1, max_bytes=2**12)
PARTS_PER_S = 100_000


def topics_from(prefix: bytes) -> list[str]:
    return [topic for topic in TYPES if topic.encode().startswith(prefix)]


def pass_on(parts: Sequence[zmtp.Part], sender: Sender, host: Host) -> Frame | Signal | Request | None:
    """Gives a sender's message to the room, and returns it unless it could not be read."""
    item = None
    try:
        item = zeromq.decode(parts, sender.levels)
        if isinstance(item, Frame | Signal):
            host.take(item, sender)
        else:
            host.command(item, sender)
    except Refusal as refusal:
        host.refuse(str(refusal), sender.address)
    return item


class _Link(Connection):
    PROTOCOL, TOPICS, SEND_BUFFER_BYTES = "ZeroMQ", TYPES, 2**17

    def __init__(self, port: Port[Any], host: Host, role: zmtp.Role, messages_per_s: float) -> None:
        super().__init__(port, host, messages_per_s)
        self._peer = zmtp.Peer(role)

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
                self._reply()  # first, since no answer may leave ahead of the handshake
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

    @abstractmethod
    def _hear(self, parts: Sequence[zmtp.Part]) -> None: ...


class _Pusher(_Link):
    def _hear(self, parts: Sequence[zmtp.Part]) -> None:
        self._charge_for(pass_on(parts, self.sender, self._host))


class _Subscriber(_Link):
    def __init__(self, port: Port[Any], host: Host, latest: Latest) -> None:
        super().__init__(port, host, PUB, limits.QUERIES_PER_S)
        self._latest = latest
        self._prefixes: set[bytes] = set()

    def _current(self, topic: str) -> bytes:
        news = self._latest.get(topic) if topic.encode().startswith(tuple(self._prefixes)) else None
        return zmtp.pack([topic.encode(), news.msgpack]) if news else b""

    def _hear(self, parts: Sequence[zmtp.Part]) -> None:
        action, prefix = bytes(parts[0][:1]), bytes(parts[0][1:])
        if action == zmtp.CANCEL:
            self._prefixes.discard(prefix)
        elif action == zmtp.SUBSCRIBE and (topics := topics_from(prefix)):
            self._prefixes.add(prefix)
            self.show([topic for topic in STANDING if topic in topics])


class ZeroMqSource(Port[_Pusher]):
    def _link(self) -> _Pusher:
        return _Pusher(self, self._host, PULL, limits.MESSAGES_PER_S)


class ZeroMqPublisher(Port[_Subscriber]):
    def __init__(self, url: Url, host: Host) -> None:
        super().__init__(url, host)
        self._latest = Latest()

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        self._latest.put(news, latency_s)
        for link in self._links:
            link.show([news.type])

    def _link(self) -> _Subscriber:
        return _Subscriber(self, self._host, self._latest)
