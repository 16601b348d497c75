"""Plain blocking peers that time a room from outside. They decode an overlay only after its arrival is timed."""

import contextlib
import json
import socket
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack
import numpy as np
import paho.mqtt.client as paho
import zmq

from guidance.messages import Frame
from guidance.wire import zeromq
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Framer, Packet
from guidance.wire.urls import Url

PATIENCE_S = 60
Received = tuple[float, dict[str, Any]]  # when, on perf_counter, and what


class Peer(contextlib.AbstractContextManager):
    socket: Any

    def __exit__(self, *_: object) -> None:
        self.socket.close()


def _connect(url: Url) -> socket.socket:
    connection = socket.create_connection((url.host, url.port), PATIENCE_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class ZeroMqSender(Peer):
    def __init__(self, url: Url) -> None:
        self.socket = zmq.Context.instance().socket(zmq.PUSH)
        self.socket.immediate, self.socket.linger = True, 1000
        self.socket.connect(f"tcp://{url.authority}")
        self.socket.poll(1000 * PATIENCE_S, zmq.POLLOUT)

    def pack(self, frame: Frame) -> Any:
        return zeromq.encode(frame)

    def send(self, packed: Any) -> None:
        self.socket.send_multipart(packed, copy=False)


class IgtlSender(Peer):
    def __init__(self, url: Url) -> None:
        self.socket = _connect(url)

    def pack(self, frame: Frame) -> Any:
        fields = {"geometry": frame.geometry.model_dump_json(exclude_none=True), "r_wave": str(int(frame.r_wave))}
        content = contents.image(frame.pixels, np.eye(3), (0, 0, 0))
        return Packet("IMAGE", "XA", content, 1000 + frame.time_s, fields, version=2).pack()

    def send(self, packed: Any) -> None:
        self.socket.sendall(packed)


class Display(Peer):
    def records(self) -> Iterator[Received]:
        raise NotImplementedError

    def overlay(self, frame: int) -> Received:
        return next(each for each in self.records() if each[1]["type"] == "overlay" and each[1]["frame"] == frame)


class ZeroMqDisplay(Display):
    def __init__(self, url: Url) -> None:
        self.socket = zmq.Context.instance().socket(zmq.SUB)
        self.socket.rcvtimeo, self.socket.linger = 1000 * PATIENCE_S, 0
        self.socket.subscribe(b"")
        self.socket.connect(f"tcp://{url.authority}")
        self.socket.poll(1000 * PATIENCE_S)

    def records(self) -> Iterator[Received]:
        while True:
            _, packed = self.socket.recv_multipart()
            yield time.perf_counter(), msgpack.unpackb(packed)


class IgtlDisplay(Display):
    """Its overlay has arrived once the Guidance string that follows the POLYDATA has."""

    def __init__(self, url: Url) -> None:
        self.socket, self._framer = _connect(url), Framer({"STRING": 2**18, "POLYDATA": 2**23})
        self._framer.feed(self.socket.recv(1))

    def records(self) -> Iterator[Received]:
        while True:
            packet = self._framer.received(self.socket.recv_into(self._framer.space()))
            if packet and packet.name == "Guidance":
                arrived_s, summary = time.perf_counter(), json.loads(contents.read_string(packet.content))
                yield arrived_s, summary | {"type": "overlay" if summary["receiving"] else "status"}

    def overlay(self, frame: int) -> Received:
        received = super().overlay(frame)
        while not (
            (packet := self._framer.received(self.socket.recv_into(self._framer.space()))) and packet.type == "IMAGE"
        ):
            pass
        return received


class MqttDisplay(Display):
    def __init__(self, url: Url) -> None:
        self._inbox: list[tuple[float, bytes]] = []
        self._client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._client.on_message = lambda *call: self._inbox.append((time.perf_counter(), call[-1].payload))
        self._client.connect(url.host, url.port)
        self._client.subscribe(f"{url.prefix}/#")
        self.socket = self._client.socket()
        next(self.records())

    def records(self) -> Iterator[Received]:
        while True:
            while not self._inbox:
                self._client.loop(PATIENCE_S)
            arrived_s, payload = self._inbox.pop(0)
            yield arrived_s, json.loads(payload)


def sender_to(url: Url) -> ZeroMqSender | IgtlSender:
    return ZeroMqSender(url) if url.scheme == "zmq" else IgtlSender(url)


def display_of(url: Url) -> Display:
    return {"zmq": ZeroMqDisplay, "igtl-listen": IgtlDisplay, "mqtt": MqttDisplay}[url.scheme](url)


def time_run(frames: Iterable[Frame], source: Url, display: Display, pause_s: float) -> tuple[list[float], list[str]]:
    """Milliseconds from sending each frame to receiving its overlay, and the states, over a new connection."""
    times_ms, states = [], []
    with sender_to(source) as sender:
        for frame in frames:
            packed = sender.pack(frame)
            time.sleep(pause_s * (frame.view == 0))
            sent_s = time.perf_counter()
            sender.send(packed)
            if frame.view < frame.views - 1:
                continue
            arrived_s, overlay = display.overlay(frame.index)
            times_ms.append(1000 * (arrived_s - sent_s))
            states.append(overlay["state"])
    return times_ms, states
