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
from guidance.server.connections import Port
from guidance.server.endpoint import Host
from guidance.server.igtl_link import Link
from guidance.wire.igtl.scene import PICTURES, STREAMS, USUAL_STREAMS, Scene
from guidance.wire.records import Encoded, Status
from guidance.wire.urls import Url

PLACE_KEYS = ("type", "run", "frame", "time_s", "valid_for_s")  # all that a withdrawn overlay keeps
REDIAL_S = 0.2
DIAL_TIMEOUT_S = 3.0
PICTURES_AFTER_S = 0.001  # a head start for everyone's overlay

log = logging.getLogger(__name__)


class IgtlPort(Port[Link]):
    def __init__(self, url: Url, host: Host, access: IgtlAccess, takes_frames: bool, has_displays: bool) -> None:
        super().__init__(url, host)
        if unknown := set(url.send) - set(STREAMS):
            raise Refusal(f"{url}: there is no stream {min(unknown)}; there are {', '.join(STREAMS)}")
        self.scene: Scene | None = None
        self.takes_frames = takes_frames
        self.streams = (url.send or USUAL_STREAMS) if has_displays else ()
        self._access = access
        self._anatomy: Anatomy | None = None
        self._pictures: asyncio.Handle | None = None

    def join(self, link: Link) -> bool:
        if self._server and not self._access.admits(link.sender.address):
            link.turn_away("its address is not in [igtl] allow")
            return False
        if not self.streams and self.clients >= limits.MAX_IGTL_SENDERS:
            # Idle connections must not be able to keep the C-arm out.
            quietest = min(self._links, key=lambda other: other.heard_s)
            self.leave(quietest)
            quietest.abort()
        return super().join(link)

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
                self._show_pictures()  # or they would come after the word that frames have stopped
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
        if self._pictures:
            self._pictures.cancel()
            self._pictures = None
            self._show(PICTURES)

    def _fuse(self, pixels: Pixels, overlay: Overlay, view: int) -> Pixels:
        return fuse(pixels, overlay, self._anatomy, view)

    def _link(self) -> Link:
        return Link(self, self._host)

    async def _connect(self) -> None:
        if self.url.scheme == "igtl":
            self._tasks.append(asyncio.create_task(self._dial()))
        else:
            await super()._connect()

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
                    link.ask_for_metadata()
                await link.closed.wait()
            await asyncio.sleep(REDIAL_S)
