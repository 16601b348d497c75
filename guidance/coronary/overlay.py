"""Turns a registration into what is published: lines, corridors, reliabilities and reasons."""

from collections.abc import Sequence

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.coronary.fitting.filling import HIDDEN_MM, past_occlusions
from guidance.coronary.fitting.placement import Placement, place
from guidance.coronary.lock import Lock, View
from guidance.coronary.model import state
from guidance.coronary.registration import DIAGNOSE_AFTER_S, Registration
from guidance.coronary.sensing.scene import Sight
from guidance.coronary.smoother import Prediction
from guidance.coronary.spatial import moving_tree
from guidance.coronary.trust import calibration
from guidance.coronary.trust.diagnosis import ANGLES
from guidance.coronary.trust.reliability import foreseen_within_2mm, within_2mm
from guidance.records import DrawnBranch, DrawnView, Estimate, nothing_to_draw

BELIEVED = 0.9
WITHDRAWN = 0.15  # an overlay that coasts with less reliability than this is not drawn
RECALLED = 0.35  # and one that is taken up without contrast needs this much
UNSUPPORTED_S = 2.5
OCCLUSION_DOUBT = ((0.5, 0.7), (1.0, 0.0))  # by the share of the contrast that the tree explains


def estimate(registration: Registration, sights: Sequence[Sight], ahead_s: float, in_space: bool) -> Estimate:
    lock = registration.lock
    if not lock:
        return nothing_to_draw("lost" if registration.was_found else "searching", _why_not_found(registration, sights))
    if ahead_s or in_space:
        lock.learn()
    placements = _foreseen(registration, lock, sights, ahead_s) if ahead_s else [view.placement for view in lock.views]
    identity = min(lock.identity.chance, 0.2 if registration.diagnosis.cause else 1.0)
    spread_mm, hidden_mm = spreads(lock, placements)
    if not spread_mm:
        reliability = 0.0
    elif lock.tracking and not ahead_s:
        reliability = identity * within_2mm(spread_mm, calibration.TRACKING_LAW)
    else:
        reliability = identity * foreseen_within_2mm(spread_mm)

    if not lock.tracking:
        if registration.recalled and not registration.was_found and (reliability < RECALLED or lock.unsupported_s):
            return nothing_to_draw("searching", "waiting for the heartbeat and breathing to show, or for contrast")
        registration.was_found = True
        if reliability < WITHDRAWN or lock.unsupported_s > UNSUPPORTED_S:
            return nothing_to_draw("lost", "nothing in view supports the overlay: give a puff of contrast")
    registration.was_found = True
    frame, rate_bpm = lock.state, registration.rhythm.rate_bpm
    result = Estimate(
        state="tracking" if lock.tracking else "coasting",
        reliability=round(reliability, 4),
        hidden_reliability=hidden_mm and round(identity * within_2mm(hidden_mm, calibration.HIDDEN_LAW), 4),
        cardiac_phase=round(frame[state.PHASE] % 1, 3) % 1 if lock.beat.certainty[0] > 0.7 else None,
        views=[_draw(lock, *each) for each in zip(lock.views, placements, sights, strict=True)],
        reason=ANGLES if registration.askew else None if reliability >= BELIEVED else _why_doubted(registration, lock),
        heart_rate_bpm=rate_bpm and round(rate_bpm, 1),
        respiration_mm=round(float(frame[state.BREATH]), 2),
    )
    if ahead_s:
        result["ahead_ms"] = 1000 * ahead_s
    if in_space:
        result["tree"] = moving_tree(lock, result["views"])
    return result


