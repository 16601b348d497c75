"""An OpenIGTLink address, listening or dialling, with the connections that it has."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from guidance.arrays import Pixels
from guidance.display.drawing import fuse
from guidance.errors import Refusal
from guidance.messages import Frame
from guidance.records import Anatomy, Overlay, nothing_to_draw
from guidance.server import limits
from guidance.server.config import IgtlAccess
from guidance.server.endpoint import Endpoint, Host
from guidance.server.igtl_link import Link
from guidance.wire.igtl.scene import PICTURES, STREAMS, USUAL_STREAMS, Scene
from guidance.wire.records import Encoded, Status
from guidance.wire.urls import Url

PLACE_KEYS = ("type", "run", "frame", "time_s", "valid_for_s")  # all that a withdrawn overlay keeps
REDIAL_S = 0.2
DIAL_TIMEOUT_S = 3.0
FAREWELL_S = 0.2
PICTURES_AFTER_S = 0.001  # a head start for everyone's overlay

log = logging.getLogger(__name__)


class IgtlPort(Endpoint):
    def __init__(self, url: Url, host: Host, access: IgtlAccess, takes_frames: bool, has_displays: bool) -> None:
        super().__init__(url, host)
        if unknown := set(url.send) - set(STREAMS):
            raise Refusal(f"{url}: there is no stream {min(unknown)}; there are {', '.join(STREAMS)}")
        self.scene: Scene | None = None
        self.takes_frames = takes_frames
        self.streams = (url.send or USUAL_STREAMS) if has_displays else ()
        self._access = access
        self._links: list[Link] = []
        self._anatomy: Anatomy | None = None
        self._server: asyncio.Server | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._pictures: asyncio.Handle | None = None

    @property
    def clients(self) -> int:
        return len(self._links)

    async def open(self) -> None:
        if self.url.scheme == "igtl":
            self._tasks.append(asyncio.create_task(self._dial()))
        else:
            loop = asyncio.get_running_loop()
            self._server = await loop.create_server(self._link, self.url.host, self.url.port)
            self.url = self.url.at(self._server.sockets[0].getsockname()[1])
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
        address = link.sender.address
        if self._server and not self._access.admits(address):
            self._host.refuse("OpenIGTLink connection: its address is not in [igtl] allow", address)
            return False
        if self.streams and self.clients >= limits.MAX_CONNECTIONS:
            self._host.refuse(f"OpenIGTLink connection: there are already {limits.MAX_CONNECTIONS} displays", address)
            return False
        if not self.streams and self.clients >= limits.MAX_IGTL_SENDERS:
            # Idle connections must not be able to keep the C-arm out.
            quietest = min(self._links, key=lambda other: other.heard_s)
            self.leave(quietest)
            quietest.abort()
        self._links.append(link)
        return True

    def leave(self, link: Link) -> None:
        if link in self._links:
            self._links.remove(link)

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        if not self.streams:
            return
        match news.type:
            case "anatomy":
                self._anatomy = cast(Anatomy, news.record)
            case "overlay":
                self.scene = Scene(cast(Overlay, news.record), views, self._fuse)
                self._show([stream for stream in STREAMS if stream not in PICTURES])
                if self._links and not self._pictures:
                    self._pictures = asyncio.get_running_loop().call_later(PICTURES_AFTER_S, self._show_pictures)
            case "status":
                status = cast(Status, news.record)
                if self.scene and self.scene.receiving and not status["receiving"]:
                    self._withdraw(self.scene, self.scene.views, status.get("problem") or "frames have stopped")
                    self._show(self.scene.standing)
                for link in self._links:
                    link.tell_status()

    def forget_patient(self) -> None:
        if self.scene:
            blank = [replace(view, pixels=np.zeros_like(view.pixels)) for view in self.scene.views]
            self._withdraw(self.scene, blank, "the patient has changed")
            self._show(list(STREAMS))

    def _withdraw(self, last: Scene, views: Sequence[Frame], reason: str) -> None:
        place = {key: value for key, value in last.overlay.items() if key in PLACE_KEYS}
        overlay = cast(Overlay, {**place, "anatomy": None, "live": False, **nothing_to_draw("lost", reason)})
        self.scene = Scene(overlay, views, self._fuse, receiving=False)

    def _show(self, streams: Sequence[str]) -> None:
        for link in self._links:
            link.show(streams)

    def _show_pictures(self) -> None:
        self._pictures = None
        self._show(PICTURES)

    def _fuse(self, pixels: Pixels, overlay: Overlay, view: int) -> Pixels:
        return fuse(pixels, overlay, self._anatomy, view)

    def _link(self) -> Link:
        return Link(self, self._host)

    async def _dial(self) -> None:
        loop, reported = asyncio.get_running_loop(), False
        while True:
            try:
                async with asyncio.timeout(DIAL_TIMEOUT_S):
                    transport, link = await loop.create_connection(self._link, self.url.host, self.url.port)
            except OSError as error:
                if not reported:
                    log.warning("%s does not answer (%s); redialling", self.url, error.strerror or "timed out")
                reported = True
            else:
                # Redialling a port on this machine can end in TCP connecting it to itself.
                if transport.get_extra_info("sockname") == transport.get_extra_info("peername"):
                    link.abort()
                else:
                    log.info("connected to %s", self.url)
                    reported = False
                await link.closed.wait()
            await asyncio.sleep(REDIAL_S)

    async def _check_links(self) -> None:
        while True:
            await asyncio.sleep(limits.HALF_MESSAGE_S / 5)
            for link in self._links:
                link.check()
