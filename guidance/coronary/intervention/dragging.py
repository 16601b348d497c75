"""A dragged point as evidence of the patient's shape.

What was learnt of its branch came from the wrong vessel, so that is forgotten. What then still parts the branch from
the point is an error of the tree itself, which the smooth fields may be unable to express, so the tree's own shape
takes it. Every later prediction and search starts from there, and the images go on correcting it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.intervention.routes import Routes
from guidance.coronary.model import state
from guidance.coronary.track import Track
from guidance.errors import Refusal
from guidance.estimation.window import Transition
from guidance.geometry.curves import unit
from guidance.messages import DragPoint

ABOVE_MM, BELOW_MM = 40.0, (25.0, 65.0)  # along its branch: what goes with the point, wholly and then less and less
NEAR_MM, STRETCH = 20.0, 0.3  # of the neighbours that it is placed by; their resistance to stretching and turning
LEAST_HELD = 10


def drag(hypotheses: Hypotheses, dragged: DragPoint, earlier: Sequence[DragPoint]) -> Callable[[], None]:
    """Points that were dragged `earlier` stay where they are. Returns what undoes it."""
    leader, vessels = hypotheses.leader, hypotheses.vessels
    if not leader or dragged.view >= len(leader.views):
        raise Refusal("nothing is being followed in that view now")
    point, by_mm = dragged.points[dragged.row], dragged.to_mm - dragged.drawn_mm[dragged.row]
    share = _shares(Routes(vessels.anatomy), point, [each.points[each.row] for each in earlier])
    direction, was_mm = unit(by_mm), _expected_mm(leader, dragged.view)

    # The frame may be an earlier one, so the point is placed by its neighbours, which beat and breathe with it.
    rows = np.flatnonzero(share[dragged.points] == 0)
    if len(rows) < LEAST_HELD:
        raise Refusal("the whole tree would go with that point; start again instead")
    carried_mm = (
        _interpolating(dragged.drawn_mm[rows] - dragged.to_mm) @ (was_mm[dragged.points] - dragged.drawn_mm)[rows]
    )
    due_mm = (dragged.to_mm + carried_mm - was_mm[point]) @ direction

    free, projection = share[vessels.nodes] > 0, leader.views[dragged.view].projection
    unlearning, before = hypotheses.model.unlearning(~free), leader.smoother.window.shared.copy()
    _revise(hypotheses, free, unlearning)
    leader = hypotheses.tracks[0]
    forgotten = before - leader.smoother.window.shared
    due_mm -= (_expected_mm(leader, dragged.view) - was_mm)[point] @ direction
    bend_mm = np.outer(share, np.linalg.pinv(projection.plane) @ direction * due_mm / projection.gain[point])
    _bend(hypotheses, bend_mm)

    def undo() -> None:
        _revise(hypotheses, free, Transition(np.eye(len(before)), forgotten, unlearning.noise), searches=False)
        _bend(hypotheses, -bend_mm)

    return undo


def _shares(routes: Routes, point: int, pinned: Sequence[int]) -> Floats:
    """By point: how much of the drag it takes. A side branch goes with its fork."""
    own = np.flatnonzero(routes.branch == routes.branch[point])
    beyond_mm = routes.along_mm[own] - routes.along_mm[point]
    others_mm = beyond_mm[np.isin(own, pinned) & (np.abs(beyond_mm) > 5)]
    first_mm = others_mm[others_mm < 0].max(initial=max(beyond_mm[0], -ABOVE_MM))
    last_mm = others_mm[others_mm > 0].min(initial=BELOW_MM[1])
    shares = np.zeros(len(routes.branch))
    shares[own] = np.interp(beyond_mm, (first_mm, 0, last_mm * BELOW_MM[0] / BELOW_MM[1], last_mm), (0, 1, 1, 0))
    for later in range(own[-1] + 1, len(shares)):
        shares[later] = shares[routes.before[later]] * (routes.before[later] >= 0)
    return shares


def _expected_mm(track: Track, view: int) -> Floats:
    projection, window = track.views[view].projection, track.smoother.window
    coefficients = projection.predict(window.shared, window.newest, np.zeros(state.BEAT.stop))[0]
    return projection.rest_mm + projection.basis @ coefficients.reshape(-1, 2)


def _interpolating(offsets_mm: Floats) -> Floats:
    """Weights that give the move of the origin from the moves of these points, by a local affine fit."""
    nearness = np.exp(-np.linalg.norm(offsets_mm, axis=1) / NEAR_MM)
    basis = np.c_[np.ones(len(nearness)), offsets_mm / NEAR_MM]
    weighted = basis.T * nearness / nearness.sum()
    return np.linalg.solve(weighted @ basis + np.diag([1e-9, STRETCH, STRETCH]), weighted)[0]


def _revise(hypotheses: Hypotheses, free: Mask, change: Transition, searches: bool = True) -> None:
    if searches:
        hypotheses.memory.revise(change)
    if hypotheses.leader:
        # Its rivals are out of date, and so is any roadmap that was being drafted from it.
        hypotheses.tracks = [leader := hypotheses.leader.copy()]
        leader.smoother.revise(change)
        leader.views = tuple(
            replace(own, filling=own.filling.without(np.flatnonzero(free)), rest=0.0) for own in leader.views
        )
        hypotheses.memory.trust(leader.smoother)


def _bend(hypotheses: Hypotheses, by_mm: Floats) -> None:
    hypotheses.vessels.bent_mm += by_mm
    for own in hypotheses.leader.views if hypotheses.leader else ():
        own.projection.bend(by_mm)