def _foreseen(registration: Registration, lock: Lock, sights: Sequence[Sight], ahead_s: float) -> list[Placement]:
    beat, pans_mm = registration.rhythm.expect(ahead_s), np.array([sight.pan_mm_s * ahead_s for sight in sights])
    transition = state.advance(ahead_s, registration.rhythm.expect(), beat, pans_mm, 0.4 * np.hypot(*pans_mm.T))
    prediction, drawn = (
        Prediction(lock.window, transition, beat, lock.model, lock.liveliness),
        lock.vessels.part(lock.drawn),
    )
    placements = []
    for view, sight in zip(lock.views, sights, strict=True):
        expected = prediction.expect(view.projection, sight.delay_s)
        placements.append(place(view.projection, drawn, expected.mean, expected.covariance))
    return placements


def spreads(lock: Lock, placements: Sequence[Placement]) -> tuple[float | None, float | None]:
    """The predicted RMS error where contrast can reach, and just past an occlusion; None where no node is in view."""
    vessels = lock.vessels
    seen = np.any([view.filling.seen for view in lock.views], axis=0)
    starved = np.max([view.filling.starved for view in lock.views], axis=0)
    past_mm = past_occlusions(vessels, seen, starved)
    reachable = np.zeros(len(seen), bool)
    reachable[vessels.part(lock.lit).nodes] = True

    def spread_mm(say: Floats | Mask) -> float | None:
        weights = np.concatenate([say[each.shape.part.nodes] * each.in_view for each in placements])
        variances = np.concatenate([each.variance_mm2 for each in placements])
        return float(np.sqrt(weights @ variances / weights.sum())) if weights.any() else None

    # A stretch that seems blocked may be filled after all, in lines that the tree has failed to find.
    doubted = np.interp(lock.identity.explained, *OCCLUSION_DOUBT)
    hidden = (past_mm <= HIDDEN_MM) & (vessels.source == "ct")
    return spread_mm(reachable * np.where(np.isinf(past_mm), 1, doubted)), spread_mm(hidden)


def _draw(lock: Lock, view: View, placement: Placement, sight: Sight) -> DrawnView:
    vessels, image, part = lock.vessels, sight.evidence.image, placement.shape.part
    detail_mm = np.column_stack([part.to_points(axis) for axis in placement.detail_mm.T])
    points_px = image.px_from_mm(placement.shape.points_mm + detail_mm).round(2)
    width = calibration.TRACKING_CORRIDOR if view.fit else calibration.COASTING_CORRIDOR
    corridor_mm = width * np.sqrt(placement.variance_mm2) * (1 + 0.5 * part.inferred)
    # A tree that may be on the wrong vessels can be anywhere near.
    corridor_mm += 3 * max(0.7 - lock.identity.chance, 0)
    corridor_mm = (part.to_points(corridor_mm) / view.projection.gain[part.points]).round(2)
    seen, branches, start = part.to_points(view.filling.seen[part.nodes]) > 0.5, [], 0
    for index, span in enumerate(vessels.spans):
        if vessels.branch_group[index] in lock.drawn:
            own = slice(start, start := start + span.stop - span.start)
            branches.append(
                DrawnBranch(branch=index, points_px=points_px[own], error95_mm=corridor_mm[own], seen=seen[own])
            )
    return DrawnView(geometry=sight.frame.geometry.as_map(), pixel_mm=image.pixel_mm / image.binning, branches=branches)


def _why_not_found(registration: Registration, sights: Sequence[Sight]) -> str:
    if registration.diagnosis.cause:
        return registration.diagnosis.cause
    if registration.unsure_s > 2 * DIAGNOSE_AFTER_S:
        return "the tree does not fit these vessels: check the patient and the C-arm's angles"
    return "looking for the tree" if any(sight.contrast for sight in sights) else "no contrast yet"


def _why_doubted(registration: Registration, lock: Lock) -> str:
    if registration.diagnosis.cause:
        return registration.diagnosis.cause
    if lock.identity.chance < BELIEVED and registration.unsure_s > 2 * DIAGNOSE_AFTER_S:
        return "the tree fits these vessels poorly: check the patient and the C-arm's angles"
    if lock.tracking:
        return "too little of the tree is filled"
    return "no contrast, and little in view moves with the heart"
