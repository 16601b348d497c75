"""Starts to follow a roadmap, with all that the one before it had learnt of the beat and the catheter."""

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.step import Step
from guidance.coronary.track import Track, ViewTrack
from guidance.estimation.gaussian import Gaussian, inverse
from guidance.geometry.tree import Tree

PLACED_MM, SAME_MM = 0.4, 1.5
UNEXPRESSED = 0.03  # the share of the old fields' prior variance that the new basis cannot follow
WHOLE = frozenset([0])


def following(tree: Tree, instant: Instant, before: Track | None, step: Step | None) -> Hypotheses:
    """`tree` is traced from this instant's frame, which `before` has read as `step` but not yet learnt from."""
    view, vessels = instant.views[0], Vessels(tree, "angiogram")
    frame = step.placements[0].state if step else None
    model = MotionModel(vessels, captured=None if frame is None else np.r_[1, frame[: state.BREATH + 1]])
    hypotheses = Hypotheses(model)
    hypotheses.begin(anchor_mm=vessels.points_mm.mean(axis=0))
    (projection,) = hypotheses.projections([view])
    own, shape = (
        ViewTrack(projection, Filling.unknown(vessels)),
        Shape(projection, vessels.part(WHOLE), np.zeros(2 * model.modes)),
    )
    if before and step and (fit := step.placements[0].fit):
        old_mm = fit.shape.at_mm + fit.detail[0]
        hypotheses.memory.assume(
            _fields(model, before, step, KDTree(shape.points_mm).query(old_mm)[1]), before.smoother.seen_s
        )
        gap_mm, nearest = KDTree(old_mm).query(shape.at_mm)
        filling, same = step.placements[0].filling, gap_mm < SAME_MM
        filling = Filling(
            same * filling.shown_s[nearest],
            same * filling.empty_s[nearest],
            same * filling.own_s[nearest],
            filling.most,
        )
        own = ViewTrack(projection, filling, before.views[0].catheter.moved(fit.shape, shape))
    track = Track(hypotheses.memory.smoother(1, before.smoother.rhythm if before else hypotheses.rhythm), [own], WHOLE)
    track.start = state.Start(
        {0: (np.zeros(2), PLACED_MM)}, None if frame is None else frame[state.BREATH : state.BREATH_RATE + 1]
    )
    if before:
        track.start_beside(before)
        track.identity, track.noise_scale = before.identity, before.noise_scale
    hypotheses.tracks, hypotheses.rhythm, hypotheses.drawn = [track], track.smoother.rhythm, bool(before)
    return hypotheses


def _fields(model: MotionModel, before: Track, step: Step, nearest: Floats) -> Gaussian:
    """The new model's fields, given the old ones. Each old node is taken to move like the new point `nearest` to it."""
    old, placement, shared = before.model, step.placements[0], before.smoother.window.shared
    old_by_new = np.kron(old.coefficients(model.basis[nearest]), np.eye(3))
    rows = block_diag(*(old_by_new[:was, :now] for was, now in zip(old.sizes, model.sizes, strict=True)))
    # The new tree has this frame's shape, so the old mismatch is the new one plus this frame's whole displacement.
    modelled, weights, _ = placement.projection.predict(shared, placement.state, np.zeros(state.BEAT.stop))
    rest = (placement.coefficients - modelled).reshape(-1, 2) @ np.linalg.pinv(placement.projection.plane).T
    mean = shared.copy()
    mean[: old.sizes[0]] -= (np.tensordot(weights, old.fields(shared), 1) + rest).ravel()
    known = Gaussian(mean, inverse(before.smoother.window.shared_information()))
    return Gaussian(model.mean, model.covariance).with_marginal(rows, known, UNEXPRESSED * old.covariance.diagonal())
