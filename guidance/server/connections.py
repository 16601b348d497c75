"""What OpenIGTLink and ZeroMQ addresses share: TCP connections, and the limits on what each may take from a room."""

import asyncio
import contextlib
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, cast

from guidance.messages import Signal
from guidance.server import limits
from guidance.server.endpoint import Endpoint, Host
from guidance.server.intake import Sender
from guidance.wire.pixels import MAX_MESSAGE_BYTES
from guidance.wire.urls import Url

FAREWELL_S = 0.2  # for the last status to leave
MAX_ARRIVING_BYTES = 4 * MAX_MESSAGE_BYTES  # over all of an address's connections
SAMPLES_PER_S = 25_000  # of traces, from one sender


class Connection(asyncio.BufferedProtocol, ABC):
    PROTOCOL: str
    TOPICS: Sequence[str]  # what a display may be sent, in the order that brings it up to date
    SEND_BUFFER_BYTES: int  # what the kernel holds for a slow display is what it will see late

    def __init__(self, port: "Port[Any]", host: Host, messages_per_s: float) -> None:
        self.closed = asyncio.Event()
        self.heard_s = time.monotonic()
        self._owner, self._host = port, host
        self._loop = asyncio.get_running_loop()
        self._message_s = 1 / messages_per_s
        self._paid_until_s = 0.0
        self._blocked_s: float | None = None
        self._owed: set[str] = set()  # topics that changed while it was not reading

    @property
    @abstractmethod
    def arriving_bytes(self) -> int:
        """The memory set aside for a message that has begun. None has if this is 0."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.sender = Sender((transport.get_extra_info("peername") or ("0.0.0.0",))[0])
        if not self._owner.join(self):
            self.abort()
            return
        connection = transport.get_extra_info("socket")
        # So that a peer that lost power is noticed in seconds, not hours.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 2), ("TCP_KEEPCNT", 3)):
            with contextlib.suppress(AttributeError, OSError):  # not every system has all three
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, self.SEND_BUFFER_BYTES)
        self._greet()

    def connection_lost(self, error: Exception | None) -> None:
        self._owner.leave(self)
        self.closed.set()

    def buffer_updated(self, nbytes: int) -> None:
        self.heard_s, before = time.monotonic(), self.arriving_bytes
        self._received(nbytes)
        if self.arriving_bytes > before:
            self._owner.make_room_for(self)
        if (debt_s := self._paid_until_s - self.heard_s) > 0:
            self._transport.pause_reading()
            self._loop.call_later(debt_s, self._transport.resume_reading)

    def pause_writing(self) -> None:
        self._blocked_s = time.monotonic()

    def resume_writing(self) -> None:
        self._blocked_s, owed, self._owed = None, self._owed, set()
        self.show([topic for topic in self.TOPICS if topic in owed])

    def show(self, topics: Sequence[str]) -> None:
        """Little queues behind a display that is not reading. It gets whatever is current when it reads again."""
        if self._blocked_s is not None:
            self._owed.update(topics)
        elif packed := b"".join(map(self._current, topics)):
            self._write(packed)

    def check(self) -> None:
        if self.arriving_bytes and time.monotonic() - max(self.heard_s, self._paid_until_s) > limits.HALF_MESSAGE_S:
            self.abort()

    def turn_away(self, cause: str) -> None:
        self._host.refuse(f"{self.PROTOCOL} connection: {cause}", self.sender.address)
        self._owner.leave(self)
        self.abort()

    def close(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    @abstractmethod
    def _greet(self) -> None: ...

    @abstractmethod
    def _received(self, count: int) -> None: ...

    def _current(self, topic: str) -> bytes:
        """Nothing, unless this peer wants it."""
        return b""

    def _charge(self, cost_s: float) -> None:
        """A peer may run a second ahead of its rate. Beyond that it is not read, so it waits and loses nothing."""
        self._paid_until_s = max(self._paid_until_s, self.heard_s - 1) + cost_s

    def _charge_for(self, item: object) -> None:
        if isinstance(item, Signal):
            self._charge(len(item.values) / SAMPLES_PER_S)

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)


Link = TypeVar("Link", bound=Connection)


class Port(Endpoint, Generic[Link], ABC):
    """An address and its connections."""

    def __init__(self, url: Url, host: Host) -> None:
        super().__init__(url, host)
        self._links: list[Link] = []
        self._server: asyncio.Server | None = None
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def clients(self) -> int:
        return len(self._links)

    async def open(self) -> None:
        await self._connect()
        self._tasks.append(asyncio.create_task(self._check_links()))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._server:
            self._server.close()
        links = list(self._links)
        for link in links:
            link.close()
            asyncio.get_running_loop().call_later(FAREWELL_S, link.abort)
        await asyncio.gather(*self._tasks, *(link.closed.wait() for link in links), return_exceptions=True)

    def join(self, link: Link) -> bool:
        if self.clients >= limits.MAX_CONNECTIONS:
            link.turn_away(f"there are already {limits.MAX_CONNECTIONS} connections")
            return False
        self._links.append(link)
        return True

    def leave(self, link: Link) -> None:
        if link in self._links:
            self._links.remove(link)

    def make_room_for(self, newest: Link) -> None:
        """At the cost of the largest other claims, so that messages which never end cannot keep the C-arm out."""
        while sum(link.arriving_bytes for link in self._links) > MAX_ARRIVING_BYTES:
            largest = max((link for link in self._links if link is not newest), key=lambda link: link.arriving_bytes)
            largest.turn_away(
                f"unfinished messages take over {MAX_ARRIVING_BYTES // 2**20} MiB, and this one has the largest"
            )

    @abstractmethod
    def _link(self) -> Link: ...

    async def _connect(self) -> None:
        self._server = await asyncio.get_running_loop().create_server(self._link, self.url.host, self.url.port)
        self.url = self.url.at(self._server.sockets[0].getsockname()[1])

    async def _check_links(self) -> None:
        while True:
            await asyncio.sleep(limits.HALF_MESSAGE_S / 5)
            for link in list(self._links):
                link.check()
