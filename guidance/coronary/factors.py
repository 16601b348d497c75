"""What a frame's vessels and landmarks tell the window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.model import state
from guidance.coronary.model.projection import lift, predict
from guidance.coronary.sensing.observation import Observation
from guidance.coronary.step import Placement
from guidance.estimation.gaussian import inverse
from guidance.estimation.window import Normal

INDEPENDENCE = 0.07  # an image's errors repeat in its neighbours, so each counts for this much in what is learnt


@dataclass(frozen=True, eq=False)
class VesselFactor:
    """One view's fit. It keeps the view, so that it can be associated again while it is in the window."""

    view: Observation
    fit: Fit
    lead: Floats
    rest_variance: Floats

    @cached_property
    def _without_rest(self) -> tuple[Floats, Floats, Floats]:
        """Information and potential with the frame's own `rest` integrated out, and the information in 3D."""
        projection = self.fit.shape.projection
        stiffness, plane = (
            1 / (self.rest_variance + self.fit.surprised * projection.model.surprise_variance),
            projection.plane,
        )
        softened = inverse(INDEPENDENCE * self.fit.pull.information + np.diag(stiffness))
        information = np.diag(stiffness) - softened * np.outer(stiffness, stiffness)
        potential = stiffness * (softened @ (INDEPENDENCE * self.fit.pull.potential))
        return information, potential, lift(lift(information, plane).T.copy(), plane)

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        projection = self.fit.shape.projection
        layout: tuple[Ints, Floats, Floats, int] = (
            projection.model.starts,
            projection.plane,
            projection.by_table,
            projection.table.start,
        )
        terms = normal.shared.T, normal.cross, normal.frame, normal.shared_gradient, normal.frame_gradient
        information, potential, in_space = self._without_rest
        _add_terms(information, potential, in_space, shared, frame, self.lead, *layout, *terms)


@dataclass(frozen=True, eq=False)
class StateFactor:
    """A linear measurement of the frame's state alone. Landmarks move the tree, but teach nothing of the patient."""

    rows: Floats
    observed: Floats
    noise: Floats

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        weighted = np.linalg.solve(self.noise, self.rows).T
        normal.frame[:] += weighted @ self.rows
        normal.frame_gradient[:] += weighted @ (self.observed - self.rows @ frame)


def factors(placement: Placement, beat: state.Beat, shared: Floats, frame: Floats) -> list[VesselFactor | StateFactor]:
    """Of one view, for a frame whose state is about `frame`."""
    ahead, size, projection = lead(beat, placement.view), len(frame), placement.projection
    made: list[VesselFactor | StateFactor] = []
    if placement.fit:
        made.append(VesselFactor(placement.view, placement.fit, ahead, placement.rest_variance))
    for rows, observed, noise, _ in placement.landmarks:
        coefficients, _, by_frame = projection.predict(shared, frame, ahead)
        on_state, on_tree = rows[:, :size], rows[:, size:]
        observed = observed - on_tree @ (coefficients - by_frame @ frame)
        made.append(
            StateFactor(
                on_state + on_tree @ by_frame, observed, noise + (on_tree * placement.rest_variance) @ on_tree.T
            )
        )
    return made


def lead(beat: state.Beat, view: Observation) -> Floats:
    """How far the beat has gone on between the first view's frame and this one's."""
    return beat.rates * view.delay_s


@kernel
def _add_terms(
    information: Floats,
    potential: Floats,
    in_space: Floats,
    shared: Floats,
    frame: Floats,
    lead: Floats,
    starts: Ints,
    plane: Floats,
    by_table: Floats,
    table: int,
    upper: Floats,
    cross: Floats,
    on_frame: Floats,
    shared_gradient: Floats,
    frame_gradient: Floats,
) -> None:
    """Every field enters as its weight times the same basis, so the shared terms are scaled copies of one block."""
    predicted, weights, by_frame = predict(shared, frame, lead, starts, plane, by_table, table)
    # The last row is the pull of the image; the others couple it to the frame's state.
    rows = np.empty((len(frame) + 1, len(predicted)))
    for j in range(len(predicted)):
        rows[-1, j] = potential[j]
        for i in range(len(predicted)):
            rows[-1, j] -= information[j, i] * predicted[i]
    np.dot(by_frame.T, information, rows[:-1])
    products, lifted = rows @ by_frame, lift(rows, plane)
    for k in range(len(frame)):
        frame_gradient[k] += products[-1, k]
        for j in range(len(frame)):
            on_frame[k, j] += products[k, j]
    for field in range(len(weights)):
        for i in range(starts[field + 1] - starts[field]):
            row = starts[field] + i
            for other in range(field, len(weights)):
                first = i if other == field else 0
                source, target = in_space[i, first:], upper[row, starts[other] + first : starts[other + 1]]
                weight = weights[field] * weights[other]
                for j in range(len(target)):
                    target[j] += weight * source[j]
        for k in range(len(frame) + 1):
            target = (shared_gradient if k == len(frame) else cross[k])[starts[field] : starts[field + 1]]
            for j in range(len(target)):
                target[j] += weights[field] * lifted[k, j]
