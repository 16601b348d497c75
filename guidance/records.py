"""Everything that comes out of a session. Per-point values are C-contiguous arrays until they reach a wire."""

from typing import Any, Literal, NotRequired, TypedDict

from guidance.arrays import Floats, Mask

State = Literal["searching", "tracking", "coasting", "lost"]
VALID_FOR_S = 0.5
WITH_DEPTH = ("ct", "reconstruction")  # the sources of a vessel tree that has depth


class AnatomyBranch(TypedDict):
    name: str
    points_mm: Floats
    parent: NotRequired[int | None]
    side: NotRequired[str | None]  # "left" or "right"
    radius_mm: NotRequired[Floats]
    inferred: NotRequired[Mask]
    calcium: NotRequired[Floats]


class Anatomy(TypedDict):
    type: Literal["anatomy"]
    id: str
    source: str  # "ct", "reconstruction", "angiogram", "bone"; or "none", with no branches: the patient is gone
    solid: NotRequired[bool]  # its branches are bodies, which fill the picture and are drawn by their outlines
    branches: list[AnatomyBranch]
    reconstruction: NotRequired["Anatomy"]  # with a flat roadmap: the same tree in 3D, once there is one


class DrawnBranch(TypedDict):
    branch: int
    points_px: Floats
    error95_mm: Floats
    seen: Mask


class DrawnView(TypedDict):
    geometry: dict[str, Any]
    pixel_mm: float  # the size of a pixel at the anatomy's depth, to draw radii and corridors with
    branches: list[DrawnBranch]


class MovingBranch(TypedDict):
    branch: int
    points_mm: Floats  # LPS about the isocentre, less any `table_mm`: the world of `Geometry.camera`
    depth95_mm: Floats  # along the first view's beam, which one view hardly observes


class StoredView(TypedDict):
    """A position of the C-arm that has a roadmap."""

    number: int
    geometry: dict[str, Any]
    sides: list[str]
    present: bool


class Spot(TypedDict):
    """A point of the overlay's own anatomy."""

    branch: int
    point: float  # an index into the branch's points, which may lie between two
    along_mm: float  # from the ostium


class Stent(TypedDict):
    """All but the length are diameters, or follow from them, and are None if the anatomy has no radii."""

    marks: list[Spot]  # proximal, then distal
    length_mm: float
    proximal_mm: float | None
    distal_mm: float | None
    minimum_mm: float | None
    reference_mm: float | None  # at the minimum, as it would be without disease
    stenosis_percent: float | None


class Marked(TypedDict):
    """What the operator has marked, where it is on this anatomy."""

    target: NotRequired[Spot]
    stent: NotRequired[Stent]


class Departure(Spot):
    """Where a wire has left its vessel."""

    off_mm: float  # of its tip


class Device(TypedDict):
    kind: Literal["catheter", "wire"]
    view: int
    tip_px: tuple[float, float]
    tip95_mm: float
    # A wire's. Up to `off95_mm` they are None where it is in no vessel.
    branch: NotRequired[int | None]
    point: NotRequired[float | None]
    along_mm: NotRequired[float | None]
    along95_mm: NotRequired[float | None]
    off_mm: NotRequired[float | None]  # from the centreline, in the image
    off95_mm: NotRequired[float | None]
    outside: NotRequired[Departure | None]
    side_branch: NotRequired[bool]
    target_mm: NotRequired[float | None]  # still to go; negative past the target


class BonePose(TypedDict):
    name: str
    world_from_bone: Floats  # (4, 4)
    reliability: float


class Estimate(TypedDict):
    """What a tracker knows at one frame."""

    state: State
    reliability: float
    hidden_reliability: float | None
    cardiac_phase: float | None
    views: list[DrawnView]
    reason: NotRequired[str | None]  # why reliability is low
    heart_rate_bpm: NotRequired[float | None]
    respiration_mm: NotRequired[float | None]  # the heart's descent with the breath, from an arbitrary zero
    ahead_ms: NotRequired[float]  # the lines are predicted this far past time_s
    assumed_geometry: NotRequired[list[str]]  # values that a roadmap without CT had to assume
    stored_views: NotRequired[list[StoredView]]  # with no CT
    tree: NotRequired[list[MovingBranch]]
    devices: NotRequired[list[Device]]
    bones: NotRequired[list[BonePose]]
    kinematics: NotRequired[dict[str, float]]  # while every one of several bones is placed


class Overlay(Estimate, Marked):
    type: Literal["overlay"]
    anatomy: str | None
    run: int
    frame: int
    time_s: float
    valid_for_s: float
    live: bool


Record = Anatomy | Overlay


def nothing_to_draw(state: Literal["searching", "lost"], reason: str) -> Estimate:
    return Estimate(state=state, reliability=0.0, hidden_reliability=None, cardiac_phase=None, views=[], reason=reason)
