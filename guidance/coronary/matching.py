"""Finds each node's vessel across its own direction, and decides which nodes contrast has reached."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.imaging.ridges import TEXTURE_BLOCK, Level, bilinear

SAMPLE_MM = 0.4
SAMPLES = 5  # to either side
CANDIDATES = 2
THINNEST_MM = 0.62  # the radius that the finest scale suits; each further scale suits twice the last
NOISE_SALIENCE = 4.0  # a peak of this salience is as likely background as vessel
PEAK_SPACING_MM = 2.5  # of peaks in the background
MISSED = 0.12  # the chance that a filled vessel shows no peak at a node


class Candidates(NamedTuple):
    """The strongest peaks across each node, as (nodes, CANDIDATES); a salience of 0 is no peak."""

    offset_mm: Floats
    salience: Floats
    height: Floats


def find_candidates(levels: tuple[Level, ...], at_mm: Floats, normal: Floats, radius_mm: Floats) -> Candidates:
    """Look at the two scales nearest each node's radius. Knowing the direction finds vessels too faint to detect."""
    scale = np.clip(np.log2(radius_mm / THINNEST_MM), 0.25, len(levels) - 1.3)
    profiles = np.zeros((len(at_mm), 3, 2 * SAMPLES + 3))
    for index, level in enumerate(levels):
        share = np.maximum(1 - np.abs(scale - index), 0)
        _add_profiles(level.smooth, level.texture, level.sigma_px, level.pixel_mm, at_mm, normal, share, profiles)
    return Candidates(*_peaks(profiles))


