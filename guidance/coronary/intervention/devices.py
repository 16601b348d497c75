"""The catheter's tip and each wire's, frame after frame, and where on the anatomy a wire has got to.

It reads the front end's maps and the overlay as drawn, and tells the tracker nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.intervention.places import Drawing
from guidance.coronary.intervention.routes import Routes, nearest
from guidance.coronary.intervention.wires import Line, find_wires
from guidance.coronary.sensing.observation import Observation
from guidance.records import Anatomy, Departure, Device, Estimate

LEAST_CATHETER_TIP, CATHETER_TIP95_MM = 0.3, 3.0
TIP95_BY_DEPTH = ((0.1, 0.25), (4.0, 1.0))
MOST_WIRES, LOOK_EVERY = 2, 3  # frames, for a new wire beside another or beside contrast
# A line's scores add up from frame to frame. One that does not come from an ostium may be a rib or a lead, and one
# among filled vessels a streak of contrast, so the first counts a little for each frame, and the second a small share.
BELIEVED, UNATTACHED, BESIDE_CONTRAST = 20.0, 2.2, 0.05
SAME_WIRE_MM, FORGOTTEN_S, SAME_ROUTE = 15.0, 0.3, 3.0  # the last is a gain in the score
NEAR_POINTS, CLEAR_MM = 20, 1.3
# An overlay that coasts can be far off for a moment of systole, so what lies past the limit is summed over time.
LEAST_LIMIT_MM, WALL_MM, CORRIDOR_SHARE, MOST_EXCESS_MM, ALARM_MM_S = 2.35, 0.5, 0.6, 2.0, 0.32


@dataclass(eq=False)
class Wire:
    """What earlier frames have shown of one."""

    tip_mm: Floats
    belief: float = 0.0
    unseen_s: float = 0.0
    excess_mm_s: float = 0.0  # rises while any of its body is past the limit, and falls while none is
    outside: bool = False
    cleared_mm: float = (
        0.0  # so far from the ostium it has been seen in the lumen, and a wire's body stays in its vessel
    )
    near: Ints = field(default_factory=lambda: np.zeros(0, int))  # the drawing's rows along its vessel, about its tip


class Devices:
    def __init__(self) -> None:
        self._routes: Routes | None = None
        self._frames = -1
        self._wires: dict[int, list[Wire]] = {}  # by view

    def seen(
        self, views: Sequence[Observation], step_s: float, estimate: Estimate, anatomy: Anatomy | None
    ) -> list[Device]:
        if anatomy and not (self._routes and self._routes.anatomy["id"] == anatomy["id"]):
            self._routes = Routes(anatomy)
            for wire in chain(*self._wires.values()):
                wire.near = wire.near[:0]
        devices: list[Device] = []
        self._frames, filled = self._frames + 1, estimate["state"] == "tracking"
        for index, view in enumerate(views):
            for column, row, chance in view.features.tips.tolist():
                if chance > LEAST_CATHETER_TIP:
                    tip_px = round(column, 1), round(row, 1)
                    devices.append(Device(kind="catheter", view=index, tip_px=tip_px, tip95_mm=CATHETER_TIP95_MM))
            wires = self._wires[index] = [each for each in self._wires.get(index, []) if each.unseen_s < FORGOTTEN_S]
            for wire in wires:
                wire.unseen_s += step_s
            most = min(len(wires) + (self._frames % LOOK_EVERY == 0 or not (wires or filled)), MOST_WIRES)
            if self._routes and most and estimate["views"] and estimate["views"][index]["branches"]:
                drawing = Drawing(self._routes, estimate["views"][index])
                for wire, line in _matched(wires, view, drawing, most, BESIDE_CONTRAST if filled else 1.0):
                    column, row = (line.tip_mm / view.pixel_mm).round(2).tolist()
                    tip95_mm = round(float(np.interp(line.depth, *TIP95_BY_DEPTH)), 1)
                    devices.append(Device(kind="wire", view=index, tip_px=(column, row), tip95_mm=tip95_mm))
                    _place(devices[-1], wire, line, drawing, step_s)
        return devices


def _matched(
    wires: list[Wire], view: Observation, drawing: Drawing, most: int, weight: float
) -> list[tuple[Wire, Line]]:
    """This frame's line for each wire that is believed, the oldest first. Any other line is added to `wires`."""
    favoured, lines = np.zeros(len(drawing.points)), {}
    for wire in wires:
        favoured[wire.near[wire.near < len(favoured)]] = SAME_ROUTE
    for line in find_wires(view.features, drawing, view.cell_mm, favoured, most):
        gaps_mm = {wire: math.dist(wire.tip_mm, line.tip_mm) for wire in wires if wire not in lines}
        if min(gaps_mm.values(), default=np.inf) < SAME_WIRE_MM:
            wire = min(gaps_mm, key=gaps_mm.__getitem__)
        else:
            wires.append(wire := Wire(line.tip_mm))
        lines[wire], wire.tip_mm, wire.unseen_s = line, line.tip_mm, 0.0
        wire.belief += weight * (line.score if drawing.before[line.rows[0]] < 0 else UNATTACHED * line.confined)
    return [(wire, lines[wire]) for wire in wires if wire in lines and wire.belief > BELIEVED]


