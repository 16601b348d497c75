"""Finds the image edge that each point of a silhouette belongs to.

Bone edges are often no stronger than the noise, so no edge is detected on its own. The offset from the silhouette to
the true outline is a hidden Markov chain along each line, and the gradient across the line is its evidence.
"""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.bone.silhouette import Silhouette
from guidance.compiled import kernel
from guidance.imaging.edges import Edges

# A ray through the floor of a groove runs along the cortex, which shows as a dark line and not as a step.
LINE_HALF_WIDTH_MM = 0.85
TANGENT_TAP_MM = 0.7
JUMP_SHARE = 0.06  # the chance, from one point to the next, that the offset starts afresh
EDGE_STRENGTH, MOST_ODDS = 1.6, 6.0  # a faint edge, in units of the noise; and what any one point can prove
PLATE_MM = (1.2, 4.0)  # the widths that a plate of cortex, seen edge on, may have
SAME_EDGE_MM, OTHER_PART_MM = 1.3, 6.0


@dataclass(frozen=True, eq=False)
class Matches:
    """For each point of a silhouette."""

    offsets_mm: Floats  # outwards, from the point to its edge
    beliefs: Floats  # the probability that an edge of this bone lies there
    strengths: Floats  # the edge's gradient, in units of the noise
    evidence: Floats  # the log likelihood ratio that the point adds, against there being no bone
    inside: Mask  # within the field


def match(silhouette: Silhouette, edges: Edges, pixel_mm: float, visible: Floats, spread_mm: float) -> Matches:
    """`visible` is the chance that each point shows at all; `spread_mm` is how far off the silhouette may be."""
    cell_mm = float(np.clip(spread_mm / 4, 0.3, 0.6))
    half = int((2.5 * spread_mm + 0.8) / cell_mm)
    behind, ahead = int(PLATE_MM[1] / cell_mm), round(LINE_HALF_WIDTH_MM / cell_mm)
    offsets = cell_mm * np.arange(-half - behind, half + ahead + 1)
    profiles, inside = _profiles(
        edges.gradient, edges.field, silhouette.points_px, silhouette.normals_px, visible, offsets, pixel_mm
    )
    plain, own = _responses(profiles, silhouette.line, silhouette.convex, int(PLATE_MM[0] / cell_mm), behind, ahead)
    found = _follow(plain, own, silhouette.line, visible * inside, offsets[behind:-ahead], float(spread_mm))
    return Matches(*found, inside)