@kernel
def _add_profiles(
    smooth: Floats,
    texture: Floats,
    sigma_px: float,
    pixel_mm: float,
    at_mm: Floats,
    normal: Floats,
    share: Floats,
    out: Floats,
) -> None:
    """Across each node: curvature, which places a peak, then salience and height, which need a fall on both sides."""
    gap = max(round(1.6 * sigma_px * pixel_mm / SAMPLE_MM), 1)
    count, step = out.shape[2], SAMPLE_MM / pixel_mm
    values = np.empty(count + 2 * gap)
    for node in range(len(share)):
        x, y, nx, ny = at_mm[node, 0] / pixel_mm, at_mm[node, 1] / pixel_mm, normal[node, 0], normal[node, 1]
        if share[node] <= 0 or not (1 <= x < smooth.shape[1] - 2 and 1 <= y < smooth.shape[0] - 2):
            continue
        along = 0.55 / pixel_mm  # the finest scale covers less than the gap between nodes, so it is read twice
        for k in range(len(values)):
            u, v = x + (k - SAMPLES - 1 - gap) * step * nx, y + (k - SAMPLES - 1 - gap) * step * ny
            if sigma_px * pixel_mm < 0.8:
                values[k] = (
                    bilinear(smooth, u - along * ny, v + along * nx) + bilinear(smooth, u + along * ny, v - along * nx)
                ) / 2
            else:
                values[k] = bilinear(smooth, u, v)
        weight = share[node] / texture[int(y) // TEXTURE_BLOCK, int(x) // TEXTURE_BLOCK]
        for k in range(count):
            left, right = values[k + gap] - values[k], values[k + gap] - values[k + 2 * gap]
            height = min(0.7 * (left + right), 2.4 * min(left, right))
            if height > 0:
                # A blob, or a line that crosses this one, curves along it as well.
                u, v, far = x + (k - SAMPLES - 1) * step * nx, y + (k - SAMPLES - 1) * step * ny, gap * step
                ends = bilinear(smooth, u - far * ny, v + far * nx) + bilinear(smooth, u + far * ny, v - far * nx)
                height -= 0.45 * max(2 * values[k + gap] - ends, 0.0)
            out[node, 0, k] += weight * (left + right)
            out[node, 1, k] += weight * height
            out[node, 2, k] += share[node] * height


@kernel
def _peaks(profiles: Floats) -> tuple[Floats, Floats, Floats]:
    shape = (len(profiles), CANDIDATES)
    offset, salience, height = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for node in range(len(profiles)):
        curvature = profiles[node, 0]
        for k in range(1, len(curvature) - 1):
            if curvature[k] > curvature[k - 1] and curvature[k] >= curvature[k + 1]:
                weakest = np.argmin(salience[node])
                if profiles[node, 1, k] > salience[node, weakest]:
                    bend = 2 * curvature[k] - curvature[k - 1] - curvature[k + 1]
                    offset[node, weakest] = (
                        k - SAMPLES - 1 + (curvature[k + 1] - curvature[k - 1]) / (2 * bend)
                    ) * SAMPLE_MM
                    salience[node, weakest], height[node, weakest] = profiles[node, 1, k], profiles[node, 2, k]
    return offset, salience, height


@kernel
def weigh(
    candidates: Candidates, moved_mm: Floats, tolerance_mm: float, blur_mm: Floats, novelty: Floats
) -> tuple[Floats, Ints, Floats, Floats]:
    """For each node: the log odds that it lies on a vessel, its best candidate, that one's share, and its variance."""
    count = len(moved_mm)
    odds, best, share, variance = np.empty(count), np.zeros(count, np.int64), np.zeros(count), np.ones(count)
    for node in range(count):
        total, most = MISSED, 0.0
        for k in range(CANDIDATES):
            salience = candidates.salience[node, k]
            if salience <= 0:
                continue
            own = 0.1**2 + (1.5 / (salience + 1)) ** 2 + blur_mm[node] ** 2
            spread = own + tolerance_mm**2
            strength = min(0.7 * (salience - NOISE_SALIENCE), 2.6)
            strength = strength * novelty[node, k] - 0.8 * (1 - novelty[node, k]) if strength > 0 else strength
            miss = candidates.offset_mm[node, k] - moved_mm[node]
            ratio = (
                np.exp(strength) * PEAK_SPACING_MM / np.sqrt(2 * np.pi * spread) * (1 + miss**2 / (8 * spread)) ** -4.5
            )
            total += ratio
            if ratio > most:
                most, best[node], variance[node] = ratio, k, own * (1 + miss**2 / (4 * spread))
        odds[node], share[node] = np.log(total), most / total
    return odds, best, share, variance


@kernel
def filled(odds: Floats, parent: Ints, may_start: Floats, may_stop: float) -> tuple[Floats, float]:
    """The chance that contrast fills each node, and the log evidence for the tree: a Markov chain down the branches.

    Contrast runs on from a filled parent unless it stops; under an empty parent it can only start anew.
    """
    count = len(parent)
    below, message = odds.copy(), np.zeros(count)
    evidence, chance = 0.0, np.empty(count)
    for node in range(count - 1, -1, -1):
        top = max(below[node], 0.0)
        on, off = np.exp(below[node] - top), np.exp(-top)
        if_empty = may_start[node] * on + (1 - may_start[node]) * off
        if_filled = (1 - may_stop) * on + may_stop * off
        evidence += top + np.log(if_empty)
        message[node], chance[node] = (1 - may_stop) * on / if_filled, may_start[node] * on / if_empty
        if parent[node] >= 0:
            below[parent[node]] += np.log(if_filled / if_empty)
    for node in range(count):
        if parent[node] >= 0:
            chance[node] += chance[parent[node]] * (message[node] - chance[node])
    return chance, evidence


@kernel
def crowding(
    at_mm: Floats, in_space_mm: Floats, normal: Floats, radius_mm: Floats, branch: Ints, present: Floats
) -> Floats:
    """From 0 to 1, how far another filled vessel, or a foreshortened turn of its own, runs into each node's profile."""
    count = len(branch)
    crowded, close = np.zeros(count), np.empty(count, np.int64)
    xs, ys = at_mm[:, 0].copy(), at_mm[:, 1].copy()
    for i in range(count):
        many = 0
        for j in range(count):
            close[many] = j
            many += (xs[j] - xs[i]) ** 2 + (ys[j] - ys[i]) ** 2 < (radius_mm[i] + radius_mm[j] + 1.3) ** 2
        for j in close[:many]:
            gap = np.hypot(xs[j] - xs[i], ys[j] - ys[i])
            apart = (in_space_mm[i, 0] - in_space_mm[j, 0]) ** 2 + (in_space_mm[i, 1] - in_space_mm[j, 1]) ** 2
            apart += (in_space_mm[i, 2] - in_space_mm[j, 2]) ** 2
            if branch[i] == branch[j] and apart < (2 * gap + 2) ** 2:
                continue
            near = min((radius_mm[i] + radius_mm[j] + 1.3 - gap) / 1.5, 1.0)
            parallel = 0.4 + 0.6 * (normal[i, 0] * normal[j, 0] + normal[i, 1] * normal[j, 1]) ** 2
            crowded[i] = max(crowded[i], present[j] * near * parallel * min((radius_mm[j] / radius_mm[i]) ** 2, 1.0))
    return crowded
