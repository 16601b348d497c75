"""ZeroMQ with CURVE, through libzmq: a PULL socket for frames, and a publisher for records."""

import asyncio
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from guidance.errors import Refusal
from guidance.messages import Frame
from guidance.server import limits
from guidance.server.config import ZeroMqAccess
from guidance.server.endpoint import Endpoint, Host
from guidance.server.intake import Sender
from guidance.server.latest import STANDING, Latest
from guidance.server.watching import let_loop_watch_sockets
from guidance.server.zeromq import pass_on, topics_from
from guidance.wire.pixels import MAX_MESSAGE_BYTES
from guidance.wire.records import Encoded
from guidance.wire.urls import Url

BATCH = 16  # messages read before the event loop gets a turn
FAREWELL_MS = 200  # for the last status to leave
LONGEST_CLOSE_S = 1.0


class _Bound(Endpoint):
    """A bound socket with a context, and so an I/O thread, of its own. It vets and counts its connections."""

    def __init__(self, url: Url, host: Host, access: ZeroMqAccess, kind: int) -> None:
        super().__init__(url, host)
        self._secret, self._clients = _read_keys(access)
        self._loop = asyncio.get_running_loop()
        self._context = zmq.Context()
        self._watched: list[zmq.Socket] = []
        self._senders: dict[int, Sender] = {}  # by descriptor, and kept after it closes for messages still queued
        self._connected: set[int] = set()
        self._socket = self._context.socket(kind)
        self._events = self._socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._gate = self._context.socket(zmq.REP)

    @property
    def clients(self) -> int:
        return len(self._connected)

    async def open(self) -> None:
        let_loop_watch_sockets()
        # Vetting also shuts out ZMTP 1, which has no greeting and which a web page's POST could pass for.
        self._gate.bind("inproc://zeromq.zap.01")
        self._socket.zap_domain = b"guidance"
        self._socket.curve_secretkey, self._socket.curve_server = self._secret, True
        self._socket.handshake_ivl = int(1000 * limits.HALF_MESSAGE_S)
        self._socket.tcp_keepalive, self._socket.tcp_keepalive_idle, self._socket.tcp_keepalive_intvl = 1, 5, 2
        self._socket.ipv6 = ":" in self.url.host
        address = self.url.authority if self._socket.ipv6 else f"{socket.gethostbyname(self.url.host)}:{self.url.port}"
        try:
            self._socket.bind(f"tcp://{address}")
        except zmq.ZMQError as error:
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from None
        self.url = self.url.at(int(self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]))
        self._watch(self._events, self._note_connections)
        self._watch(self._gate, self._vet)

    async def close(self) -> None:
        for watched in self._watched:
            self._loop.remove_reader(watched.fileno())
        self._socket.disable_monitor()
        self._socket.close(FAREWELL_MS)
        self._events.close(0)
        self._gate.close(0)
        # libzmq now and then never finishes this, even with every socket closed, and a stop must not wait for ever.
        ending = threading.Thread(target=self._context.term, name="zeromq-term", daemon=True)
        ending.start()
        await asyncio.to_thread(ending.join, LONGEST_CLOSE_S)

    def _watch(self, watched: zmq.Socket, drain: Callable[[], None]) -> None:
        """The descriptor signals only a change, so `drain` must read until nothing is left."""
        self._watched.append(watched)
        self._loop.add_reader(watched.fileno(), drain)
        drain()

    def _note_connections(self) -> None:
        while _readable(self._events):
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._connected.add(int(event["value"]))
                self._senders[int(event["value"])] = Sender(str(self.url))
            else:
                self._connected.discard(int(event["value"]))

    def _vet(self) -> None:
        while _readable(self._gate):
            version, request, _, address, _, _, *credentials = self._gate.recv_multipart()
            self._note_connections()
            code, cause = b"200", ""
            if z85.encode(credentials[0]) not in self._clients:
                code, cause = b"400", "its CURVE key is not among the clients"
            elif self.clients > limits.MAX_CONNECTIONS:
                code, cause = b"300", f"there are already {limits.MAX_CONNECTIONS} connections"  # it will try again
            if cause:
                self._host.refuse(f"ZeroMQ connection: {cause}", address.decode())
            self._gate.send_multipart([version, request, code, cause.encode(), b"", b""])


class CurveSource(_Bound):
    def __init__(self, url: Url, host: Host, access: ZeroMqAccess) -> None:
        super().__init__(url, host, access, zmq.PULL)
        self._socket.maxmsgsize, self._socket.rcvhwm = MAX_MESSAGE_BYTES, 8
        self._rate = limits.Rate(limits.MESSAGES_PER_S)
        self._again: asyncio.Handle | None = None

    async def open(self) -> None:
        await super().open()
        self._watch(self._socket, self._receive)

    async def close(self) -> None:
        if self._again:
            self._again.cancel()
        await super().close()

    def _receive(self) -> None:
        if self._again:
            self._again.cancel()
        # Set first, so that not even an unforeseen exception leaves messages unread behind a silent descriptor.
        self._again = self._loop.call_soon(self._receive)
        for _ in range(BATCH):
            if not _readable(self._socket):
                self._again.cancel()
                return
            if not self._rate.allows():
                self._again.cancel()
                self._again = self._loop.call_later(0.01, self._receive)
                return
            self._take(self._socket.recv_multipart(copy=False))

    def _take(self, parts: Sequence[zmq.Frame]) -> None:
        self._note_connections()
        sender = self._senders[int(parts[0].get(zmq.SRCFD))]
        sender.address = str(parts[0].get("Peer-Address"))
        pass_on([part.buffer for part in parts], sender, self._host)


class CurvePublisher(_Bound):
    def __init__(self, url: Url, host: Host, access: ZeroMqAccess) -> None:
        super().__init__(url, host, access, zmq.XPUB)
        # Subscriptions take effect by hand, so that no overlay can reach a newcomer ahead of its anatomy.
        self._socket.setsockopt(zmq.XPUB_MANUAL, 1)
        self._socket.maxmsgsize, self._socket.sndhwm, self._socket.sndbuf = 4096, 64, 2**17
        self._latest = Latest()

    async def open(self) -> None:
        await super().open()
        self._watch(self._socket, self._greet)

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        self._latest.put(news, latency_s)
        self._socket.send_multipart([news.type.encode(), news.msgpack])
        self._greet()

    def _greet(self) -> None:
        while _readable(self._socket):
            request = self._socket.recv()
            action, prefix = request[:1], request[1:]
            if action == b"\0":
                self._socket.unsubscribe(prefix)
            elif action == b"\1" and (topics := topics_from(prefix)):
                self._socket.subscribe(prefix)
                for topic in STANDING:
                    if topic in topics and (news := self._latest.get(topic)):
                        self._socket.send_multipart([topic.encode(), news.msgpack])


def _readable(watched: zmq.Socket) -> bool:
    return bool(int(watched.get(zmq.EVENTS)) & int(zmq.POLLIN))


def _read_keys(access: ZeroMqAccess) -> tuple[bytes, set[bytes]]:
    """The server's secret key, and the clients' public ones."""

    def load(path: Path) -> tuple[bytes, bytes | None]:
        try:
            return zmq.auth.load_certificate(path)
        except (OSError, ValueError):
            raise Refusal(f"{path}: it is missing or is not a CURVE certificate") from None

    secret, clients = load(access.key)[1], {load(path)[0] for path in access.clients.glob("*.key")}
    if secret is None:
        raise Refusal(f"{access.key}: it holds no secret key; use the .key_secret file")
    if not clients:
        raise Refusal(f"{access.clients}: there is no client's .key file in it")
    return secret, clients
