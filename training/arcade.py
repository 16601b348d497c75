"""Real frames, each taken apart into a tree and the chest behind it.

ARCADE outlines only some arteries, and no catheter. At first every dark line near the outlined ones is left out of
the loss. Later the half-trained network labels them, where what it finds is joined to the outlined tree.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from skimage.graph import MCP_Geometric
from skimage.morphology import remove_small_objects, skeletonize

from guidance.arrays import Floats, Ints, Mask
from guidance.imaging.attenuation import attenuation
from guidance.vessels.channels import CATHETER, CENTRE, LUMEN, WIRE
from training.layers import SIDE_PX, UNNAMED, Angiogram, Backdrop, Centrelines, angiogram, backdrop, widened

# ARCADE's classes for each of channels.ARTERIES, and those that can begin a tree, nearest the ostium first.
CLASSES = ((0, 1, 2, 3, 19, 20, 21, 22), (4,), (5, 6, 7), (8, 9, 10, 11), (12, 15, 18), (13, 14, 16, 17, 23, 24))
FIRST_SEGMENTS, AT_OSTIUM = (4, 0, 5, 12, 1, 6), (4, 0)
LEFT_MAIN = 4
MARGIN_PX = 40  # the shutters are seldom deeper
HALO_PX = 4.5  # edge enhancement spreads a vessel's shadow this far


@dataclass(frozen=True, eq=False)
class Outlined:
    """A frame and what follows from its outlines alone."""

    image: Floats  # attenuation
    segments: Ints  # ARCADE's class, or -1
    lines: Mask  # whatever looks like a dark line
    source: tuple[int, int]  # row and column where the outlined tree begins
    at_ostium: bool
    catheter: Mask  # empty if it could not be traced


def read(image: Path) -> Outlined:
    segments = np.full((SIDE_PX, SIDE_PX), 255, np.uint8)
    for line in (image.parents[1] / "labels" / f"{image.stem}.txt").read_text().splitlines():
        number, *shares = map(float, line.split())
        corners_px = np.reshape(shares, (-1, 2)) * SIDE_PX - 0.5
        cv2.fillPoly(segments, [np.round(16 * corners_px).astype(np.int32)], number, shift=4)
    segments = segments.view(np.int8)
    values = attenuation(cv2.imread(str(image), cv2.IMREAD_GRAYSCALE))
    first = next((number for number in FIRST_SEGMENTS if (segments == number).any()), segments[segments >= 0].min())
    source = _source(segments, first)
    salience = _salience(values)
    catheter = _catheter(salience, segments, source) if first in AT_OSTIUM else np.zeros(values.shape, bool)
    return Outlined(
        values - np.median(values[segments >= 0]) + 0.15, segments, salience > 1, source, first in AT_OSTIUM, catheter
    )


def layers(frame: Outlined, found: Floats | None = None) -> tuple[Angiogram, Backdrop]:
    """`found` is the network's (4, rows, columns) probabilities for the frame."""
    outlined, catheter = frame.segments >= 0, frame.catheter
    skeleton = skeletonize(outlined)
    if found is None:
        lumen, centres, wire = outlined, skeleton, None
        unsure = widened(frame.lines & widened(_joined(widened(frame.lines, 1), outlined), 20), 3)
        devices_unsure = widened(frame.lines, 3) & ~outlined
    else:
        ridges = _elongated(frame.image)
        catheter = _joined(found[CATHETER] > 0.35, catheter | (found[CATHETER] > 0.8)) & ~outlined
        wire = (found[WIRE] > 0.5) & ~outlined
        aorta = _aorta(frame) & ~outlined
        centre = found[CENTRE]
        borne_out = ((centre > 0.1) & (ridges > 3.5)) | ((centre > 0.25) & (ridges > 2))
        likely = (centre > 0.55) | (borne_out & ~widened(outlined, 1))
        likely &= centre > 1.1 * cv2.GaussianBlur(centre, (0, 0), 2.5)
        likely &= ~widened(catheter | frame.catheter | wire, 2) & ~aorta
        tree = _joined(widened(likely, 2.5) | outlined, outlined)
        centres = skeleton | remove_small_objects(
            skeletonize(likely & tree) & ~widened(skeleton, 3.5), max_size=16, connectivity=2
        )
        lumen = outlined | widened(centres, 1) | ((found[LUMEN] > 0.5) & widened(tree, 8) & ~catheter & ~aorta)
        twigs = remove_small_objects(ridges > 2.9, max_size=24) & widened(tree, 70)
        unsure = widened(twigs | (((found[CENTRE] > 0.12) | (found[LUMEN] > 0.25)) & widened(tree, 30)), 1.5)
        unsure &= ~(aorta & (frame.segments == LEFT_MAIN).any())  # the left main has no branches, so that is reflux
        devices_unsure = (found[CATHETER] > 0.08) | (found[WIRE] > 0.08) | frame.catheter | widened(ridges > 7, 3)
        devices_unsure &= ~(catheter | wire | lumen)
    erased = widened(unsure & ~catheter, 2) | widened(lumen, HALO_PX)
    erased &= ~widened(catheter, 2) | outlined
    unsure &= ~widened(lumen, 1.5 if found is None else 0.5) & ~catheter
    behind = _painted_out(frame.image, erased)

    geodesic = MCP_Geometric(np.where(outlined, 1.0, np.where(erased, 2.0, 12.0))[::2, ::2])
    along = cv2.resize(geodesic.find_costs([np.array(frame.source) // 2])[0], frame.image.shape)
    ends = np.argwhere(skeleton)[np.argsort(along[skeleton])[[-1, -skeleton.sum() // 4]]]
    routes_px = [cv2.blur(2.0 * np.array(geodesic.traceback(end // 2))[:, ::-1], (1, 9))[::3] for end in ends]
    lines = _centrelines(frame, centres, skeleton, lumen, along)
    tips_px = np.array([frame.source[::-1]], float) if frame.catheter.any() else None
    return (
        angiogram(frame.image - behind, lumen, unsure, along / along[lumen].max(), lines, routes_px),
        backdrop(behind, catheter, wire, devices_unsure & ~catheter, tips_px),
    )


def _source(segments: Ints, first: int) -> tuple[int, int]:
    """The end of the first segment that is farthest from the others."""
    cells, others = np.argwhere(segments == first), (segments >= 0) & (segments != first)
    if others.any():
        gaps = MCP_Geometric(np.where(segments >= 0, 1.0, 8.0)[::2, ::2]).find_costs(np.argwhere(others[::2, ::2]))[0]
        far = gaps[cells[:, 0] // 2, cells[:, 1] // 2]
    else:
        far = -cells[:, 0]
    row, column = cells[far >= far.max() - 2.5].mean(0).round()
    return int(row), int(column)


def _salience(image: Floats) -> Floats:
    """The curvature across a dark line, at the best of three scales; 1 is well above the background's."""
    best = np.zeros_like(image)
    for sigma in (1.6, 3.0, 5.5):
        smooth = cv2.GaussianBlur(image, (0, 0), sigma)
        xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
        across = np.hypot((xx - yy) / 2, xy) - (xx + yy) / 2
        slope = np.hypot(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)) / 2
        best = np.maximum(best, (across - 0.4 * slope / sigma) / (3.2 * np.median(np.abs(across[::4, ::4])) + 1e-6))
    for shape in ((1, 90), (90, 1)):  # the shutters' edges
        best[widened(cv2.morphologyEx(np.uint8(best > 1), cv2.MORPH_OPEN, np.ones(shape, np.uint8)) > 0, 2)] = 0
    return best


def _elongated(image: Floats) -> Floats:
    """How many deviations of the background a long, thin filter answers with, at its best direction."""
    rows, columns = np.mgrid[-12:13, -12:13]
    answers = []
    for angle in np.arange(10) * np.pi / 10:
        along, across = columns * np.cos(angle) + rows * np.sin(angle), rows * np.cos(angle) - columns * np.sin(angle)
        bell = np.exp(-0.5 * ((along / 4.5) ** 2 + (across / 1.4) ** 2))
        taps = bell * (np.average(across**2, weights=bell) - across**2)
        answers.append(cv2.filter2D(image, -1, taps.astype(np.float32)))
    return np.max(answers, 0) / (1.48 * np.median(np.abs(np.array(answers)[:, 100:-100:5, 100:-100:5])) + 1e-6)


def _aorta(frame: Outlined) -> Mask:
    """The neighbourhood of the ostium, on the side away from the artery."""
    offsets = np.moveaxis(np.indices(frame.image.shape), 0, -1) - frame.source
    gap_px = np.hypot(offsets[..., 0], offsets[..., 1])
    into = offsets[(frame.segments >= 0) & (gap_px < 25)].sum(0)
    return frame.at_ostium & (gap_px < 70) & (offsets @ into < 0.2 * gap_px * np.linalg.norm(into))


def _catheter(salience: Floats, segments: Ints, source: tuple[int, int]) -> Mask:
    """The best unbroken line from the ostium to the top of the picture, or to the side that the aorta is on."""
    small, start = salience[::2, ::2], np.array(source) // 2
    rows, columns = np.indices(small.shape)
    costs = 0.04 + 1 / (0.5 + small.clip(0, 3)) ** 2
    costs[widened(segments >= 0, 8)[::2, ::2] & (np.hypot(rows - start[0], columns - start[1]) > 7)] = 50
    search = MCP_Geometric(costs)
    margin = MARGIN_PX // 2
    top, left = min(margin, start[0] // 3), min(margin, start[1] // 3)
    if segments[segments >= 0].min() == 0:
        exits = (rows == top) | ((columns == len(small) - margin) & (rows < start[0] + 20))
    else:
        exits = ((rows == top) & (columns < start[1] + 10)) | (columns == left)
    totals = np.where(exits, search.find_costs([start])[0], np.inf)
    path = np.array(search.traceback(np.unravel_index(totals.argmin(), totals.shape)))
    line = np.zeros(salience.shape, np.uint8)
    if np.mean(small[path[:, 0], path[:, 1]] > 0.8) > 0.75:
        cv2.polylines(line, [2 * path[:, ::-1].astype(np.int32)], False, 1, 7)
    return (line > 0) & (segments < 0)


def _joined(mask: Mask, seeds: Mask) -> Mask:
    count, parts = cv2.connectedComponents(mask.astype(np.uint8))
    kept = np.zeros(count, bool)
    kept[parts[seeds]] = True
    return kept[parts] & mask


def _painted_out(image: Floats, erased: Mask) -> Floats:
    """Filled smoothly from the edges in, with grain borrowed from elsewhere in the frame."""
    known = (~erased).astype(np.float32)
    filled = np.full_like(image, image[~erased].mean())
    for size in (101, 41, 15, 7):
        total, weight = (cv2.blur(cv2.blur(part, (size, size)), (size, size)) for part in (image * known, known))
        filled = (total + 0.03 * filled) / (weight + 0.03)
    grain = (image - cv2.GaussianBlur(image, (0, 0), 2.5)) * known
    grain = grain.clip(-(limit := 4 * np.median(np.abs(grain[~erased][::7]))), limit)
    wanted = erased.copy()
    for shift in ((37, 53), (-61, 29), (83, -97), (-131, -71)):
        filled += wanted * np.roll(grain, shift, (0, 1))
        wanted &= np.roll(erased, shift, (0, 1))
    return image + cv2.GaussianBlur(1 - known, (0, 0), 1) * (filled - image)


def _centrelines(frame: Outlined, centres: Mask, skeleton: Mask, lumen: Mask, along: Floats) -> Centrelines:
    """Name and flow are known only where an expert outlined."""
    rows, columns = np.nonzero(centres)
    known, outlined = skeleton[rows, columns], frame.segments >= 0
    names = np.full(26, UNNAMED)
    for artery, numbers in enumerate(CLASSES):
        names[list(numbers)] = artery
    inside = cv2.erode(outlined.astype(np.uint8), np.ones((3, 3), np.uint8)) | skeleton
    slopes = [cv2.GaussianBlur(np.gradient(along, axis=axis).clip(-0.6, 0.6) * inside, (0, 0), 2.5) for axis in (1, 0)]
    flow = np.stack([slope[rows, columns] for slope in slopes], 1)
    flow *= known[:, None] / (np.linalg.norm(flow, axis=1, keepdims=True) + 1e-9)
    radii = [cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)[rows, columns] for mask in (outlined, lumen)]
    radius_px = np.maximum(np.where(known, *radii) - 0.5, 1)
    return Centrelines(
        np.c_[columns, rows], radius_px, np.where(known, names[frame.segments[rows, columns]], UNNAMED), flow
    )
