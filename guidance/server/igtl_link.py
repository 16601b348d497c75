"""One OpenIGTLink connection, whichever end dialled. Its peer may be a sender, a display or both."""

import asyncio
import time
from typing import TYPE_CHECKING

from guidance.errors import Refusal
from guidance.messages import Frame, Signal
from guidance.server import limits
from guidance.server.connections import Connection
from guidance.server.endpoint import Host
from guidance.wire.commands import Request
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import BadMessage, Code, Framer, Packet
from guidance.wire.igtl.scene import STREAMS
from guidance.wire.igtl.source import COMMAND_LIMITS_BYTES, IMAGE_TYPES, SOURCE_LIMITS_BYTES, Source

if TYPE_CHECKING:
    from guidance.server.igtl import IgtlPort

FIELDS_WAIT_S = 0.02  # for the STRINGs that PLUS sends after their image
SHORT_NAMES = {"CAPABIL": "CAPABILITY", "TRANS": "TRANSFORM", "TRANSFOR": "TRANSFORM"}
CAPABILITIES = (
    *(*IMAGE_TYPES, "STRING", "SENSOR", "POLYDATA", "STATUS", "GET_STATUS", "GET_CAPABIL"),
    *(f"{verb}_{kind}" for verb in ("GET", "STT", "STP") for kind in ("IMAGE", "POLYDATA", "STRING", "TRANS")),
)


class Link(Connection):
    PROTOCOL, TOPICS, SEND_BUFFER_BYTES = "OpenIGTLink", tuple(STREAMS), 2**19

    def __init__(self, port: "IgtlPort", host: Host) -> None:
        super().__init__(port, host, limits.MESSAGES_PER_S if port.takes_frames else limits.QUERIES_PER_S)
        self._port = port
        self._framer = Framer(SOURCE_LIMITS_BYTES if port.takes_frames else COMMAND_LIMITS_BYTES)
        self._source = Source()
        self._streams = set(port.streams)
        self._version = 1  # until the peer shows that it knows 2
        self._release: asyncio.Handle | None = None

    @property
    def arriving_bytes(self) -> int:
        return self._framer.arriving_bytes

    def connection_lost(self, error: Exception | None) -> None:
        self._release_held()
        if self.arriving_bytes:
            self._host.refuse("OpenIGTLink: truncated message: the connection closed part way", self.sender.address)
        super().connection_lost(error)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._framer.space()

    def ask_for_metadata(self) -> None:
        """PLUS sends a frame's fields, such as the angles, only to a client that has sent a version 2 message.

        It takes a STATUS for a keep-alive, and a peer that knows only version 1 passes over it.
        """
        if self._port.takes_frames:
            self._write(Packet("STATUS", "", contents.status(Code.OK), time.time(), version=2).pack())

    def tell_status(self, name: str = "Server") -> None:
        status = self._host.status()
        code = Code.SHUTTING_DOWN if not status["online"] else Code.OK if status["receiving"] else Code.NOT_READY
        self._send("STATUS", name, contents.status(code, status.get("problem") or ""))

    def check(self) -> None:
        super().check()
        if self._blocked_s is not None and time.monotonic() - self._blocked_s > limits.DEAF_S:
            self.turn_away("a display that reads nothing is disconnected")

    def _greet(self) -> None:
        self._transport.set_write_buffer_limits(2**15)  # not 0: on Windows every write waits here for a moment
        if self._streams:
            self.tell_status()
            if self._port.scene:
                self.show(self._port.scene.standing)
            elif "Overlay" in self._streams:  # it may still show the overlay of a server that died
                self._send("POLYDATA", "Overlay", contents.EMPTY_POLYDATA)

    def _current(self, topic: str) -> bytes:
        return self._port.scene.packed(topic, self._version) if self._port.scene and topic in self._streams else b""

    def _received(self, count: int) -> None:
        try:
            if packet := self._framer.received(count):
                self._charge(self._message_s)
                self._hear(packet)
        except Refusal as refusal:
            self._refuse(refusal)

    def _hear(self, packet: Packet) -> None:
        self._version = max(self._version, packet.version)
        verb, _, kind = packet.type.partition("_")
        if verb in ("GET", "STT", "STP"):
            self._answer(verb, kind, packet.name)
        elif packet.type == "STRING" and packet.name in ("Start", "Stop"):  # for clients that cannot send STT_ or STP_
            stream = contents.read_string(packet.content).strip()
            if not self._switch([stream] if stream in STREAMS else [], on=packet.name == "Start"):
                raise Refusal(f"OpenIGTLink STRING: a display's streams are {', '.join(STREAMS)}")
        elif self._port.takes_frames or packet.type in COMMAND_LIMITS_BYTES:
            if packet.type in IMAGE_TYPES:
                self._release_held()
            self._pass_on(self._source.take(packet, self.heard_s))
            if packet.type in IMAGE_TYPES and self._source.holding:
                self._release = self._loop.call_later(FIELDS_WAIT_S, self._release_held)

    def _release_held(self) -> None:
        if self._release:
            self._release.cancel()
        try:
            self._pass_on(self._source.release())
        except Refusal as refusal:
            self._refuse(refusal)

    def _pass_on(self, item: Frame | Signal | Request | None) -> None:
        if isinstance(item, Frame | Signal):
            self._charge_for(item)
            self._host.take(item, self.sender)
        elif item:
            asyncio.ensure_future(self._host.command(item, self.sender)).add_done_callback(self._report)

    def _report(self, outcome: "asyncio.Future[str | None]") -> None:
        if not outcome.cancelled():
            cause = outcome.result()
            self._send("STATUS", "Command", contents.status(Code.ERROR if cause else Code.OK, cause or ""))

    def _answer(self, verb: str, spelt: str, name: str) -> None:
        kind, scene = SHORT_NAMES.get(spelt, spelt), self._port.scene
        offered = [stream for stream in STREAMS if STREAMS[stream] == kind and self._port.streams]
        named = [stream for stream in offered if name.rstrip("234") in ("", stream) or stream == "Bones"]
        if verb != "GET":
            usual = [stream for stream in named if name or verb == "STP" or stream not in ("Points", "Fused")]
            self._send(f"RTS_{spelt}", name, b"\0" if self._switch(usual, on=verb == "STT") else b"\1")
        elif kind == "STATUS":
            self.tell_status(name)
        elif kind == "CAPABILITY":
            self._send(kind, name, contents.capability(CAPABILITIES))
        elif self._blocked_s is None:
            streams = sorted(named, key=lambda stream: stream != "Image")
            packets = (packet for stream in streams if scene for packet in scene.packets(stream, self._version))
            found = next((packet for packet in packets if name in ("", packet.name)), None)
            self._write((found or Packet(kind, name)).pack())

    def _switch(self, streams: list[str], on: bool) -> bool:
        if not (streams and self._port.streams):
            return False
        self._streams = self._streams.union(streams) if on else self._streams.difference(streams)
        return True

    def _refuse(self, refusal: Refusal) -> None:
        self._host.refuse(str(refusal), self.sender.address)
        bad = refusal if isinstance(refusal, BadMessage) else BadMessage(str(refusal), Code.ERROR)
        self._send("STATUS", "Refused", contents.status(bad.code, str(bad)))
        if bad.fatal:
            self.close()

    def _send(self, kind: str, name: str, content: bytes) -> None:
        if self._blocked_s is None:
            self._write(Packet(kind, name, content, time.time(), version=self._version).pack())
