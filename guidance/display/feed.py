"""The live page's side of the server: its files, and a WebSocket that sends the newest frame on request."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import ValidationError

from guidance.arrays import Floats
from guidance.display.case import FROM_PAGE, Case, Ready, Target
from guidance.display.packet import pack
from guidance.display.planning import view_map_response
from guidance.messages import Frame
from guidance.records import Anatomy, Overlay
from guidance.wire.records import to_json

STATIC = Path(__file__).with_name("static")
HEAD_START_S = 0.002  # for the other subscribers, who share the cores and the GIL with the JPEG encoder
MAX_REQUEST_BYTES = 4096
POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"


@dataclass(eq=False)
class Instant:
    overlay: Overlay
    views: Sequence[Frame]
    anatomy: Anatomy | None
    arrived_s: float  # when its frame reached the server, on the monotonic clock
    latency_s: float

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

    long_pause_s = 15 * 60.0  # with no frame for this long, the patient may have changed

    def __init__(self) -> None:
        self._pages: set[Page] = set()
        self._case = Case()
        self._anatomy: Anatomy | None = None
        self._status: Mapping[str, Any] | None = None
        self._instant: Instant | None = None
        self._attended_s = time.monotonic()  # the last live frame, or the last word from an operator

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
        now_s = time.monotonic()
        in_use = self._case.label or (self._anatomy and self._anatomy["branches"])
        if in_use and now_s - self._attended_s > self.long_pause_s:
            self._case = replace(self._case, confirmed=False)
        match record["type"]:
            case "overlay":
                self._instant = Instant(cast(Overlay, record), views, self._anatomy, now_s - latency_s, latency_s)
                if record["live"]:  # a frame grabber repeats its last image all through a pause
                    self._attended_s = now_s
            case "anatomy":
                self._take_anatomy(cast(Anatomy, record))
            case "status":
                self._take_status(dict(record))
        self._wake()

    def forget_patient(self) -> None:
        """Pages drop the label, the target and every picture."""
        self._case, self._instant = self._case.for_next_patient(), None
        self._attended_s = time.monotonic()
        self._wake()

    def describe(self, **case: Any) -> None:
        """Set fields of `Case` from the server's side, as a demonstration does."""
        self._case = replace(self._case, **case)
        self._wake()

    def mark_target(self, point_mm: Floats) -> None:
        """Put the target on the point of the published anatomy that is nearest to this one."""
        branches = self._anatomy["branches"] if self._anatomy else []
        gaps_mm = [np.linalg.norm(branch["points_mm"] - point_mm, axis=1) for branch in branches]
        branch = int(np.argmin([gaps.min() for gaps in gaps_mm]))
        self.describe(target=Target(branch=branch, point=int(gaps_mm[branch].argmin())))

    def _take_anatomy(self, anatomy: Anatomy) -> None:
        if self._anatomy is not None and self._anatomy["id"] != anatomy["id"]:
            self._case, self._instant = replace(self._case, target=None), None
        self._anatomy = anatomy

    def _take_status(self, status: Mapping[str, Any]) -> None:
        self._status = status
        if not status.get("receiving"):
            self._instant = None
        if (label := status.get("label", "")) != self._case.label:
            self._case, self._attended_s = replace(self._case, label=label, confirmed=True), time.monotonic()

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
        request = FROM_PAGE.validate_json(text)
        if isinstance(request, Ready):
            page.clock_offset_ms = request.page_ms - 1000 * time.monotonic()
            page.has_news.set()
        else:
            self._case = self._case.changed_by(request, self._anatomy)
            self._attended_s = time.monotonic()
            self._wake()

    async def _send(self, page: Page) -> None:
        async def tell(message: Mapping[str, Any]) -> None:
            await page.socket.send_str(to_json(message).decode())

        case, anatomy, status, instant = None, None, None, None
        try:
            while True:
                if case != self._case:
                    case = self._case
                    await tell({"type": "case", **asdict(case), "target": case.target and case.target.model_dump()})
                elif self._anatomy is not None and anatomy is not self._anatomy:
                    await tell(anatomy := self._anatomy)
                elif self._status is not None and status is not self._status:
                    await tell(status := self._status)
                elif self._instant is not None and instant is not self._instant and page.clock_offset_ms is not None:
                    instant = self._instant
                    # The page expires the overlay from this time, so no delay on the way can make it look fresh.
                    arrived_ms, page.clock_offset_ms = 1000 * instant.arrived_s + page.clock_offset_ms, None
                    packet = await asyncio.shield(instant.packet)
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
