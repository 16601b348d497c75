"""Finds each node's vessel across its own direction, and decides which nodes contrast has reached."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import Flow
from guidance.coronary.model.vessels import Part
from guidance.coronary.sensing.evidence import Evidence, direction_of
from guidance.imaging.ridges import TEXTURE_BLOCK, bilinear

SAMPLE_MM = 0.4
SAMPLES = 5  # to either side
CANDIDATES = 2
THINNEST_MM = 0.62  # the radius that the finest scale suits; each further scale suits twice the last
NOISE_SALIENCE = 4.0  # a peak of this salience is as likely background as vessel
PEAK_SPACING_MM = 2.5  # of peaks in the background
MAY_STOP = 0.02  # the chance that contrast ends between one node and the next
CLEARANCE_MM = 1.3  # between two vessels' walls, for each to have its own crest
LEAST_CROWDING = 0.65  # even a thin neighbour can lend its line to a wide vessel that is empty
LONGEST_GAP_MM = 14.0  # of plainly empty vessel that contrast may have crossed unseen
MISSED = 0.12  # the chance that a filled vessel shows no peak at a node


class Candidates(NamedTuple):
    """The strongest crests across each node, as (nodes, CANDIDATES); a salience of 0 is no crest."""

    offset_mm: Floats
    salience: Floats
    novelty: Floats


class Match(NamedTuple):
    """Each node's best crest, and what the crests together say of the contrast."""

    offset_mm: Floats
    precision: Floats
    share: Floats  # the chance that this crest is the node's, if its vessel is filled
    novelty: Floats
    voice: Floats  # how well the node can be seen by itself
    odds: Floats  # log odds, from this node alone, that it is filled
    filled: Floats
    # An empty branch could lie on a filled neighbour and look matched, so it is judged where it runs alone.
    confirmed: Floats
    refuted: Floats
    stranded: Mask  # beyond a stretch that has never held contrast, so that any line here is some other vessel


def find_candidates(evidence: Evidence, at_mm: Floats, normal: Floats, radius_mm: Floats) -> Candidates:
    """Look at the two scales nearest each node's radius. Knowing the direction finds vessels too faint to detect."""
    scale = np.clip(np.log2(radius_mm / THINNEST_MM), 0.25, len(evidence.levels) - 1.3)
    profiles = np.zeros((len(at_mm), 3, 2 * SAMPLES + 3))
    for index, level in enumerate(evidence.levels):
        share = np.maximum(1 - np.abs(scale - index), 0)
        _add_profiles(level.smooth, level.texture, level.sigma_px, level.pixel_mm, at_mm, normal, share, profiles)
    offset_mm, salience, height = _peaks(profiles)
    direction = direction_of(normal)
    novelty = np.column_stack(
        [evidence.clutter.novelty(at_mm, direction, scale > 0.5, column) for column in height.T.copy()]
    )
    return Candidates(offset_mm, salience, novelty)


def match(
    candidates: Candidates,
    moved_mm: Floats,
    tolerance_mm: float,
    clear: Floats,
    crowded: Floats,
    part: Part,
    flow: Flow,
) -> Match:
    """For nodes that have moved by `moved_mm` since the candidates were found."""
    blur_mm = crowded * (0.4 + 0.4 * part.radius_mm)  # how far overlap may displace a crest
    crests = _weigh(*candidates, moved_mm, tolerance_mm, blur_mm)
    return Match(
        *_conclude(
            crests, tolerance_mm, clear * ~part.inferred, crowded, part.parent, flow.bias, flow.may_start, flow.dry_mm
        )
    )


def crowding(at_mm: Floats, normal: Floats, part: Part, present: Floats) -> Floats:
    """From 0 to 1, how far another filled vessel, or a foreshortened turn of its own, runs into each node's profile."""
    return _crowding(at_mm, part.in_space_mm, normal, part.radius_mm, part.branch, present * ~part.inferred)


@kernel
def _conclude(
    crests: Floats,
    tolerance_mm: float,
    usable: Floats,
    crowded: Floats,
    parent: Ints,
    bias: Floats,
    may_start: Floats,
    dry_mm: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats, Mask]:
    odds, share, offset_mm, variance_mm2, novelty = crests[0], crests[1], crests[2], crests[3], crests[4]
    voice, alone = usable * (1 - crowded), np.minimum(np.maximum(1.5 - 2.5 * crowded, 0.0), 1.0)
    chance = filled(voice * (odds + bias), parent, may_start)[0]
    stranded = _stranded(chance, (1 - chance) * voice * (odds < -0.5) * dry_mm, parent)
    odds, chance = np.where(stranded, np.minimum(odds, 0.0), odds), chance * ~stranded
    matched = chance * share * usable
    confirmed = np.maximum(alone, upstream_of(matched * novelty * alone, parent))
    refuted = upstream_of((1 - chance) * usable * alone, parent) * (1 - confirmed)
    precision = (
        confirmed * matched * (0.1 + 0.9 * novelty) * (1 - 0.9 * crowded) / (variance_mm2 + 0.3 * tolerance_mm**2)
    )
    return offset_mm, precision, share, novelty, voice, voice * odds, chance, confirmed, refuted, stranded


