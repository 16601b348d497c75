"""Turns a track's reading of a frame into what is published: lines, corridors and reliabilities. It changes nothing."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import HIDDEN_MM, past_occlusions
from guidance.coronary.fitting.fit import DETAIL_MM
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model import state
from guidance.coronary.spatial import moving_tree
from guidance.coronary.step import Placement, Step
from guidance.coronary.track import REST_MEMORY_S, Track
from guidance.coronary.trust.corridor import causes, tracking_corridor_mm, within_2mm
from guidance.records import DrawnBranch, DrawnView, Estimate

DEVIATIONS = 1.96  # in a corridor that is predicted
INVENTED_MM = 8.0  # a roadmap's line that stays empty may be no vessel at all
OCCLUSION_DOUBT = ((0.5, 0.7), (1.0, 0.0))  # by the share of the image's arteries that the tree explains


class Lines(NamedTuple):
    """One view's tree, by node."""

    shape: Shape
    detail_mm: Floats  # on top of the shape
    corridor_mm: Floats


def render(track: Track, step: Step, groups: frozenset[int], ahead_s: float, in_space: bool) -> Estimate:
    """`groups` are the trees to draw, and `ahead_s` is how far past the frame."""
    lines = [lay(track, step, placement, groups, ahead_s) for placement in step.placements]
    reachable_mm, hidden_mm = spreads_mm(track, step, lines)
    chance, seen = step.identity.chance, step.tracking and not ahead_s
    phase, rate_bpm = step.rhythm.phase, step.rhythm.rate_bpm
    result = Estimate(
        state="tracking" if step.tracking else "coasting",
        reliability=round(chance * within_2mm(reachable_mm, seen), 4) if reachable_mm else 0.0,
        hidden_reliability=hidden_mm and round(chance * within_2mm(hidden_mm, seen=False), 4),
        cardiac_phase=None if phase is None else round(phase, 3) % 1,
        views=[_drawn(*each, chance) for each in zip(step.placements, lines, strict=True)],
        heart_rate_bpm=rate_bpm and round(rate_bpm, 1),
        respiration_mm=round(float(step.placements[0].state[state.BREATH]), 2),
    )
    if ahead_s:
        result["ahead_ms"] = 1000 * ahead_s
    if in_space:
        result["tree"] = moving_tree(track, step, result["views"])
    return result


def lay(track: Track, step: Step, placement: Placement, groups: frozenset[int], ahead_s: float = 0) -> Lines:
    part, fit, size = track.model.vessels.part(groups), placement.fit, placement.state_size
    shape = fit.shape if fit and fit.shape.part is part else Shape(placement.projection, part, placement.coefficients)
    detail_mm, foreseen = np.zeros(shape.at_mm.shape), placement.expected.covariance[size:, size:]
    contested_mm2 = track.views[step.placements.index(placement)].contested_mm2[part.nodes]
    if fit:
        detail_mm[part.place_of(fit.shape.part)] = fit.detail[0]
        corridor_mm = tracking_corridor_mm(causes(fit, placement.doubts, shape, contested_mm2))
    else:
        lasting = [np.linalg.inv(each.lasting) for each in placement.landmarks if len(each.observed) == 2]
        shift_mm2 = np.linalg.inv(np.mean(lasting, axis=0)) if lasting else np.zeros((2, 2))
        variance_mm2 = shape.across_variance(foreseen) + ((shape.normal @ shift_mm2) * shape.normal).sum(axis=1)
        corridor_mm = DEVIATIONS * np.sqrt(variance_mm2 + contested_mm2 / 4 + DETAIL_MM**2 + track.unseen_mm**2)
    if ahead_s:
        shape = shape.moved_to(shape.coefficients + _motion(track, step, placement, ahead_s))
        unforeseen = (1 - np.exp(-2 * ahead_s / REST_MEMORY_S)) * max(ahead_s / max(step.instant.step_s, 0.05), 1)
        corridor_mm = np.sqrt(corridor_mm**2 + DEVIATIONS**2 * unforeseen * shape.across_variance(foreseen))
    if track.model.vessels.source == "angiogram":
        corridor_mm = np.hypot(corridor_mm, INVENTED_MM * placement.filling.starved[part.nodes])
    return Lines(shape, detail_mm, corridor_mm * (1 + 0.5 * part.inferred))


