"""The catheter's tip and each wire's, frame after frame, and where on the anatomy a wire has got to.

It reads the front end's maps and the overlay as drawn, and tells the tracker nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.intervention.places import Drawing
from guidance.coronary.intervention.routes import Routes, at, nearest
from guidance.coronary.intervention.wires import Line, find_wires
from guidance.coronary.sensing.observation import Observation
from guidance.geometry.curves import arc_length
from guidance.records import Anatomy, Departure, Device, Estimate

LEAST_CATHETER_TIP, CATHETER_TIP95_MM, WIRE_TIP95_MM = 0.3, 3.0, 1.0
# A line's scores add up from frame to frame. One that does not come from an ostium may be a rib or a lead, and must
# keep to its vessel for about a beat.
BELIEVED, UNATTACHED = 22.0, 0.1
SAME_WIRE_MM, FORGOTTEN_S, SAME_ROUTE = 15.0, 0.5, 3.0  # the last is a gain in the score
BODY_MM, SHIFT_ROWS, AHEAD_POINTS = 25.0, 1.5, 20
LEAST_ASIDE_MM, ASIDE_S = 2.4, 0.3  # an overlay that coasts can be as far off for a moment of systole


@dataclass(eq=False)
class Wire:
    """What earlier frames have shown of one."""

    tip_mm: Floats
    belief: float = 0.0
    unseen_s: float = 0.0
    aside_s: float = 0.0  # rises while its body is out of the corridor, and falls while it is in
    outside: bool = False
    route: Ints = field(default_factory=lambda: np.zeros(0, int))  # rows of the last drawing


class Devices:
    def __init__(self) -> None:
        self._routes: Routes | None = None
        self._wires: dict[int, list[Wire]] = {}  # by view

    def seen(
        self, views: Sequence[Observation], step_s: float, estimate: Estimate, anatomy: Anatomy | None
    ) -> list[Device]:
        if anatomy and not (self._routes and self._routes.anatomy["id"] == anatomy["id"]):
            self._routes = Routes(anatomy)
        devices: list[Device] = []
        for index, view in enumerate(views):
            for column, row, chance in view.features.tips.tolist():
                if chance > LEAST_CATHETER_TIP:
                    tip_px = round(column, 1), round(row, 1)
                    devices.append(Device(kind="catheter", view=index, tip_px=tip_px, tip95_mm=CATHETER_TIP95_MM))
            wires = self._wires[index] = [each for each in self._wires.get(index, []) if each.unseen_s < FORGOTTEN_S]
            for wire in wires:
                wire.unseen_s += step_s
            if self._routes and estimate["views"]:
                drawing = Drawing(self._routes, estimate["views"][index])
                devices += _follow(wires, view, index, drawing, step_s)
        return devices


def _follow(wires: list[Wire], view: Observation, index: int, drawing: Drawing, step_s: float) -> list[Device]:
    favoured = np.zeros(len(drawing.points))
    for wire in wires:
        if wire.belief > BELIEVED:
            favoured[wire.route[wire.route < len(favoured)]] = SAME_ROUTE
    found, waiting = {}, list(wires)
    for line in find_wires(view.features, drawing, view.cell_mm, favoured):
        gaps_mm = [np.hypot(*(wire.tip_mm - line.tip_mm)) for wire in waiting]
        if gaps_mm and min(gaps_mm) < SAME_WIRE_MM:
            wire = waiting.pop(gaps_mm.index(min(gaps_mm)))
        else:
            wires.append(wire := Wire(line.tip_mm))
        wire.tip_mm, wire.unseen_s = line.tip_mm, 0.0
        wire.belief += line.score * (1 if line.from_ostium else UNATTACHED)
        column, row = (line.tip_mm / view.pixel_mm).round(2).tolist()
        found[wire] = Device(kind="wire", view=index, tip_px=(column, row), tip95_mm=WIRE_TIP95_MM)
        _place(found[wire], wire, line, drawing, step_s)
    return [found[wire] for wire in wires if wire in found and wire.belief > BELIEVED]


def _place(device: Device, wire: Wire, line: Line, drawing: Drawing, step_s: float) -> None:
    routes, rows = drawing.routes, line.rows
    route = np.searchsorted(drawing.points, routes.through(drawing.points[rows[-1]]))
    end = int(np.searchsorted(route, rows[-1]))
    wire.route = near = route[max(end - AHEAD_POINTS, 0) : end + 2 * AHEAD_POINTS]
    vessel_mm, joined = drawing.at_mm[near], np.arange(len(near)) < len(near) - 1
    off_mm = nearest(vessel_mm, joined, line.tip_mm)[1]
    step = nearest(vessel_mm, joined, line.tip_mm - _shift_mm(line, drawing))[0]
    row = near[int(step)] + step % 1 * (near[int(np.ceil(step))] == near[int(step)] + 1)
    corridor_mm = np.concatenate([branch["error95_mm"] for branch in drawing.view["branches"]])

    course = np.r_[rows, int(row)]
    radius_mm = np.nan_to_num(routes.radius_mm[drawing.points[course]], nan=1.0)
    asides_mm = np.r_[np.abs(line.off_mm), off_mm]
    aside = asides_mm > np.maximum(np.hypot(corridor_mm[course], radius_mm), LEAST_ASIDE_MM)
    wire.aside_s = min(max(wire.aside_s + (step_s if aside.any() else -2 * step_s), 0.0), 2 * ASIDE_S)
    wire.outside = wire.aside_s > (0 if wire.outside else ASIDE_S)
    if wire.outside:
        farthest = int(asides_mm.argmax())
        inside = np.flatnonzero(asides_mm[: farthest + 1] <= np.maximum(radius_mm[: farthest + 1], 1))
        left = routes.spot(drawing.points[course[inside[-1] if len(inside) else 0]])
        departure = Departure(**left, off_mm=round(float(asides_mm[farthest]), 1))
        device.update(
            {"branch": None, "point": None, "along_mm": None, "along95_mm": None, "off_mm": None, "off95_mm": None}
        )
        device["outside"], device["side_branch"], device["target_mm"] = departure, False, None
        return
    error_mm = float(np.hypot(at(corridor_mm, row), WIRE_TIP95_MM))
    # The stretch of vessel that lies within that error in the image, which is long where it runs along the beam.
    image_mm, along_mm = arc_length(vessel_mm), routes.along_mm[drawing.points[near]]
    spot, here_mm = routes.spot(drawing.points[int(row)] + row % 1), at(image_mm, step)
    ends_mm = np.interp([here_mm - error_mm, here_mm + error_mm], image_mm, along_mm)
    device["branch"], device["point"], device["along_mm"] = spot["branch"], spot["point"], spot["along_mm"]
    device["along95_mm"] = round(float(np.abs(ends_mm - spot["along_mm"]).max()), 1)
    device["off_mm"], device["off95_mm"], device["outside"] = round(off_mm, 1), round(error_mm, 1), None


def _shift_mm(line: Line, drawing: Drawing) -> Floats:
    """How far the overlay lies from the last of the wire's body. Bends in it show a slip along the vessel too."""
    vessel_mm = drawing.at_mm[line.rows]
    weighted = line.normals.T * np.exp(-np.hypot(*(vessel_mm - line.tip_mm).T) / BODY_MM)
    return np.linalg.solve(weighted @ line.normals + SHIFT_ROWS * np.eye(2), weighted @ line.off_mm)
