"""The live page's side of the server: its files, and a WebSocket that sends the newest frame on request."""

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import BaseModel, Field, ValidationError

from guidance.display.case import Details
from guidance.display.packet import pack
from guidance.display.planning import view_map_response
from guidance.messages import Frame
from guidance.records import VALID_FOR_S, Anatomy, Overlay, nothing_to_draw
from guidance.wire.records import to_json

STATIC = Path(__file__).with_name("static")
HEAD_START_S = 0.002  # for the other subscribers, who share the cores and the GIL with the JPEG encoder
MAX_REQUEST_BYTES = 4096
POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
FRAME_NUMBER = re.compile(r"^frame \d+: ")
GEOMETRY_WORDS = {
    "primary_deg": "the primary angle",
    "secondary_deg": "the secondary angle",
    "source_detector_mm": "the source–detector distance",
    "source_isocentre_mm": "the source–isocentre distance",
    "pixel_mm": "the pixel size",
}


class Ready(BaseModel):
    """The page can take another frame."""

    type: Literal["ready"]
    page_ms: Annotated[float, Field(allow_inf_nan=False)]  # the page's own clock


@dataclass(eq=False)
class Instant:
    overlay: Overlay
    views: Sequence[Frame]
    anatomy: Anatomy | None
    arrived_s: float  # when its frame reached the server, on the monotonic clock
    latency_s: float

    @property
    def expired(self) -> bool:
        return time.monotonic() - self.arrived_s >= self.overlay["valid_for_s"]

    @cached_property
    def packet(self) -> "asyncio.Task[bytes]":
        """Encoded once, off the event loop, and only if some page asks for it."""
        return asyncio.create_task(self._encode())

    async def _encode(self) -> bytes:
        await asyncio.sleep(self.arrived_s + self.latency_s + HEAD_START_S - time.monotonic())
        return await asyncio.to_thread(pack, self.overlay, self.views, self.anatomy)


@dataclass(eq=False)
class Page:
    socket: web.WebSocketResponse
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    # Set while the page waits for a frame: its clock minus ours, too small by the time its request took to come.
    clock_offset_ms: float | None = None