@kernel
def _stranded(chance: Floats, empty_mm: Floats, parent: Ints) -> Mask:
    gap_mm, fed = np.zeros(len(parent)), chance > 0.9
    for node in range(len(parent)):
        if parent[node] >= 0:
            before_mm = gap_mm[parent[node]]
            fed[node] |= fed[parent[node]]
            bridged = chance[node] > 0.9 and before_mm < LONGEST_GAP_MM
            gap_mm[node] = 0.5 * before_mm if bridged else before_mm + empty_mm[node] * fed[node]
    return gap_mm >= LONGEST_GAP_MM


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
def _weigh(
    offset_mm: Floats, salience: Floats, novelty: Floats, moved_mm: Floats, tolerance_mm: float, blur_mm: Floats
) -> Floats:
    crests = np.ones((5, len(moved_mm)))
    for node in range(len(moved_mm)):
        total, most = MISSED, 0.0
        for k in range(CANDIDATES):
            if salience[node, k] <= 0:
                continue
            own = 0.15**2 + (1.5 / (salience[node, k] + 1)) ** 2 + blur_mm[node] ** 2
            spread, miss = own + tolerance_mm**2, offset_mm[node, k] - moved_mm[node]
            strength = min(0.7 * (salience[node, k] - NOISE_SALIENCE), 2.6)
            if strength > 0:
                strength = strength * novelty[node, k] - 0.8 * (1 - novelty[node, k])
            ratio = (
                np.exp(strength) * PEAK_SPACING_MM / np.sqrt(2 * np.pi * spread) * (1 + miss**2 / (8 * spread)) ** -4.5
            )
            total += ratio
            if ratio > most:
                most, crests[2, node], crests[4, node] = ratio, offset_mm[node, k], novelty[node, k]
                crests[3, node] = own * (1 + miss**2 / (4 * spread))
        crests[0, node], crests[1, node] = np.log(total), most / total
    return crests


@kernel
def filled(odds: Floats, parent: Ints, may_start: Floats) -> tuple[Floats, float]:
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
        if_filled = (1 - MAY_STOP) * on + MAY_STOP * off
        evidence += top + np.log(if_empty)
        message[node], chance[node] = (1 - MAY_STOP) * on / if_filled, may_start[node] * on / if_empty
        if parent[node] >= 0:
            below[parent[node]] += np.log(if_filled / if_empty)
    for node in range(count):
        if parent[node] >= 0:
            chance[node] += chance[parent[node]] * (message[node] - chance[node])
    return chance, evidence


@kernel
def _crowding(
    at_mm: Floats, in_space_mm: Floats, normal: Floats, radius_mm: Floats, branch: Ints, present: Floats
) -> Floats:
    crowded, order, widest = np.zeros(len(branch)), np.argsort(at_mm[:, 0]), radius_mm.max()
    xs, ys, radii = at_mm[order, 0], at_mm[order, 1], radius_mm[order]
    for a in range(len(order)):
        for b in range(a + 1, len(order)):
            if xs[b] - xs[a] > radii[a] + widest + CLEARANCE_MM:
                break
            reach, squared = radii[a] + radii[b] + CLEARANCE_MM, (xs[b] - xs[a]) ** 2 + (ys[b] - ys[a]) ** 2
            if squared >= reach**2:
                continue
            i, j, gap = order[a], order[b], np.sqrt(squared)
            apart = (in_space_mm[i, 0] - in_space_mm[j, 0]) ** 2 + (in_space_mm[i, 1] - in_space_mm[j, 1]) ** 2
            if branch[i] != branch[j] or apart + (in_space_mm[i, 2] - in_space_mm[j, 2]) ** 2 > (2 * gap + 2) ** 2:
                overlap = min((reach - gap) / 1.5, 1.0) * (
                    0.4 + 0.6 * (normal[i, 0] * normal[j, 0] + normal[i, 1] * normal[j, 1]) ** 2
                )
                larger = (radii[b] / radii[a]) ** 2
                crowded[i] = max(crowded[i], present[j] * overlap * min(max(larger, LEAST_CROWDING), 1.0))
                crowded[j] = max(crowded[j], present[i] * overlap * min(max(1 / larger, LEAST_CROWDING), 1.0))
    return crowded


@kernel
def upstream_of(found: Floats, parent: Ints) -> Floats:
    """How surely something downstream of each node is matched; it takes several nodes to be sure."""
    beyond = np.zeros(len(found))
    for node in range(len(found) - 1, -1, -1):
        if parent[node] >= 0:
            beyond[parent[node]] += beyond[node] + found[node]
    return np.minimum(beyond / 4, 1.0)
