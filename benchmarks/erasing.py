"""Paints the contrast out of a real frame, and leaves the catheter, lungs and bones as they are."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Pixels
from guidance.coronary.roadmap.novelty import earlier_lines, familiarity
from guidance.coronary.roadmap.strokes import trace_strokes
from guidance.coronary.roadmap.width import radii_mm
from guidance.imaging.attenuation import attenuation
from guidance.imaging.ridges import find_ridges, scale_space

WIDEST_MM, AROUND_MM, RIM_MM = 8.0, 40.0, 1.5
LINE_RADIUS_MM = 2.5  # around the followed tree, which covers the forks that strokes leave out
OLD = 0.3  # the familiarity from which a line counts as having been there before


def erased(pixels: Pixels, dry: Pixels, tree_px: Sequence[Floats], pixel_mm: float, seed: int) -> Pixels:
    """Closes over the tree, and over every line near it that the frame `dry`, from before the injection, lacks."""
    side = 2 * round(WIDEST_MM / pixel_mm / 2) + 1
    smooth = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 0.4 / pixel_mm)
    closed = cv2.morphologyEx(smooth, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
    closed = cv2.GaussianBlur(closed, (0, 0), 0.8 / pixel_mm)
    cover = cv2.GaussianBlur(_contrast(pixels, dry, np.vstack(tree_px), pixel_mm), (0, 0), 0.5 / pixel_mm)
    # Closing lifts a noisy ground too, so the patch is lowered by as much as the ground beside it was lifted.
    bare = (cover < 0.01) * (closed - smooth < 3 * np.median(closed - smooth)).astype(np.float32)
    lift = cv2.blur(bare * (closed - smooth), (2 * side,) * 2) / (cv2.blur(bare, (2 * side,) * 2) + 0.01)
    noise = np.random.default_rng(seed).permuted(pixels - smooth)
    painted = pixels + cover * (closed - lift + noise - pixels)
    return np.clip(painted.round(), 0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)


def _contrast(pixels: Pixels, dry: Pixels, tree_px: Floats, pixel_mm: float) -> Floats:
    image = attenuation(pixels, pixel_mm)
    levels = scale_space(image)
    strokes = trace_strokes(find_ridges(levels))
    before = earlier_lines(find_ridges(scale_space(attenuation(dry, pixel_mm))), image.size_mm)
    old = strokes.smoothed(familiarity(strokes, before), 6) > OLD
    at_px, radius_mm = image.px_from_mm(strokes.position_mm), radii_mm(strokes, levels[0])
    to_tree_mm = KDTree(tree_px).query(at_px)[0] * pixel_mm
    new = (~old & (to_tree_mm < AROUND_MM)) | (to_tree_mm < 1)
    centres_px = np.r_[at_px[new], tree_px].round().astype(int).tolist()
    cover = np.zeros(pixels.shape, np.float32)
    for centre_px, reach_mm in zip(
        centres_px, [*radius_mm[new] + RIM_MM, *[LINE_RADIUS_MM] * len(tree_px)], strict=True
    ):
        cv2.circle(cover, centre_px, round(reach_mm / pixel_mm), 1.0, cv2.FILLED)
    return cover
