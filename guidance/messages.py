"""Everything that goes into a session, as plain values. `guidance.records` holds what comes out."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from guidance.arrays import Floats, Ints, Pixels
from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Side, Tree, TreeMotion

MIN_SIDE_PX, MAX_SIDE_PX = 64, 4096
PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16))
MAX_VIEWS = 4
MAX_FPS = 1000
RUN_GAP_S = 1.0  # a longer jump in the frames' time, either way, begins a new run


@dataclass(frozen=True, eq=False)
class Frame:
    """One X-ray image from one view."""

    index: int
    time_s: float
    pixels: Pixels  # (rows, columns), native uint8 or uint16 using any number of its bits, vessels dark
    geometry: Geometry = field(default_factory=Geometry)
    view: int = 0
    views: int = 1
    r_wave: bool = False  # an R wave fell nearest to this frame
    live: bool = True  # False for a repeated, held or replayed image, which adds no evidence
    geometry_carried: bool = False  # the geometry was stated earlier, or in a file, and not with this frame
    skipped_s: float = 0.0  # the time covered by frames passed over just before this one, which is no jump in time
    vessel_probability: Floats | None = None  # the caller's own map, of the pixels' shape, in the network's place

    def showing(self, pixels: Pixels) -> "Frame":
        return self if pixels is self.pixels else replace(self, pixels=pixels)

    def check(self) -> None:
        """Refuses a frame that no tracker can take."""
        name, shape = f"frame {self.index}", self.pixels.shape
        if len(shape) != 2 or min(shape) < MIN_SIDE_PX or max(shape) > MAX_SIDE_PX:
            raise Refusal(f"{name}: its shape is {shape}; sides must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels")
        if self.pixels.dtype not in PIXEL_TYPES:
            raise Refusal(f"{name}: its pixels are {self.pixels.dtype}, not uint8 or uint16")
        if not abs(self.time_s) < 1e12:
            raise Refusal(f"{name}: its time is {self.time_s}")
        if not 0 <= self.view < self.views <= MAX_VIEWS:
            raise Refusal(f"{name}: it claims to be view {self.view} of {self.views}")


Views = tuple[Frame, ...]  # of one instant, in view order


@dataclass(frozen=True, eq=False)
class Signal:
    """Samples of a physiological trace in any unit, on the frames' clock."""

    kind: Literal["ecg", "respiration", "r_wave"]  # for "r_wave" the times are the R waves, and the values unused
    times_s: Floats
    values: Floats


@dataclass(frozen=True)
class NewRun:
    """The next frame begins a run: a new connection, or a new file."""


@dataclass(frozen=True, eq=False)
class LoadPatient:
    """Forget the last patient and take this one. With no tree, the roadmap is learnt from the injection."""

    tree: Tree | None
    motion: TreeMotion | None = None  # replaces the built-in heartbeat prior


@dataclass(frozen=True)
class SetGeometry:
    """Values that override the frames' own from now on; an empty geometry clears them."""

    geometry: Geometry
    view: int = 0


@dataclass(frozen=True)
class Reset:
    """Keep the patient's CT, forget all that was learnt, and search again."""


@dataclass(frozen=True)
class ChooseTree:
    """Say which tree is injected; None leaves it to the search."""

    side: Side | Literal["graft", "both"] | None


@dataclass(frozen=True)
class StartAt:
    """Search again with the ostium (the catheter's tip) near this pixel."""

    point_px: tuple[float, float]
    view: int = 0


@dataclass(frozen=True, eq=False)
class Restore:
    """Give back what `Session.learnt()` returned for the patient now loaded."""

    learnt: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Place:
    """A point of the vessels, with enough of its surroundings to be found on any later anatomy."""

    anatomy: str  # the one that it was taken from
    point_mm: Floats
    around_mm: Floats  # (n, 4): it and the lines near it as they were drawn, with their directions; or none
    geometry: Geometry  # of that drawing


MarkKind = Literal["target", "stent"]


@dataclass(frozen=True, eq=False)
class Mark:
    """Set the target's one place or a stent's two, or clear them with none. `Session.marks.mark` makes one."""

    kind: MarkKind
    places: tuple[Place, ...] = ()


@dataclass(frozen=True, eq=False)
class DragPoint:
    """One drawn point belongs elsewhere. `Session.correcting` makes this message, and the next two."""

    anatomy: str
    view: int
    geometry: Geometry
    points: Ints  # of the anatomy, counted through all its branches
    drawn_mm: Floats  # where the overlay had them, in pixels times their size
    row: int  # of those two: the one that was dragged
    to_mm: Floats


@dataclass(frozen=True, eq=False)
class DeleteBranch:
    place: Place  # half way along it
    length_mm: float  # with all that hangs from it


@dataclass(frozen=True)
class StartAgain:
    """Forget this view's tree, and find it anew in a recent frame with contrast."""

    frame: int
    time_s: float


@dataclass(frozen=True)
class Undo:
    """The last correction."""


Notice = NewRun | Signal | Reset | ChooseTree | StartAt | Restore  # what a tracker is told between frames
Correction = DragPoint | DeleteBranch | StartAgain
Command = LoadPatient | SetGeometry | Reset | ChooseTree | StartAt | Restore | Mark | Correction | Undo
Message = Frame | Signal | NewRun | Command
