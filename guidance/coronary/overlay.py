"""Turns a track's reading of a frame into what is published: lines, corridors and reliabilities. It changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.coronary.fitting.filling import HIDDEN_MM, past_occlusions
from guidance.coronary.fitting.fit import DETAIL_MM
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model import state
from guidance.coronary.model.vessels import Part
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
    detail_mm = np.zeros_like(shape.at_mm)
    foreseen = placement.expected.covariance[size:, size:]
    contested_mm2 = contested(track, step, placement, part)
    if fit:
        detail_mm[np.searchsorted(part.nodes, fit.shape.part.nodes)] = fit.detail[0]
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


def contested(track: Track, step: Step, placement: Placement, part: Part) -> Floats:
    whole = track.views[step.placements.index(placement)].contested_mm2
    return np.broadcast_to(whole, len(track.model.vessels.nodes))[part.nodes]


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
    seen = np.any([placement.filling.seen for placement in step.placements], axis=0)
    starved = np.max([placement.filling.starved for placement in step.placements], axis=0)
    past_mm = past_occlusions(vessels, seen, starved) if vessels.source == "ct" else np.full(len(seen), np.inf)
    reachable = np.isin(vessels.group, list(track.groups))

    def spread_mm(weight: Floats | Mask) -> float | None:
        weights = np.concatenate([weight[each.shape.part.nodes] * (each.shape.clear > 0) for each in lines])
        squares = np.concatenate([each.corridor_mm for each in lines]) ** 2
        return float(np.sqrt(weights @ squares / weights.sum())) if weights.any() else None

    # A stretch that seems blocked may be filled after all, in lines that the tree has failed to find.
    doubted = np.interp(step.identity.explained, *OCCLUSION_DOUBT)
    return spread_mm(reachable * np.where(np.isinf(past_mm), 1, doubted)), spread_mm(past_mm <= HIDDEN_MM)


def _drawn(placement: Placement, lines: Lines, chance: float) -> DrawnView:
    shape, view, part = lines.shape, placement.view, lines.shape.part
    vessels = shape.projection.model.vessels
    detail_mm = np.column_stack([part.to_points(axis) for axis in lines.detail_mm.T])
    points_px = ((shape.points_mm + detail_mm) / view.pixel_mm).round(2)
    # A tree that may be on the wrong vessels can be anywhere near.
    corridor_mm = part.to_points(lines.corridor_mm + 3 * max(0.7 - chance, 0))
    corridor_mm = (corridor_mm / shape.projection.gain[part.points]).round(2)
    seen, branches, start = part.to_points(placement.filling.seen[part.nodes]) > 0.5, [], 0
    for index in np.unique(part.branch).tolist():
        own = slice(start, start := start + vessels.spans[index].stop - vessels.spans[index].start)
        branches.append(
            DrawnBranch(branch=index, points_px=points_px[own], error95_mm=corridor_mm[own], seen=seen[own])
        )
    return DrawnView(geometry=view.geometry.as_map(), pixel_mm=view.pixel_mm, branches=branches)
