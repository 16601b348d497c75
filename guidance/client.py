"""A client for displays.

async for view in follow("zmq://127.0.0.1:5556"):
    draw(view.overlay, view.anatomy) if view.overlay else clear()
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import aiomqtt
import msgpack
import numpy as np
import orjson
import zmq
import zmq.asyncio
import zmq.auth

from guidance.errors import Refusal
from guidance.records import Anatomy, Overlay
from guidance.server.watching import let_loop_watch_sockets
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Framer, Packet
from guidance.wire.records import Status
from guidance.wire.urls import Url

SCHEMES = ("zmq", "mqtt", "mqtts", "igtl", "igtl-listen")
RECONNECT_S = 0.5
SILENT_S = 3.0  # status comes every second
ARRAYS = {"points_px", "points_mm", "error95_mm", "seen", "radius_mm", "inferred", "calcium", "depth95_mm"}

Map = dict[str, Any]


@dataclass(frozen=True)
class Credentials:
    server_key: Path | None = None  # CURVE: the server's .key file
    client_key: Path | None = None  # CURVE: this client's .key_secret file
    user: str | None = None  # MQTT
    password: str | None = None
    ca: Path | None = None  # MQTT over TLS, in place of the system's authorities

    def secure(self, socket: zmq.Socket) -> None:
        if not (self.server_key or self.client_key):
            return
        try:
            socket.curve_serverkey = zmq.auth.load_certificate(self.server_key or "")[0]
            socket.curve_publickey, socket.curve_secretkey = zmq.auth.load_certificate(self.client_key or "")
        except (OSError, ValueError, TypeError):
            raise Refusal("CURVE needs the server's .key file and this client's .key_secret file") from None


ANONYMOUS = Credentials()


@dataclass(frozen=True)
class Current:
    """What a display should show now."""

    overlay: Overlay | None = None  # None: draw nothing. Otherwise its branches index those of `anatomy`
    anatomy: Anatomy | None = None
    status: Status | None = None  # None while the server cannot be heard


async def follow(url: str, credentials: Credentials = ANONYMOUS) -> AsyncGenerator[Current]:
    """Yields whenever what should be shown changes, and that includes an overlay expiring because nothing came.

    A caller that draws slowly gets the newest state and no backlog. Per-point values are NumPy arrays.
    """
    address = Url.parse(url, SCHEMES[:3])
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    current, heard_s, expires_s = Current(), 0.0, 0.0

    async def listen() -> None:
        nonlocal current, heard_s, expires_s
        try:
            async with contextlib.aclosing(records(address, credentials)) as stream:
                async for record in stream:
                    current, heard_s = _updated(current, record), loop.time()
                    if record["type"] == "overlay":
                        expires_s = heard_s + record["valid_for_s"]
                    changed.set()
        finally:
            changed.set()

    listening = asyncio.create_task(listen())
    try:
        while not listening.done():
            deadline_s = expires_s if current.overlay else heard_s + SILENT_S if current.status else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline_s):
                    await changed.wait()
            changed.clear()
            if loop.time() >= expires_s:
                current = replace(current, overlay=None)
            if loop.time() >= heard_s + SILENT_S:
                current = replace(current, status=None)
            yield current
        listening.result()
    finally:
        listening.cancel()
        await asyncio.wait([listening])


def _updated(current: Current, record: Map) -> Current:
    match record["type"]:
        case "anatomy" if not current.anatomy or current.anatomy["id"] != record["id"]:
            return Current(None, cast(Anatomy, _with_arrays(record)) if record["branches"] else None, current.status)
        case "overlay":
            matches = record["anatomy"] == (current.anatomy and current.anatomy["id"])
            return replace(current, overlay=_with_arrays(record) if matches else None)
        case "status":
            return Current(current.overlay if record["receiving"] else None, current.anatomy, cast(Status, record))
    return current


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: np.array(item) if key in ARRAYS else _with_arrays(item) for key, item in value.items()}
    return [_with_arrays(item) for item in value] if isinstance(value, list) else value


def records(url: Url | str, credentials: Credentials = ANONYMOUS) -> AsyncGenerator[Map]:
    """Every record as it was sent, reconnecting for ever. Over OpenIGTLink, overlays come without their points."""
    address = Url.parse(url, SCHEMES) if isinstance(url, str) else url
    if address.scheme == "zmq":
        return _zeromq(address, credentials)
    return _mqtt(address, credentials) if address.scheme.startswith("mqtt") else _igtl(address)


async def _zeromq(url: Url, credentials: Credentials) -> AsyncGenerator[Map]:
    let_loop_watch_sockets()
    with zmq.asyncio.Context.instance().socket(zmq.SUB) as socket:
        socket.linger, socket.ipv6 = 0, ":" in url.host
        credentials.secure(socket)
        socket.subscribe(b"")
        socket.connect(f"tcp://{url.authority}")
        anatomy_id = None
        while True:
            record = msgpack.unpackb((await socket.recv_multipart())[1])
            if record["type"] == "anatomy":
                anatomy_id = record["id"]
            elif record["type"] == "status" and record.get("anatomy") not in (None, anatomy_id):
                socket.subscribe(b"anatomy")  # it was dropped while this client was not reading; this asks again
            yield record


async def _mqtt(url: Url, credentials: Credentials) -> AsyncGenerator[Map]:
    let_loop_watch_sockets()
    tls = (
        aiomqtt.TLSParameters(ca_certs=str(credentials.ca) if credentials.ca else None)
        if url.scheme == "mqtts"
        else None
    )
    login: Map = {"username": credentials.user, "password": credentials.password, "tls_params": tls}
    while True:
        try:
            async with aiomqtt.Client(url.host, url.port, **login) as client:
                await client.subscribe([(f"{url.prefix}/{kind}", 0) for kind in ("anatomy", "status", "overlay")])
                async for message in client.messages:
                    if message.payload:
                        yield orjson.loads(message.payload)
        except aiomqtt.MqttError as error:
            if "authorized" in str(error) or "password" in str(error):
                raise Refusal(f"{url}: the broker refuses this user and password") from None
            await asyncio.sleep(RECONNECT_S)


async def _igtl(url: Url) -> AsyncGenerator[Map]:
    while True:
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(url.host, url.port)
            with contextlib.closing(writer):
                writer.write(Packet("STP_IMAGE", "").pack())
                framer = Framer({"STRING": 2**18})
                while data := await reader.read(2**16):
                    for packet in framer.feed(data):
                        if (packet.type, packet.name) == ("STRING", "Guidance"):
                            summary = orjson.loads(contents.read_string(packet.content))
                            withdrawn = {"type": "status", "online": True, "receiving": False}
                            yield {"type": "overlay", **summary} if summary["receiving"] else withdrawn
        await asyncio.sleep(RECONNECT_S)