def _place(device: Device, wire: Wire, line: Line, drawing: Drawing, step_s: float) -> None:
    routes, points = drawing.routes, drawing.points
    route = routes.through(points[line.rows[-1]])
    end = route.searchsorted(points[line.rows[-1]])
    route = route[max(end - NEAR_POINTS, 0) : end + 2 * NEAR_POINTS]
    wire.near = near = points.searchsorted(route)
    vessel_mm, numbers = drawing.at_mm.take(near, axis=0), routes.numbers[route]
    off_mm = nearest(vessel_mm, numbers, line.tip_mm)[1]
    step = nearest(vessel_mm, numbers, line.tip_mm - line.shift_mm)[0]
    corridor_mm, tip = np.concatenate([branch["error95_mm"] for branch in drawing.view["branches"]]), near[int(step)]
    # Where the cleared part seems to be off, the overlay is.
    new = routes.along_mm[points[line.rows]].searchsorted(min(wire.cleared_mm, routes.along_mm[points[tip]]))
    excess_mm, farthest_mm, left_at = _aside(
        line.rows[new:], line.off_mm[new:], tip, off_mm, corridor_mm, points, routes.radius_mm
    )
    wire.excess_mm_s = min(max(wire.excess_mm_s + min(excess_mm, MOST_EXCESS_MM) * step_s, 0.0), 1.5 * ALARM_MM_S)
    wire.cleared_mm = min(wire.cleared_mm, routes.along_mm[points[tip]])
    if max(np.abs(line.off_mm).max(), off_mm) < CLEAR_MM:
        wire.cleared_mm, wire.excess_mm_s = routes.along_mm[points[tip]], 0.0
    wire.outside = wire.excess_mm_s > (0 if wire.outside else ALARM_MM_S)
    if wire.outside:
        left = routes.spot(points[left_at])
        device["branch"] = device["point"] = device["along_mm"] = device["along95_mm"] = None
        device["off_mm"] = device["off95_mm"] = device["target_mm"] = None
        device["outside"], device["side_branch"] = Departure(**left, off_mm=round(farthest_mm, 1)), False
        return
    spot, error_mm = routes.spot(route[int(step)] + step % 1), math.hypot(corridor_mm[tip], device["tip95_mm"])
    along95_mm = _unsure_mm(vessel_mm, routes.along_mm[route], int(step + 0.5), error_mm)
    device["branch"], device["point"], device["along_mm"] = spot["branch"], spot["point"], spot["along_mm"]
    device["along95_mm"], device["outside"] = round(along95_mm, 1), None
    device["off_mm"], device["off95_mm"] = round(off_mm, 1), round(error_mm, 1)


@kernel
def _aside(
    rows: Ints, offs_mm: Floats, tip: int, tip_off_mm: float, corridor_mm: Floats, points: Ints, radius_mm: Floats
) -> tuple[float, float, int]:
    """Over a wire's body and tip: the most past the limit, the greatest offset, and the last row in the lumen."""
    excess_mm, farthest_mm, inside, left_at = -np.inf, 0.0, tip, tip
    if len(rows):
        inside = left_at = rows[0]
    for k in range(len(rows) + 1):
        row, off_mm = (rows[k], abs(offs_mm[k])) if k < len(rows) else (tip, tip_off_mm)
        wall_mm = radius_mm[points[row]] if radius_mm[points[row]] > 1 else 1.0  # or it may be unknown
        excess_mm = max(excess_mm, off_mm - max(wall_mm + WALL_MM, CORRIDOR_SHARE * corridor_mm[row], LEAST_LIMIT_MM))
        inside = row if off_mm <= wall_mm else inside
        farthest_mm, left_at = (off_mm, inside) if off_mm > farthest_mm else (farthest_mm, left_at)
    return excess_mm, farthest_mm, left_at


@kernel
def _unsure_mm(vessel_mm: Floats, along_mm: Floats, here: int, error_mm: float) -> float:
    """How much of a vessel lies within an error in the image, to one side. It is long where it runs along the beam."""
    most_mm = error_mm
    for k in range(len(along_mm)):
        if (vessel_mm[k, 0] - vessel_mm[here, 0]) ** 2 + (vessel_mm[k, 1] - vessel_mm[here, 1]) ** 2 <= error_mm**2:
            most_mm = max(most_mm, abs(along_mm[k] - along_mm[here]))
    return most_mm


def warm_up() -> None:
    """The kernels that only a wire or a mark calls."""
    rows, values, line = np.zeros(1, np.int64), np.zeros(1), np.zeros((1, 2))
    nearest(line, rows, line[0])
    _aside(rows, values, rows[0], 0.0, values, rows, values)
    _unsure_mm(line, values, 0, 0.0)
