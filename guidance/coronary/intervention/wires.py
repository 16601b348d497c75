"""Finds guide wires in one frame, as lines of the front end's device map that run down the drawn tree.

Dynamic programming from the ostia tries every route at every offset across it, so the whole of a wire's body decides
which branch it is in. From where the best route ends, the line is followed freely to its tip.
"""

from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.intervention.places import Drawing
from guidance.imaging.sampling import bilinear
from guidance.vessels.features import Features

REACH, CELL_MM, STEP_MM = 13, 0.6, 1.5  # cells to each side of a vessel; their size; between the rows that are tried
EVEN, GAIN, GAP = 0.3, 1.5, 0.3  # the probability that says nothing; for each mm, the gain of a sure line and of none
VEERING, ASIDE = 0.5, 0.04  # for each mm across the vessel; for each mm along it, at each mm from it
UNSEEN_BODY, UNSEEN_CELLS = 12.0, 4  # to begin elsewhere than at an ostium, as in fluoroscopy that shows only the tip
LEAST_SCORE, MOST_WIRES = 9.0, 2
BACK_ROWS, MOST_STEPS = 3, 160
SIDE_PX, LEAST_DEPTH = 2.5, 0.03  # from a line to its background, in pixels of the maps; an attenuation


class Line(NamedTuple):
    """A wire as one frame shows it."""

    rows: Ints  # of the drawing, from where the wire is first seen
    normals: Floats  # of the vessel at each
    off_mm: Floats  # along them
    tip_mm: Floats
    score: float
    from_ostium: bool


def find_wires(features: Features, drawing: Drawing, cell_mm: float, favoured: Floats) -> list[Line]:
    """`cell_mm` is the size of a pixel of the maps, and `favoured` a gain for ending at each row of the drawing."""
    lines: list[Line] = []
    unclaimed, corner = features.maps.wire, features.map_from_px(np.zeros(2))
    at = drawing.at_mm / cell_mm + corner
    while len(lines) < MOST_WIRES:
        rows, found, body, score = _best_route(features.attenuation, unclaimed, at, drawing.before, favoured, cell_mm)
        if score < LEAST_SCORE:
            break
        lines.append(
            Line(rows, found[:, :2], found[:, 2], (body[-1] - corner) * cell_mm, score, drawing.before[rows[0]] < 0)
        )
        # A second wire may share the first one's way, which then says nothing of it.
        unclaimed = unclaimed.copy()
        cv2.polylines(unclaimed, [np.rint(body).astype(np.int32)], False, (EVEN,), 6)
        unclaimed.flags.writeable = False  # as the maps are, or the kernel would be compiled again
    return lines


@kernel
def _ridge(image: Floats, x: float, y: float, dx: float, dy: float) -> float:
    """How much darker a thin line through this point is than both its sides."""
    left, right = (
        bilinear(image, x + SIDE_PX * dy, y - SIDE_PX * dx),
        bilinear(image, x - SIDE_PX * dy, y + SIDE_PX * dx),
    )
    return bilinear(image, x, y) - 0.5 * (left + right) - 0.25 * abs(left - right)


@kernel
def _follow(attenuation: Floats, wire: Floats, points: Floats, angle: float) -> int:
    """Fills `points` from the first, a pixel apart along a dark line, and returns how many there are.

    A wire is densest at its tip, so it ends where it has fallen to half its depth.
    """
    x, y, depth, here, count = points[0, 0], points[0, 1], LEAST_DEPTH, 0.0, 0
    while count < MOST_STEPS:
        points[count, 0], points[count, 1], count = x, y, count + 1
        most, turn = -1.0, 0.0
        for k in range(-5, 6):
            dx, dy = np.cos(angle + 0.2 * k), np.sin(angle + 0.2 * k)
            ahead = _ridge(attenuation, x + 1.5 * dx, y + 1.5 * dy, dx, dy)
            ahead = (ahead + _ridge(attenuation, x + 3 * dx, y + 3 * dy, dx, dy)) / 2 * (1 - 0.012 * k * k)
            most, turn = (ahead, 0.2 * k) if ahead > most else (most, turn)
        angle += 0.7 * turn
        dx, dy = np.cos(angle), np.sin(angle)
        left = _ridge(attenuation, x + dx + 0.7 * dy, y + dy - 0.7 * dx, dx, dy)
        right = _ridge(attenuation, x + dx - 0.7 * dy, y + dy + 0.7 * dx, dx, dy)
        shift = min(max(0.5 * (right - left) / depth, -0.6), 0.6)
        to_x, to_y = x + dx - shift * dy, y + dy + shift * dx
        there = _ridge(attenuation, to_x, to_y, dx, dy)
        faint = depth < 2 * LEAST_DEPTH and bilinear(wire, to_x, to_y) > 0.5  # too faint to go by its depth
        if count > 2 and max(there, most) < depth / 2 and not faint:
            share = min(max((here - depth / 2) / (here - there + 1e-9), 0.0), 1.0)
            x, y = x + share * dx, y + share * dy
            break
        x, y, here = to_x, to_y, there
        depth = max(depth + (there - depth) * (0.5 if there > depth else 0.1), LEAST_DEPTH)
    points[count, 0], points[count, 1] = x, y
    return count + 1


