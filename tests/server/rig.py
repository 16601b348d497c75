"""A room in this process, and peers that remember what they are sent."""

import asyncio
import contextlib
import functools
import subprocess
import threading
import time
from dataclasses import replace

import numpy as np
import orjson
import zmq
import zmq.asyncio

from benchmarks.service.processes import ZMQ
from benchmarks.service.standin import StandIn
from guidance.client import ANONYMOUS, records
from guidance.formats.centrelines import write_centrelines
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame, NewRun, Signal
from guidance.server.config import RoomConfig
from guidance.server.intake import Sender
from guidance.server.room import Room as SocketRoom
from guidance.wire import zeromq
from guidance.wire.commands import parse_command
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Framer, Packet

EVERY_TYPE = ("IMAGE", "POLYDATA", "STRING", "STATUS", "TRANSFORM", "CAPABILITY", "RTS_IMAGE", "RTS_TDATA", "TDATA")


async def eventually(condition, within_s=30):
    deadline_s = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        await asyncio.sleep(0.002)
    return result


class Spy(StandIn):
    """Remembers what it is given. Clear `free` to hold the solver inside a frame."""

    def __init__(self):
        super().__init__(branches=2, points=5)
        self.tracked, self.noticed = [], []
        self.free = threading.Event()
        self.free.set()

    def track(self, views):
        self.tracked.append(tuple(views))
        self.free.wait(30)
        return super().track(views)

    def notice(self, message):
        self.noticed.append(message)


class Room(SocketRoom):
    """Takes messages with no socket between."""

    @functools.cached_property
    def sender(self):
        return Sender("this process")

    def submit(self, message):
        if isinstance(message, Frame | Signal):
            self.take(message, self.sender)
        elif isinstance(message, NewRun):
            self._inbox.put(message)
        else:
            done = self._solver.call(lambda: self._caseload.apply(message))
            self._spawn(self._answer(done, "submit", time.monotonic(), self.details.id, publish=True))


def room_with(tracker, source=ZMQ, publish=ZMQ, **config):
    return Room(RoomConfig(source=source, publish=publish, **config), tracker=tracker)


async def obey(room, command, **values):
    assert await room.command(parse_command({"command": command, **values})) is None


def centrelines(folder, tree):
    write_centrelines(tree, folder / "tree.vtp")
    return (folder / "tree.vtp").read_bytes()


def small_tree(seed=0):
    along = np.linspace(0, 1, 60)[:, None]
    trunk = np.c_[20 + 30 * along, -40 * np.sin(2 * along), -(50 + seed) * along]
    return Tree((Branch("LAD", trunk), Branch("LCX", trunk[10] + [25, 30, -30] * along, parent=0)))


def moved(tree, factors):
    return Tree(tuple(replace(branch, points_mm=branch.points_mm * factors) for branch in tree.branches))


class Heard(list):
    def of(self, kind):
        return [record for record in self if record["type"] == kind]

    async def overlay(self, frame, run=None):
        def found():
            return [each for each in self.of("overlay") if each["frame"] == frame and run in (None, each["run"])]

        return (await eventually(found))[-1]


@contextlib.asynccontextmanager
async def listening(url, credentials=ANONYMOUS):
    """Yields once the subscription works."""
    heard = Heard()

    async def listen():
        async with contextlib.aclosing(records(url, credentials)) as stream:
            async for record in stream:
                heard.append(record)

    task = asyncio.create_task(listen())
    try:
        await eventually(lambda: heard.of("status") or (task.done() and task.result()))
        yield heard
    finally:
        task.cancel()
        await asyncio.wait([task])


class Pusher(contextlib.AbstractContextManager):
    def __init__(self, url, credentials=ANONYMOUS):
        self.socket = zmq.asyncio.Context.instance().socket(zmq.PUSH)
        credentials.secure(self.socket)
        self.socket.connect(f"tcp://{url.authority}")

    def __exit__(self, *_):
        self.socket.close(0)

    async def send(self, *messages):
        for message in messages:
            await self.socket.send_multipart(message if isinstance(message, list) else zeromq.encode(message))


class IgtlPeer:
    def __init__(self, reader, writer):
        self.packets, self.writer = [], writer
        self.reading = asyncio.create_task(self._read(reader))

    async def _read(self, reader):
        framer = Framer(dict.fromkeys(EVERY_TYPE, 2**26))
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(2**20):
                self.packets += framer.feed(data)

    def send(self, *packets):
        self.writer.write(b"".join(packet if isinstance(packet, bytes) else packet.pack() for packet in packets))

    def of(self, kind, name):
        return [packet for packet in self.packets if (packet.type, packet.name) == (kind, name)]

    async def first(self, kind, name):
        return (await eventually(lambda: self.of(kind, name)))[0]

    def summaries(self):
        return [orjson.loads(contents.read_string(packet.content)) for packet in self.of("STRING", "Guidance")]


@contextlib.asynccontextmanager
async def dialled(url):
    peer = IgtlPeer(*await asyncio.open_connection(url.host, url.port))
    try:
        yield peer
    finally:
        peer.writer.close()
        await asyncio.wait([peer.reading])


def image_packet(frame, **options):
    content = contents.image(frame.pixels, np.eye(3), (0, 0, 0))
    return Packet("IMAGE", "XA", content, **{"time_s": 1000 + frame.time_s} | options)


def string_packet(name, value, time_s=0.0):
    text = value.encode() if isinstance(value, str) else orjson.dumps(value)
    return Packet("STRING", name, contents.string(text), time_s)


def certificate(folder):
    """Self-signed, for 127.0.0.1."""
    paths = folder / "tls.crt", folder / "tls.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return paths