class Feed:
    """Call it on the event loop. Nothing is queued for a page: it is sent whatever is current when it is ready."""

    def __init__(self) -> None:
        self._pages: set[Page] = set()
        self._case: dict[str, Any] = {}  # until the room has opened one
        self._anatomy: Anatomy | None = None
        self._status: Mapping[str, Any] | None = None
        self._instant: Instant | None = None
        self._explained = ""  # why the last frame that was shown with no overlay had none

    @property
    def clients(self) -> int:
        return len(self._pages)

    def mount(self, app: web.Application) -> None:
        app.router.add_get("/", self._index)
        app.router.add_get("/feed", self._connect)
        app.router.add_get("/viewpoints", self._viewpoints)
        app.router.add_static("/static", STATIC)
        app.on_response_prepare.append(_secure)
        app.on_shutdown.append(self._close)

    def publish(self, record: Mapping[str, Any], views: Sequence[Frame] = (), latency_s: float = 0.0) -> None:
        match record["type"]:
            case "overlay":
                arrived_s = time.monotonic() - latency_s
                self._instant = Instant(cast(Overlay, record), views, self._anatomy, arrived_s, latency_s)
            case "anatomy":
                if self._anatomy is not None and self._anatomy["id"] != record["id"]:
                    self._instant = None
                self._anatomy = cast(Anatomy, record)
            case "status":
                # One cause for frame after frame is one problem, and none if it is written beside the picture.
                problem = FRAME_NUMBER.sub("", record.get("problem") or "")
                self._status = {**record, "problem": "" if problem == self._explained else problem}
        self._wake()

    def show_unsolved(self, views: Sequence[Frame], cause: str, live: bool, latency_s: float) -> None:
        """The X-ray is shown all the same, with the reason why it has no overlay."""
        self._explained = reason = FRAME_NUMBER.sub("", cause)
        if lacking := [GEOMETRY_WORDS[key] for view in views[:1] for key in view.geometry.missing if key in cause]:
            reason = (
                f"the X-ray does not state {' or '.join(lacking)}; the room's geometry file must give what it lacks"
            )
        place = {"anatomy": None, "run": None, "frame": views[0].index, "time_s": views[0].time_s, "live": live}
        overlay = {"type": "overlay", "valid_for_s": VALID_FOR_S, **place, **nothing_to_draw("lost", reason)}
        self.publish(overlay | {"state": "unsolved"}, views, latency_s)

    def describe(self, details: Details) -> None:
        if details.id != self._case.get("id"):
            self._anatomy = self._status = self._instant = None
        self._case = {"type": "case", "simulated": False, "narration": ""} | self._case | asdict(details)
        self._wake()

    def narrate(self, narration: str) -> None:
        """Say that the case is simulated, and what it is showing now."""
        if not self._case.get("simulated") or narration != self._case["narration"]:
            self._case = self._case | {"simulated": True, "narration": narration}
            self._wake()

    def _wake(self) -> None:
        for page in self._pages:
            page.has_news.set()

    async def _index(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    async def _viewpoints(self, request: web.Request) -> web.Response:
        return await asyncio.to_thread(view_map_response, self._anatomy, dict(request.query))

    async def _connect(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False, heartbeat=10, max_msg_size=MAX_REQUEST_BYTES, timeout=0.5)
        await socket.prepare(request)
        page = Page(socket)
        self._pages.add(page)
        sending = asyncio.create_task(self._send(page))
        try:
            async for message in socket:
                if message.type == WSMsgType.TEXT:
                    self._hear(page, message.data)
        except ValidationError:
            await socket.close(code=WSCloseCode.UNSUPPORTED_DATA, message=b"not a request that the feed knows")
        finally:
            self._pages.discard(page)
            sending.cancel()
        return socket

    def _hear(self, page: Page, text: str) -> None:
        page.clock_offset_ms = Ready.model_validate_json(text).page_ms - 1000 * time.monotonic()
        page.has_news.set()

    async def _send(self, page: Page) -> None:
        async def tell(message: Mapping[str, Any]) -> None:
            await page.socket.send_str(to_json(message).decode())

        case: dict[str, Any] = {}
        anatomy, status, instant = None, None, None
        try:
            while True:
                if case is not self._case and self._case:
                    anatomy = anatomy if case.get("id") == self._case["id"] else None  # the page has forgotten it
                    await tell(case := self._case)
                elif self._anatomy is not None and anatomy is not self._anatomy:
                    await tell(anatomy := self._anatomy)
                elif self._status is not None and status is not self._status:
                    await tell(status := self._status)
                elif self._instant is not None and instant is not self._instant and page.clock_offset_ms is not None:
                    instant = self._instant
                    packet = b"" if instant.expired else await asyncio.shield(instant.packet)
                    if instant.expired or case["id"] != self._case["id"]:
                        continue
                    # The page expires the overlay from this time, so no delay on the way can make it look fresh.
                    arrived_ms, page.clock_offset_ms = 1000 * instant.arrived_s + page.clock_offset_ms, None
                    await tell({"type": "timing", "arrived_ms": arrived_ms})
                    await page.socket.send_bytes(packet)
                else:
                    page.has_news.clear()
                    await page.has_news.wait()
        except ConnectionError:
            return

    async def _close(self, app: web.Application) -> None:
        closings = [page.socket.close(code=WSCloseCode.GOING_AWAY, drain=False) for page in self._pages]
        await asyncio.gather(*closings)


async def _secure(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.setdefault("Content-Security-Policy", POLICY)
    response.headers.setdefault("X-Content-Type-Options", "nosniff")
    response.headers.setdefault("Cache-Control", "no-cache")