@kernel
def _best_route(
    attenuation: Floats, wire: Floats, at: Floats, before: Ints, favoured: Floats, cell_mm: float
) -> tuple[Ints, Floats, Floats, float]:
    """Its rows; the normal and the wire's offset at each; the wire up to its tip, in the map's pixels; its score."""
    count, side = len(at), 2 * REACH + 1
    scores, sources = np.empty((count, side), np.float32), np.empty((count, side), np.int8)
    tried, upstream, normals = np.empty(count, np.int64), np.empty(count, np.int64), np.zeros((count, 2))
    best, best_row, best_cell = 0.0, -1, 0
    for row in range(count):
        last = upstream[row] = tried[before[row]] if before[row] >= 0 else -1
        ahead = row + 1 if row + 1 < count and before[row + 1] == row else row
        origin = last if last >= 0 else row
        length_mm = cell_mm * np.hypot(at[row, 0] - at[origin, 0], at[row, 1] - at[origin, 1])
        tried[row] = last if last >= 0 and length_mm < STEP_MM else row
        if tried[row] != row:
            continue
        dx, dy = at[ahead, 0] - at[origin, 0], at[ahead, 1] - at[origin, 1]
        normals[row, 0], normals[row, 1] = -dy / (np.hypot(dx, dy) + 1e-9), dx / (np.hypot(dx, dy) + 1e-9)
        nx, ny = normals[row, 0] * CELL_MM / cell_mm, normals[row, 1] * CELL_MM / cell_mm
        own, source = scores[row], sources[row]
        for cell in range(side):
            near = abs(cell - REACH) <= UNSEEN_CELLS
            own[cell] = -VEERING * CELL_MM * abs(cell - REACH) if last < 0 else -UNSEEN_BODY if near else -1e3
            source[cell] = -1
            if last >= 0 and scores[last, cell] > own[cell]:
                own[cell], source[cell] = scores[last, cell], cell
        for cell in range(1, side):
            if own[cell - 1] - VEERING * CELL_MM > own[cell] and source[cell - 1] >= cell - 4:
                own[cell], source[cell] = own[cell - 1] - VEERING * CELL_MM, source[cell - 1]
        for cell in range(side - 2, -1, -1):
            if own[cell + 1] - VEERING * CELL_MM > own[cell] and 0 <= source[cell + 1] <= cell + 4:
                own[cell], source[cell] = own[cell + 1] - VEERING * CELL_MM, source[cell + 1]
        for cell in range(side):
            if own[cell] > -1.5 * UNSEEN_BODY:
                shown = bilinear(wire, at[row, 0] + (cell - REACH) * nx, at[row, 1] + (cell - REACH) * ny) - EVEN
                gain = shown * (GAIN if shown > 0 else GAP / EVEN) - ASIDE * CELL_MM * abs(cell - REACH)
                own[cell] += length_mm * gain
                if shown > 0 and own[cell] + favoured[row] > best:
                    best, best_row, best_cell = own[cell] + favoured[row], row, cell
            else:
                own[cell] = -1e3
    rows, found, size = np.empty(count, np.int64), np.empty((count, 3)), 0
    while best_row >= 0 and best_cell >= 0:
        size += 1
        rows[-size], found[-size, 2] = best_row, CELL_MM * (best_cell - REACH)
        found[-size, 0], found[-size, 1] = normals[best_row, 0], normals[best_row, 1]
        best_row, best_cell = upstream[best_row], int(sources[best_row, best_cell])
    rows, found, body = rows[count - size :], found[count - size :], np.empty((size + MOST_STEPS + 1, 2))
    for k in range(size):
        for axis in range(2):
            body[k, axis] = at[rows[k], axis] + found[k, axis] * found[k, 2] / cell_mm
    if size > 1:
        start = max(size - 1 - BACK_ROWS, 0)
        ahead, behind = body[start + 1], body[max(start - 2, 0)]
        size = start + _follow(attenuation, wire, body[start:], np.arctan2(ahead[1] - behind[1], ahead[0] - behind[0]))
    return rows, found, body[:size], best