@kernel
def _profiles(
    gradient: Floats, field: Mask, points: Floats, normals: Floats, visible: Floats, offsets: Floats, pixel_mm: float
) -> tuple[Floats, Mask]:
    """The gradient along each point's normal at each offset, averaged a little way along the line."""
    profiles, inside = np.zeros((len(points), len(offsets))), np.zeros(len(points), np.bool_)
    rows, columns = field.shape
    flat, below, tap = gradient.ravel(), np.uint64(2 * columns), TANGENT_TAP_MM / pixel_mm
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)  # unsigned, which spares a test for negative indices
    for i in range(len(points)):
        px, py, nx, ny = points[i, 0], points[i, 1], normals[i, 0], normals[i, 1]
        inside[i] = 0 <= px < columns and 0 <= py < rows and field[int(py), int(px)]
        for k in range(len(offsets) if inside[i] and visible[i] > 0 else 0):
            gx = gy = 0.0
            for side in range(-1, 2):
                x = px + nx * offsets[k] / pixel_mm - ny * side * tap
                y = py + ny * offsets[k] / pixel_mm + nx * side * tap
                if 0 <= x < columns - 1 and 0 <= y < rows - 1:
                    u, v, top = x - int(x), y - int(y), np.uint64(2 * (int(y) * columns + int(x)))
                    a, b, c, d, bottom = (1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v, top + below
                    gx += a * flat[top] + b * flat[top + two] + c * flat[bottom] + d * flat[bottom + two]
                    gy += (
                        a * flat[top + one] + b * flat[top + three] + c * flat[bottom + one] + d * flat[bottom + three]
                    )
            across, along = (gx * nx + gy * ny) / 3, (gy * nx - gx * ny) / 3
            profiles[i, k] = across - max(abs(along) - 1.2, 0.0)  # an edge that crosses the line is another's
    return profiles, inside


@kernel
def _responses(
    profiles: Floats, line: Ints, convex: Mask, nearest: int, behind: int, ahead: int
) -> tuple[Floats, Floats]:
    """What each offset shows of the expected step or line; and the same, less any darkening just before a step.

    The far side of a dark line, such as a hip's socket, is not where a bone ends. The cells `behind` and `ahead` are
    only looked at, and are not returned.
    """
    count, cells = len(profiles), profiles.shape[1] - behind - ahead
    plain, own = np.empty((count, cells)), np.empty((count, cells))
    for i in range(count):
        before = i - 1 if i and line[i - 1] == line[i] else i
        after = i + 1 if i + 1 < count and line[i + 1] == line[i] else i
        for k in range(cells):
            at = k + behind
            plain[i, k] = profiles[i, at] if convex[i] else 0.6 * (profiles[i, at + ahead] - profiles[i, at - ahead])
            own[i, k] = plain[i, k]
            if convex[i] and plain[i, k] > 0.5:
                darkening = 0.0
                for j in range(k, at - nearest + 1):
                    darkening = max(darkening, -(profiles[before, j] + profiles[i, j] + profiles[after, j]) / 3 - 0.6)
                own[i, k] = max(plain[i, k] - 1.2 * darkening, 0.5)
    return plain, own


@kernel
def _drift(belief: Floats, prior: Floats, stay: float, forwards: bool, out: Floats) -> None:
    """One step of the chain, or of its transpose."""
    last, fresh = len(belief) - 1, 0.0
    for k in range(last + 1):
        fresh += belief[k] if forwards else belief[k] * prior[k]
    for k in range(last + 1):
        near = stay * belief[k] + (1 - stay) / 2 * (belief[max(k - 1, 0)] + belief[min(k + 1, last)])
        out[k] = (1 - JUMP_SHARE) * near + JUMP_SHARE * fresh * (prior[k] if forwards else 1.0)


@kernel
def _follow(
    profiles: Floats, own: Floats, line: Ints, visible: Floats, offsets: Floats, spread: float
) -> tuple[Floats, Floats, Floats, Floats]:
    count, cells = profiles.shape
    cell = offsets[1] - offsets[0]
    prior = np.exp(-0.5 * (offsets / spread) ** 2)
    prior /= prior.sum()
    stay = max(1 - ((0.1 + 0.1 * spread) / cell) ** 2, 0.4)
    ratios, forward = np.empty((count, cells)), np.empty((count, cells))
    found, beliefs, strengths, evidence = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    for i in range(count):
        if i and line[i] == line[i - 1]:
            _drift(forward[i - 1], prior, stay, True, forward[i])
        else:
            for k in range(cells):
                forward[i, k] = prior[k]
        total = 0.0
        for k in range(cells):
            # Edge against noise, levelling off because a strong edge may as well be another bone's.
            odds = np.exp(EDGE_STRENGTH * (min(own[i, k], 12.0) - 0.4 * EDGE_STRENGTH))
            ratios[i, k] = 1 - visible[i] + visible[i] * odds / (1 + odds / MOST_ODDS)
            forward[i, k] *= ratios[i, k]
            total += forward[i, k]
        for k in range(cells):
            forward[i, k] /= total
        evidence[i] = np.log(total)

    backward, carried, smooth = np.ones(cells), np.empty(cells), np.empty(cells)
    reach = int(0.7 / cell)
    for i in range(count - 1, -1, -1):
        before = i - 1 if i and line[i - 1] == line[i] else i
        after = i + 1 if i + 1 < count and line[i + 1] == line[i] else i
        if after > i:
            _drift(carried, prior, stay, False, backward)
        else:
            backward[:] = 1.0
        total, best = 0.0, 0
        for k in range(cells):
            forward[i, k] *= backward[k]
            total += forward[i, k]
            best = k if forward[i, k] > forward[i, best] else best
            smooth[k] = (profiles[before, k] + 2 * profiles[i, k] + profiles[after, k]) / 4
        for k in range(cells):
            carried[k] = backward[k] * ratios[i, k] / total
        for _ in range(reach + 1):
            if 0 < best < cells - 1 and max(smooth[best - 1], smooth[best + 1]) > smooth[best]:
                best += 1 if smooth[best + 1] > smooth[best - 1] else -1
        if 0 < best < cells - 1 and smooth[best] > max(smooth[best - 1], smooth[best + 1], 0.0):
            bend = 2 * smooth[best] - smooth[best - 1] - smooth[best + 1]
            found[i] = offsets[best] + cell * (smooth[best + 1] - smooth[best - 1]) / (2 * bend)
            strengths[i] = smooth[best]
            for k in range(max(best - reach, 0), min(best + reach + 1, cells)):
                beliefs[i] += forward[i, k] / total * (1 - (1 - visible[i]) / ratios[i, k])
    return found, beliefs, strengths, evidence


@kernel
def outbid(first: int, edges_mm: Floats, normals: Floats, places_mm: Floats, bids: Floats) -> Mask:
    """Which of the `first` points lose their edge to a higher bid from another part of a bone, or another bone.

    `edges_mm` are the matched positions in the picture, and `places_mm` the points in space.
    """
    lost, by_x = np.zeros(first, np.bool_), np.argsort(edges_mm[:, 0])
    x = edges_mm[by_x, 0]
    for i in range(first):
        low, high = np.searchsorted(x, edges_mm[i, 0] - SAME_EDGE_MM), np.searchsorted(x, edges_mm[i, 0] + SAME_EDGE_MM)
        for j in by_x[low:high]:
            dx, dy = edges_mm[j, 0] - edges_mm[i, 0], edges_mm[j, 1] - edges_mm[i, 1]
            if dx * dx + dy * dy < SAME_EDGE_MM**2 and bids[j] > bids[i]:
                apart = 0.0
                for k in range(3):
                    apart += (places_mm[i, k] - places_mm[j, k]) ** 2
                parallel = normals[i, 0] * normals[j, 0] + normals[i, 1] * normals[j, 1] > 0.9
                lost[i] |= parallel and apart > OTHER_PART_MM**2 and abs(dx * normals[i, 0] + dy * normals[i, 1]) < 0.4
    return lost
