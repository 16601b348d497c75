"""Finds a guide wire in one frame, as a line of the front end's device maps that runs down the drawn tree.

Dynamic programming from the ostia tries every route at every offset across it, so the whole of a wire's body decides
which branch it is in. From where the best route ends, the line is followed freely to its tip.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.intervention.places import Drawing
from guidance.imaging.sampling import bilinear
from guidance.vessels.features import Features

REACH, CELL_MM, STEP_MM = 13, 0.6, 1.5  # cells to each side of a vessel; their size; between the rows that are tried
EVEN, GAIN, GAP = 0.3, 1.5, 0.3  # the probability that says nothing; for each mm, the gain of a sure line and of none
VEERING, ASIDE = 0.5, 0.04  # for each mm across the vessel; for each mm along it, at each mm from it
UNSEEN_BODY, UNSEEN_CELLS = 7.0, 8  # to begin elsewhere than at an ostium, as in fluoroscopy that shows only the tip
LEAST_SCORE, OVERHANG_MM = 6.0, 7.0
HINT, DARK, FAINT = 0.06, 0.09, 0.03  # a probability, and two attenuations
BACK_ROWS, MOST_STEPS, CLAIMED_PX = 3, 160, 3
BODY_MM, SHIFT_ROWS = 25.0, 1.5

Images = tuple[Floats, Floats, Floats, Floats]  # attenuation, and the probabilities of wire, catheter and lumen


class Line(NamedTuple):
    """A wire as one frame shows it."""

    rows: Ints  # of the drawing, from where the wire is first seen
    off_mm: Floats  # across the vessel at each
    tip_mm: Floats
    shift_mm: Floats  # of the last of its body from the overlay; bends in it show a slip along the vessel too
    score: float
    confined: bool  # both its ends are by the route; a lead or a rib that runs along a vessel goes on past it
    depth: float  # of its tip, as an attenuation; 0 where contrast may be taken for it


def find_wires(features: Features, drawing: Drawing, cell_mm: float, favoured: Floats, most: int) -> Iterator[Line]:
    """`cell_mm` is the size of a pixel of the maps, and `favoured` a gain for ending at each row of the drawing."""
    maps, corner = features.maps, 0.5 / features.step_px - 0.5
    images, at = (features.attenuation, maps.wire, maps.catheter, maps.lumen), drawing.at_mm / cell_mm + corner
    claimed = np.zeros(maps.wire.shape, bool)
    for _ in range(most):
        rows, beside, score = _best_route(*images, claimed, at, drawing.before, favoured, cell_mm)
        if score < LEAST_SCORE:
            return
        loose = bool(drawing.before[rows[0]] >= 0)  # it does not begin at an ostium
        tip, shift_mm, depth, overhang_mm = _tip(*images, claimed, at[rows], beside, cell_mm, loose)
        yield Line(
            rows, beside[:, 2].copy(), (tip - corner) * cell_mm, shift_mm, score, overhang_mm < OVERHANG_MM, depth
        )


def warm_up() -> None:
    image, claimed, line = np.zeros((8, 8), np.float32), np.zeros((8, 8), bool), np.zeros((1, 2))
    image.flags.writeable = False
    _, beside, _ = _best_route(image, image, image, image, claimed, line, np.array([-1]), np.zeros(1), 1.0)
    _tip(image, image, image, image, claimed, line, beside, 1.0, False)


@kernel
def _ridge(image: Floats, x: float, y: float, dx: float, dy: float, side_px: float) -> float:
    """How much darker a line through this point is than both its sides."""
    left = bilinear(image, x + side_px * dy, y - side_px * dx)
    right = bilinear(image, x - side_px * dy, y + side_px * dx)
    return bilinear(image, x, y) - 0.5 * (left + right) - 0.25 * abs(left - right)


@kernel
def _chance(images: Images, x: float, y: float, dx: float, dy: float, device: float) -> float:
    """Of a wire in this direction. Where the network sees some device and is unsure which, a thin dark line decides."""
    attenuation, wire, _, lumen = images
    near, far = _ridge(attenuation, x, y, dx, dy, 2.0), _ridge(attenuation, x, y, dx, dy, 5.0)
    thin = min((near - 1.5 * max(far - near, 0.0)) / DARK, 1.0)
    # Contrast that lingers along a wall in the wash-out is as thin.
    return max(bilinear(wire, x, y), thin * min((device - bilinear(lumen, x, y)) / (4 * HINT), 1.0) * (thin > 0))


@kernel
def _best_route(
    attenuation: Floats,
    wire: Floats,
    catheter: Floats,
    lumen: Floats,
    claimed: Mask,
    at: Floats,
    before: Ints,
    favoured: Floats,
    cell_mm: float,
) -> tuple[Ints, Floats, float]:
    """Its rows; at each, the vessel's normal and the wire's offset along that; and its score."""
    count, side, veering = len(at), 2 * REACH + 1, np.float32(VEERING * CELL_MM)
    scores, sources = np.empty((count, side), np.float32), np.empty((count, side), np.int8)
    tried, upstream, normals = np.empty(count, np.int64), np.empty(count, np.int64), np.empty((count, 2))
    best, best_row, best_cell, images = 0.0, -1, 0, (attenuation, wire, catheter, lumen)
    for row in range(count):
        last = upstream[row] = tried[before[row]] if before[row] >= 0 else -1
        origin, ahead = last if last >= 0 else row, row + 1 if row + 1 < count and before[row + 1] == row else row
        length_mm = cell_mm * np.sqrt((at[row, 0] - at[origin, 0]) ** 2 + (at[row, 1] - at[origin, 1]) ** 2)
        tried[row] = last if last >= 0 and length_mm < STEP_MM else row
        if tried[row] != row:
            continue
        dx, dy = at[ahead, 0] - at[origin, 0], at[ahead, 1] - at[origin, 1]
        size = np.sqrt(dx * dx + dy * dy) + 1e-9
        dx, dy, own, source = dx / size, dy / size, scores[row], sources[row]
        normals[row, 0], normals[row, 1] = -dy, dx
        for cell in range(side):
            cells = abs(cell - REACH)
            own[cell] = -veering * cells if last < 0 else -UNSEEN_BODY if cells <= UNSEEN_CELLS else -1e3
            source[cell] = -1
            if last >= 0 and scores[last, cell] > own[cell]:
                own[cell], source[cell] = scores[last, cell], cell
        for cell in range(1, side):
            if own[cell - 1] - veering > own[cell] and source[cell - 1] >= max(cell - 4, 0):
                own[cell], source[cell] = own[cell - 1] - veering, source[cell - 1]
        for cell in range(side - 2, -1, -1):
            if own[cell + 1] - veering > own[cell] and 0 <= source[cell + 1] <= cell + 4:
                own[cell], source[cell] = own[cell + 1] - veering, source[cell + 1]
        for cell in range(side):
            if own[cell] < -UNSEEN_BODY:
                own[cell] = -1e3
                continue
            off = (cell - REACH) * CELL_MM / cell_mm
            x, y, shown = at[row, 0] - off * dy, at[row, 1] + off * dx, -EVEN
            i, j = int(y + 0.5), int(x + 0.5)
            if 0 < i < wire.shape[0] and 0 < j < wire.shape[1] and wire[i, j] + catheter[i, j] > HINT:
                # A second wire may share the first one's way, so what that has claimed says nothing.
                shown = 0.0 if claimed[i, j] else _chance(images, x, y, dx, dy, wire[i, j] + catheter[i, j]) - EVEN
            own[cell] += length_mm * (shown * (GAIN if shown > 0 else GAP / EVEN) - ASIDE * abs(off) * cell_mm)
            if shown > 0 and own[cell] + favoured[row] > best:
                best, best_row, best_cell = own[cell] + favoured[row], row, cell
    rows, beside, first = np.empty(count, np.int64), np.empty((count, 3)), count
    while best_row >= 0 and best_cell >= 0:
        first -= 1
        rows[first], beside[first, 2] = best_row, CELL_MM * (best_cell - REACH)
        beside[first, 0], beside[first, 1] = normals[best_row, 0], normals[best_row, 1]
        best_row, best_cell = upstream[best_row], int(sources[best_row, best_cell])
    return rows[first:], beside[first:], best


@kernel
def _claim(claimed: Mask, x: float, y: float) -> None:
    for row in range(max(int(y + 0.5) - CLAIMED_PX, 0), min(int(y + 1.5) + CLAIMED_PX, claimed.shape[0])):
        for column in range(max(int(x + 0.5) - CLAIMED_PX, 0), min(int(x + 1.5) + CLAIMED_PX, claimed.shape[1])):
            claimed[row, column] = True


@kernel
def _follow(images: Images, claimed: Mask, x: float, y: float, angle: float) -> tuple[float, float, float]:
    """A pixel at a time along a dark line. A wire is densest at its tip, so it ends at half its `depth`."""
    attenuation, wire, catheter, _ = images
    depth, here, last_x, last_y, unhinted = FAINT, 0.0, x, y, 0
    for step in range(MOST_STEPS):
        _claim(claimed, x, y)
        most, turn = -1.0, 0.0
        for k in range(-5, 6):
            dx, dy = np.cos(angle + 0.2 * k), np.sin(angle + 0.2 * k)
            ahead = _ridge(attenuation, x + 1.5 * dx, y + 1.5 * dy, dx, dy, 2.5)
            ahead = (ahead + _ridge(attenuation, x + 3 * dx, y + 3 * dy, dx, dy, 2.5)) / 2 * (1 - 0.012 * k * k)
            most, turn = (ahead, 0.2 * k) if ahead > most else (most, turn)
        angle += 0.7 * turn
        dx, dy = np.cos(angle), np.sin(angle)
        left = _ridge(attenuation, x + dx + 0.7 * dy, y + dy - 0.7 * dx, dx, dy, 2.5)
        right = _ridge(attenuation, x + dx - 0.7 * dy, y + dy + 0.7 * dx, dx, dy, 2.5)
        shift = min(max(0.5 * (right - left) / depth, -0.6), 0.6)
        to_x, to_y = x + dx - shift * dy, y + dy + shift * dx
        there, sure = _ridge(attenuation, to_x, to_y, dx, dy, 2.5), bilinear(wire, to_x, to_y)
        for k in range(4, 7):  # noise may break it for a pixel or two
            far_x, far_y = x + k * dx, y + k * dy
            if bilinear(wire, far_x, far_y) > EVEN:
                most = max(most, 0.7 * _ridge(attenuation, far_x, far_y, dx, dy, 2.5))
        if step > 1 and max(there, most) < depth / 2 and not (depth < 2 * FAINT and sure > 0.5):
            share = min(max((here - depth / 2) / (here - there + 1e-9), 0.0), 1.0)
            return x + share * dx, y + share * dy, depth
        x, y, here = to_x, to_y, there
        depth = max(depth + (there - depth) * (0.5 if there > depth else 0.1), FAINT)
        if sure + bilinear(catheter, x, y) > HINT:
            last_x, last_y, unhinted = x, y, 0
        elif (unhinted := unhinted + 1) > 2 * CLAIMED_PX:  # it has run on into a vessel or a rib
            break
    return last_x, last_y, 0.0


@kernel
def _tip(
    attenuation: Floats,
    wire: Floats,
    catheter: Floats,
    lumen: Floats,
    claimed: Mask,
    at: Floats,
    beside: Floats,
    cell_mm: float,
    loose: bool,
) -> tuple[Floats, Floats, float, float]:
    """Claims a route's line. Returns its tip in the maps' pixels, its shift, its depth, and how
    far it runs on past the route at either end.
    """
    tip, shift_mm, count = np.zeros(2), np.zeros(2), len(at)
    if count < 2:
        return tip, shift_mm, 0.0, 0.0
    body, start = np.empty((count, 2)), max(count - 1 - BACK_ROWS, 0)
    for k in range(count):
        for axis in range(2):
            body[k, axis] = at[k, axis] + beside[k, axis] * beside[k, 2] / cell_mm
        _claim(claimed, body[k, 0], body[k, 1])
    overhang = depth = 0.0
    for way in range(-1 if loose else 1, 2, 2):  # backwards, and then forwards
        line = body[::way]
        ahead, behind = line[start + 1], line[max(start - 2, 0)]
        angle = np.arctan2(ahead[1] - behind[1], ahead[0] - behind[0])
        tip[0], tip[1], depth = _follow(
            (attenuation, wire, catheter, lumen), claimed, line[start, 0], line[start, 1], angle
        )
        overhang = max(overhang, np.hypot(tip[0] - line[-1, 0], tip[1] - line[-1, 1]))
    xx, xy, yy, pull_x, pull_y = SHIFT_ROWS, 0.0, SHIFT_ROWS, 0.0, 0.0
    for k in range(count):
        weight, (nx, ny, off_mm) = np.exp(-(count - k) * STEP_MM / BODY_MM), beside[k]
        xx, xy, yy = xx + weight * nx * nx, xy + weight * nx * ny, yy + weight * ny * ny
        pull_x, pull_y = pull_x + weight * nx * off_mm, pull_y + weight * ny * off_mm
    shift_mm[0], shift_mm[1] = yy * pull_x - xy * pull_y, xx * pull_y - xy * pull_x
    return tip, shift_mm / (xx * yy - xy * xy), depth * (bilinear(lumen, tip[0], tip[1]) < 0.5), overhang * cell_mm
