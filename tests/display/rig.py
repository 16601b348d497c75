"""A real room on its own thread, and a tracker that says what a test tells it to."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace

import cv2
import numpy as np

from guidance.geometry.carm import Geometry
from guidance.messages import Frame
from guidance.records import nothing_to_draw
from guidance.server.config import configure
from guidance.tracker import Tracker
from guidance.wire.commands import parse_command
from tests.server.rig import Room

ROWS, COLUMNS, PIXEL_MM = 400, 512, 0.25
GEOMETRY = Geometry(
    primary_deg=-30, secondary_deg=25, source_detector_mm=1000, source_isocentre_mm=750, pixel_mm=(1 / 3, 1 / 3)
)
BACKGROUND, VESSEL = 170, 60
MARKUP = "<img src=x onerror=alert(1)>"


def vessel_px(frame=0, view=0):
    """A line that is like no flip or transpose of itself, and that moves by 30 pixels from frame to frame."""
    along = np.linspace(0, 1, 120)
    return np.c_[70 + 380 * along, 70 + 150 * along**2 + 25 * np.sin(7 * along) + 30 * (frame % 3) + 40 * view]


def picture(frame=0, view=0, thickness=5):
    pixels = np.full((ROWS, COLUMNS), BACKGROUND, np.uint8)
    line = np.rint(16 * vessel_px(frame, view)).astype(np.int32)
    cv2.polylines(pixels, [line], False, VESSEL, thickness, cv2.LINE_AA, 4)
    return pixels + np.random.default_rng(frame).integers(0, 8, pixels.shape, np.uint8)  # or it is taken for a replay


def frame_at(index, view=0, views=1, **drawing):
    return Frame(index, index / 15, picture(index, view, **drawing), GEOMETRY, view, views)


class Puppet(Tracker):
    """Draws exactly on the vessel of `picture`. Tests change `says` and `seen`."""

    def __init__(self, name="LAD"):
        points_mm = np.c_[vessel_px() * PIXEL_MM, np.linspace(0, 30, 120)]
        branch = {"name": name, "points_mm": points_mm, "parent": -1, "radius_mm": np.full(120, 1.5)}
        branch["calcium"] = 1.0 * (abs(np.arange(120) - 30) < 6)
        self.anatomy = {"type": "anatomy", "id": "puppet", "source": "ct", "branches": [branch]}
        self.says, self.noticed = {}, []
        self.seen = np.ones(120, bool)

    def track(self, views):
        if self.says.get("state") in ("searching", "lost"):
            return nothing_to_draw(self.says["state"], self.says.get("reason"))
        estimate = {"state": "tracking", "reliability": 0.97, "hidden_reliability": None, "cardiac_phase": 0.3}
        return estimate | {"views": [self._drawn(view) for view in views]} | self.says

    def _drawn(self, frame):
        points_px = vessel_px(frame.index, frame.view)
        branch = {"branch": 0, "points_px": points_px, "error95_mm": np.full(120, 1.4), "seen": self.seen}
        return {"geometry": GEOMETRY.as_map(), "pixel_mm": PIXEL_MM, "branches": [branch]}

    def notice(self, message):
        self.noticed.append(message)


class Theatre:
    """A room with its page, fed 15 frames a second for as long as `filming` is set."""

    def __init__(self, tracker=None, port=0, views=1, filming=True, **settings):
        self.filming, self.frame_at, self.views = filming, frame_at, views
        self.sent_s = []
        self._config = configure({"publish": f"http://127.0.0.1:{port}", **settings})
        self._tracker = tracker
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.run(self._open())
        self.url, self.port = str(self.room.published[0]), self.room.published[0].port
        return self

    def __exit__(self, *_):
        self.run(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def call(self, work):
        self._loop.call_soon_threadsafe(work)

    def play(self, frames):
        """One at a time, so that none is skipped."""

        async def submit(frame):
            self.room.submit(frame)
            await self.room.command(parse_command({"command": "confirm"}))
            await asyncio.sleep(0.06)  # commands are limited in rate

        for frame in frames:
            self.run(submit(frame))

    def command(self, command, **values):
        async def obeyed():
            return await self.room.command(parse_command({"command": command, **values}))

        assert self.run(obeyed()) is None

    @contextmanager
    def hung(self):
        """Every socket stays open, and nothing more is said on any."""
        released = threading.Event()
        self.call(released.wait)
        try:
            yield
        finally:
            released.set()

    async def _open(self):
        self.room = await self._stack.enter_async_context(Room(self._config, tracker=self._tracker))
        self._stack.callback(asyncio.create_task(self._film()).cancel)

    async def _film(self):
        for index in range(10**9):
            self.sent_s.append(time.monotonic())
            for view in range(self.views if self.filming else 0):
                self.room.submit(replace(self.frame_at(index, view, self.views), index=index, time_s=index / 15))
            await asyncio.sleep(1 / 15)
