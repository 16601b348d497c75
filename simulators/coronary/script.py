"""What the operator does in a run, and what the X-ray system makes of it. Times count from the run's start."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Side
from simulators.coronary.shapes import smoothstep

Vector = tuple[float, float, float]
CINE_NOISE, FLUOROSCOPY_NOISE = 0.022, 0.06


@dataclass(frozen=True)
class Injection:
    start_s: float
    seconds: float
    side: Side
    strength: float = 1.0  # 1 darkens a 3 mm artery by about a third
    uneven: float = 0.1  # how far poor mixing makes it streaky, from 0 to 1
    reflux: float = 0.0  # how much spills into the aortic sinus, from 0 to 1


@dataclass(frozen=True)
class Pan:
    start_s: float
    seconds: float
    by_mm: Vector


@dataclass(frozen=True)
class Turn:
    """The arm moves to new angles while the pedal is down. The magnification changes at once, at the end."""

    start_s: float
    seconds: float
    views: tuple[Geometry, ...]


@dataclass(frozen=True)
class Look:
    """The detector and its processing."""

    size_px: tuple[int, int] = (512, 512)  # rows, columns
    bits: int = 8  # more than 8 are sent as uint16
    brightness: float = 0.48  # of the mean pixel, as a share of white
    latitude: float = 0.7  # how much of the background's slow variation the processing leaves
    blur_mm: float = 0.2
    sharpening: float = 0.0  # edge enhancement, which leaves bright halos; up to 1
    shutters: tuple[float, float, float, float] = (0.02, 0.02, 0.02, 0.02)  # share hidden: left, right, top, bottom
    round_field: bool = False  # an image intensifier's


@dataclass(frozen=True)
class Run:
    start_s: float
    seconds: float
    views: tuple[Geometry, ...]  # as the header states them
    injections: tuple[Injection, ...] = ()
    catheters: tuple[Side, ...] = ("left",)  # the operator centres the picture on these trees
    fps: float = 15.0
    noise: float = CINE_NOISE  # standard deviation over mean, at mid-grey, in pixels of 0.2 mm
    fluoroscopy_from_s: float = np.inf  # the noise rises to `fluoroscopy_noise` here
    fluoroscopy_noise: float = FLUOROSCOPY_NOISE
    look: Look = Look()
    off_centre_mm: Vector = (0, 0, 0)
    pans: tuple[Pan, ...] = ()
    turns: tuple[Turn, ...] = ()
    reports_table: bool = False  # whether headers carry `table_mm`
    dropped_share: float = 0.0
    guide_wire: bool = False  # down the main vessel of the first catheter's side
    wiring_s: tuple[float, float] = (-2.0, -1.0)  # when it leaves the catheter, and when it is as far as it goes

    def panned_mm(self, time_s: float) -> Floats:
        moves = (smoothstep((time_s - pan.start_s) / pan.seconds) * np.array(pan.by_mm) for pan in self.pans)
        return sum(moves, np.zeros(3))

    def geometry_at(self, time_s: float, view: int) -> Geometry:
        geometry = self.views[view]
        for turn in self.turns:
            share, goal = float(smoothstep((time_s - turn.start_s) / turn.seconds)), turn.views[view]
            if share == 1:
                geometry = goal
            elif share > 0:
                moving = ("primary_deg", "secondary_deg", "source_detector_mm")
                between = {name: (1 - share) * getattr(geometry, name) + share * getattr(goal, name) for name in moving}
                geometry = geometry.model_copy(update=between)
        return geometry