def _motion(track: Track, step: Step, placement: Placement, ahead_s: float) -> Floats:
    """How the coefficients will change."""
    now, projection = placement.state, placement.projection
    later, table = now.copy(), slice(projection.table.start, projection.table.start + 2)
    later[state.BEAT] += step.rhythm.advanced(ahead_s).beat.mean - step.rhythm.beat.mean
    later[state.BREATH] += ahead_s * now[state.BREATH_RATE]
    later[table] += step.instant.pans_mm[step.placements.index(placement)] * ahead_s / step.instant.step_s
    at = [
        projection.predict(track.smoother.window.shared, frame, np.zeros(state.BEAT.stop))[0] for frame in (now, later)
    ]
    return at[1] - at[0]


def spreads_mm(track: Track, step: Step, lines: Sequence[Lines]) -> tuple[float | None, float | None]:
    """The corridor's RMS where contrast can reach, and just past an occlusion; None where no node is in view."""
    vessels = track.model.vessels
    seen = reduce(np.logical_or, (placement.filling.seen for placement in step.placements))
    starved = reduce(np.maximum, (placement.filling.starved for placement in step.placements))
    past_mm = past_occlusions(vessels, seen, starved) if vessels.source == "ct" else np.full(len(seen), np.inf)
    # A stretch that seems blocked may be filled after all, in lines that the tree has failed to find.
    doubted = np.interp(step.identity.explained, *OCCLUSION_DOUBT)
    weights, tracked = np.zeros((2, len(seen))), vessels.part(track.groups).nodes
    weights[0, tracked], weights[1] = np.where(past_mm[tracked] < np.inf, doubted, 1), past_mm <= HIDDEN_MM
    sums = sum(
        weights[:, each.shape.part.nodes] * (each.shape.clear > 0) @ np.vander(each.corridor_mm, 3) for each in lines
    )
    reachable_mm, hidden_mm = (math.sqrt(squares / count) if count else None for squares, _, count in np.asarray(sums))
    return reachable_mm, hidden_mm


def _drawn(placement: Placement, lines: Lines, chance: float) -> DrawnView:
    shape, view, part = lines.shape, placement.view, lines.shape.part
    by_node = lines.detail_mm, lines.corridor_mm, placement.filling.seen[part.nodes]
    # A tree that may be on the wrong vessels can be anywhere near.
    widening_mm, gain = 3 * max(0.7 - chance, 0.0), shape.projection.gain[part.points]
    points_px, corridor_mm, seen = _at_points(shape.points_mm, gain, part.point, *by_node, widening_mm, view.pixel_mm)
    points_px, corridor_mm = points_px.round(2), corridor_mm.round(2)
    branches = [
        DrawnBranch(branch=index, points_px=points_px[own], error95_mm=corridor_mm[own], seen=seen[own])
        for index, own in part.spans.items()
    ]
    return DrawnView(geometry=view.geometry.as_map(), pixel_mm=view.pixel_mm, branches=branches)


@kernel
def _at_points(
    points_mm: Floats,
    gain: Floats,
    point: Ints,
    detail_mm: Floats,
    corridor_mm: Floats,
    seen: Mask,
    widening_mm: float,
    pixel_mm: float,
) -> tuple[Floats, Floats, Mask]:
    """Pixels, corridors and what is seen, between the nodes too, of which `point` is each one's."""
    points_px, errors_mm, shown = np.empty((len(gain), 2)), np.empty(len(gain)), np.zeros(len(gain), np.bool_)
    for a in range(len(point) - 1):
        for i in range(point[a], point[a + 1] + 1):
            share = (i - point[a]) / (point[a + 1] - point[a])
            for axis in range(2):
                at_mm = points_mm[i, axis] + (1 - share) * detail_mm[a, axis] + share * detail_mm[a + 1, axis]
                points_px[i, axis] = at_mm / pixel_mm
            errors_mm[i] = ((1 - share) * corridor_mm[a] + share * corridor_mm[a + 1] + widening_mm) / gain[i]
            shown[i] = (1 - share) * seen[a] + share * seen[a + 1] > 0.5
    return points_px, errors_mm, shown
