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
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.sensing.observation import Instant, Observation
from guidance.coronary.step import Placement, Step
from guidance.coronary.track import Track, ViewTrack
from guidance.estimation.gaussian import Gaussian
from guidance.geometry.tree import Tree

PLACED_MM, SAME_MM = 0.4, 1.5
UNEXPRESSED = 0.03  # the share of the old fields' prior variance that the new basis cannot follow
WHOLE = frozenset([0])


def model_of(tree: Tree, drafted: Step | None) -> MotionModel:
    """`drafted` is the last roadmap's reading of the frame that `tree` was traced from."""
    captured = np.r_[1, drafted.placements[0].state[: state.BREATH + 1]] if drafted else None
    return MotionModel(Vessels(tree, "angiogram"), captured=captured)


def started(model: MotionModel, instant: Instant, rhythm: Rhythm) -> Hypotheses:
    """For a tree that is traced from this instant's frame, with no roadmap before it."""
    hypotheses, projection = _begun(model, instant.views[0], rhythm)
    track = Track(hypotheses.memory.smoother(1, rhythm), [ViewTrack.new(projection)], WHOLE)
    track.start, hypotheses.tracks = state.Start({0: (np.zeros(2), PLACED_MM)}), [track]
    return hypotheses


def handed_over(model: MotionModel, before: Track, drafted: Step, latest: Step) -> Hypotheses:
    """The steps are `before`'s readings of the traced frame, and of the present one, which it has yet to learn from."""
    then, now, vessels = drafted.placements[0], latest.placements[0], model.vessels
    assert then.fit
    hypotheses, projection = _begun(model, then.view, before.smoother.rhythm)
    shape = Shape(projection, vessels.part(WHOLE), np.zeros(2 * model.modes))
    old_mm = then.fit.shape.at_mm + then.fit.detail[0]
    fields = _fields(model, before, then, KDTree(shape.points_mm).query(old_mm)[1])
    hypotheses.memory.assume(fields, before.smoother.seen_s)
    gap_mm, nearest = KDTree(old_mm).query(shape.at_mm)
    old, same = now.filling, gap_mm < SAME_MM
    filling = Filling(same * old.shown_s[nearest], same * old.empty_s[nearest], same * old.own_s[nearest], old.most)
    own = ViewTrack.new(projection, filling, before.views[0].catheter.moved(then.fit.shape, shape))
    track = Track(hypotheses.memory.smoother(1, hypotheses.rhythm), [own], WHOLE)
    moved_mm = (now.state - then.state)[state.TABLE[0]][:2]
    track.start = state.Start({0: (moved_mm, PLACED_MM)}, now.state[state.BREATH : state.BREATH_RATE + 1])
    track.start_beside(before)
    track.identity, track.noise_scale = before.identity, before.noise_scale
    hypotheses.tracks, hypotheses.drawn = [track], True
    return hypotheses


def _begun(model: MotionModel, view: Observation, rhythm: Rhythm) -> tuple[Hypotheses, Projection]:
    hypotheses = Hypotheses(model)
    hypotheses.begin(anchor_mm=model.vessels.points_mm.mean(axis=0))
    hypotheses.rhythm = rhythm
    return hypotheses, hypotheses.projections([view])[0]


def _fields(model: MotionModel, before: Track, placement: Placement, nearest: Floats) -> Gaussian:
    """The new model's fields, given the old ones in the image plane, which is all that was seen of them.

    Each old node is taken to move like the new point `nearest` to it.
    """
    old, window, plane = before.model, before.smoother.window, placement.projection.plane
    old_by_new = np.kron(old.coefficients(model.basis[nearest]), plane)
    rows = block_diag(*(old_by_new[: 2 * was // 3, :now] for was, now in zip(old.sizes, model.sizes, strict=True)))
    in_plane = np.kron(np.eye(len(window.shared) // 3), plane)
    # The new tree has this frame's shape, so the old mismatch is the new one plus this frame's whole displacement.
    modelled, weights, _ = placement.projection.predict(window.shared, placement.state, np.zeros(state.BEAT.stop))
    mean = in_plane @ window.shared
    mean[: len(modelled)] -= (np.tensordot(weights, old.fields(window.shared), 1) @ plane.T).ravel()
    mean[: len(modelled)] -= placement.coefficients - modelled
    root = window.root(in_plane, np.zeros((len(mean), len(window.newest))))
    unexpressed = UNEXPRESSED * in_plane**2 @ old.covariance.diagonal()
    return Gaussian(model.mean, model.covariance).with_marginal(rows, Gaussian(mean, root.T @ root), unexpressed)
