"""A C-arm that plays frames to a room at their own timing, over ZeroMQ or OpenIGTLink."""

import contextlib
import errno
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import orjson
import pyigtl
import zmq

from guidance.client import ANONYMOUS, Credentials
from guidance.errors import Refusal
from guidance.messages import Frame, Message, NewRun, Signal
from guidance.wire import zeromq
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Packet
from guidance.wire.urls import SOURCE_SCHEMES, Url

PATIENCE_S = 10.0  # for a room to answer, or to take a frame
POLL_S = 0.05
LONGEST_PAUSE_S = 1.0  # a longer gap in the frames' time is not waited out


@dataclass(frozen=True)
class Stall:
    """Send nothing for this long, in the frames' time. Frames that fall due meanwhile follow in a burst."""

    seconds: float


@dataclass(frozen=True)
class Half:
    """Send half of this frame, and lose the connection."""

    frame: Frame


Step = Message | Stall | Half  # commands are not a C-arm's to send, and are passed over


def play(
    script: Iterable[Step],
    url: Url | str,
    speed: float = 1.0,
    stop: threading.Event | None = None,
    credentials: Credentials = ANONYMOUS,
    on_frame: Callable[[], None] = lambda: None,
) -> int:
    """Blocks, and returns the number of frames sent. Each run has a connection of its own; a speed of 0 is unpaced."""
    address = Url.parse(url, SOURCE_SCHEMES) if isinstance(url, str) else url
    stop = stop or threading.Event()
    sender = ZeroMqSender(address, stop, credentials) if address.scheme == "zmq" else IgtlSender(address, stop)
    sent, last_s, due_s = 0, None, 0.0
    with contextlib.closing(sender), contextlib.suppress(_Stopped):
        for step in script:
            match step:
                case NewRun():
                    sender.hang_up()
                    last_s = None
                case Stall():
                    stop.wait(step.seconds / speed if speed else 0)
                case Half():
                    sender.send_half(step.frame)
                case Signal():
                    sender.send(step)
                case Frame():
                    if last_s is None:
                        sender.connect()
                        due_s = time.monotonic()
                    elif speed:
                        due_s += float(np.clip(step.time_s - last_s, -LONGEST_PAUSE_S, LONGEST_PAUSE_S)) / speed
                        stop.wait(due_s - time.monotonic())
                    sender.send(step)
                    last_s, sent = step.time_s, sent + 1
                    if step.view == 0:
                        on_frame()
            if stop.is_set():
                break
    return sent


class _Stopped(Exception):
    pass


def _wait_for(condition: Callable[[], object], url: Url, stop: threading.Event, patience_s: float = PATIENCE_S) -> None:
    deadline_s = time.monotonic() + patience_s
    while not condition():
        if stop.is_set():
            raise _Stopped
        if time.monotonic() > deadline_s:
            raise Refusal(f"{url}: no room has taken frames there for {patience_s:.0f} s")


class ZeroMqSender:
    def __init__(self, url: Url, stop: threading.Event, credentials: Credentials = ANONYMOUS) -> None:
        self._url, self._stop, self._credentials = url, stop, credentials
        self._socket: zmq.Socket | None = None

    def connect(self) -> zmq.Socket:
        if self._socket is None:
            self._socket = push = zmq.Context().socket(zmq.PUSH)
            # Nothing is queued for a room that is not there, so that it never starts on old frames.
            push.immediate, push.sndhwm, push.ipv6, push.linger = True, 4, ":" in self._url.host, 0
            self._credentials.secure(push)
            push.connect(f"tcp://{self._url.authority}")
        _wait_for(lambda: self._socket and self._socket.poll(int(1000 * POLL_S), zmq.POLLOUT), self._url, self._stop)
        return self._socket

    def send(self, message: Frame | Signal) -> None:
        if not (isinstance(message, Signal) and message.kind == "r_wave"):
            self.connect().send_multipart(zeromq.encode(message), copy=False)

    def send_half(self, frame: Frame) -> None:
        """ZeroMQ delivers a message whole or not at all, so here it is the sender that cuts it short."""
        header, pixels = zeromq.encode(frame)
        self.connect().send_multipart([header, pixels[: len(pixels) // 2]])
        self.hang_up()

    def hang_up(self) -> None:
        if self._socket is not None:
            self._socket.close(linger=2000)
            self._socket.context.term()
            self._socket = None

    close = hang_up


class IgtlSender:
    """Images and strings are packed by pyigtl, so that a room meets another implementation than its own."""

    def __init__(self, url: Url, stop: threading.Event) -> None:
        self._url, self._stop = url, stop
        self._socket: socket.socket | None = None
        self._listener = None
        if url.scheme == "igtl-listen":
            try:
                self._listener = socket.create_server((url.host, url.port))
                self._listener.settimeout(POLL_S)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:  # then it is the room's own address, to be dialled
                    raise Refusal(f"{url}: cannot listen there: {error.strerror}") from None

    def connect(self) -> socket.socket:
        _wait_for(self._try_to_connect, self._url, self._stop, np.inf if self._listener else PATIENCE_S)
        assert self._socket
        return self._socket

    def send(self, message: Frame | Signal) -> None:
        connection = self.connect()
        try:
            connection.sendall(self._pack(message))
            while select.select([connection], [], [], 0)[0] and connection.recv(2**16):
                pass  # a peer that never reads is disconnected in the end
        except OSError:
            self.hang_up()  # that message is lost, as it would be from a real C-arm

    def send_half(self, frame: Frame) -> None:
        connection, packed = self.connect(), self._pack(frame)
        connection.sendall(packed[: len(packed) // 2])
        self.hang_up()

    def hang_up(self) -> None:
        if self._socket is not None:
            # Closing with replies unread would reset the connection, and with it frames not yet taken.
            with self._socket, contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                self._socket.settimeout(1.0)
                while self._socket.recv(2**16):
                    pass
        self._socket = None

    def close(self) -> None:
        self.hang_up()
        if self._listener:
            self._listener.close()

    def _try_to_connect(self) -> bool:
        if self._socket is None:
            try:
                address = self._url.host, self._url.port
                self._socket = self._listener.accept()[0] if self._listener else socket.create_connection(address, 1)
            except OSError:
                self._stop.wait(0 if self._listener else POLL_S)
                return False
            self._socket.settimeout(PATIENCE_S)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return True

    def _pack(self, message: Frame | Signal) -> bytes:
        if isinstance(message, Signal):
            samples = zip(message.times_s, message.values, strict=True)
            return b"".join(Packet("SENSOR", message.kind, contents.sensor([v]), t).pack() for t, v in samples if t > 0)
        stamp_s, strings = message.time_s % 2**32, {}
        image = pyigtl.ImageMessage(message.pixels[None], timestamp=stamp_s, device_name="XA")
        if message.views > 1:
            image.header_version = 2
            fields = {"geometry": message.geometry.as_map(), "view": message.view, "views": message.views}
            image.metadata = {key: orjson.dumps(value).decode() for key, value in fields.items()}
        else:
            strings["Geometry"] = orjson.dumps(message.geometry.as_map()).decode()
        if message.r_wave:
            strings["r_wave"] = "true"
        before = (pyigtl.StringMessage(text, timestamp=0, device_name=name) for name, text in strings.items())
        return b"".join(each.pack() for each in (*before, image))
