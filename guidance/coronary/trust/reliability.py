"""From how a fit looks to how far it can be believed.

A small residual proves little, since a wrong tree can be bent onto any vessel. Reliability is therefore the product of
two chances: that this is the right tree on the right vessels, and that, being so, it lies within 2 mm of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.fitting.matching import upstream_of
from guidance.coronary.sensing.evidence import Evidence
from guidance.coronary.trust import calibration


class Signs(NamedTuple):
    """What tells a right fit from a wrong one."""

    length: float  # log of the matched length of new vessel
    coverage: float  # the share of the tree in view that is matched
    explained: float  # the share of the new, dark lines in the image that the tree lies on
    gaps: float  # the share of the tree between the ostium and its last matches that is not matched
    misfit: float  # log RMS residual, in units of what the matches' noise explains
    strain: float  # log of how far the shape has been bent from the prior
    kink: float  # log RMS of the local distortion of the CT's shape, less posture and even contraction
    in_view: float  # the share of the tree inside the image
    patchiness: float  # log of how unevenly dark the lines are, once the CT's radii are allowed for


SIGNS_FAVOUR = np.array([1, 1, 1, -1, -1, -1, -1, 1, -1])  # whether more of each speaks for a fit or against it


def read_signs(fit: Fit, evidence: Evidence, bent: float) -> Signs:
    """`bent` is the squared Mahalanobis distance of the patient's learnt shape from the prior."""
    step_mm = fit.shape.projection.vessels.step_mm
    voice = fit.shape.clear * (1 - 0.8 * fit.crowded) * ~fit.part.inferred
    # A tree that is not being injected just now is no sign either way.
    lit = np.bincount(fit.part.group, fit.matched)
    voice = voice * (lit >= 0.2 * lit.max())[fit.part.group]
    weight = voice * np.clip(fit.part.radius_mm, 0.5, 1.5)
    found = np.minimum(fit.matched / np.maximum(fit.shape.clear, 0.05), 1)
    upstream = weight * upstream_of(found * fit.filled, fit.part.parent)
    ridges = evidence.ridges
    dark = np.flatnonzero(evidence.fresh_mm)
    mass = evidence.fresh_mm[dark] * ridges.height[dark]
    lying = fit.filled > 0.5
    on_tree = _near(
        ridges.position_mm[dark], fit.shape.at_mm[lying], fit.part.radius_mm[lying] * 0.5 + 0.4 + step_mm / 2
    )
    own = fit.matched * voice + 1e-9
    contrast = np.log(np.maximum(fit.strength, 0.05 * max(fit.strength.max(), 1e-5)))
    steps = np.square(contrast - contrast[fit.part.parent[fit.part.parent]])
    both = own * own[fit.part.parent[fit.part.parent]] * (fit.part.parent > 0) + 1e-9
    projected, root = fit.shape.projection.of(fit.part), np.sqrt(own)[:, None]
    affine, moved_mm = projected.node_basis[:, :4], fit.shape.at_mm - projected.rest_mm[fit.part.point]
    bend_mm = moved_mm - affine @ np.linalg.lstsq(root * affine, root * moved_mm, rcond=1e-4)[0]
    kink_mm2 = np.square(bend_mm - bend_mm[fit.part.parent[fit.part.parent]]).sum(axis=1)
    signs = Signs(
        length=np.log(np.clip(fit.matched_mm, 10, 250) / 100),
        coverage=found @ weight / (weight.sum() + 1e-9),
        explained=mass @ on_tree / (mass.sum() + 1e-9),
        gaps=upstream @ (1 - found) / (upstream.sum() + 1e-9),
        misfit=0.5 * np.log(own @ fit.residual_mm**2 / own.sum() / 0.2**2 + 0.3),
        strain=np.log(max(bent, fit.strain) / 60 + 0.3),
        kink=0.5 * np.log(both @ kink_mm2 / both.sum() / (0.2 * step_mm) ** 2 + 0.1),
        in_view=float(np.mean(fit.shape.clear > 0)),
        patchiness=0.5 * np.log(both @ steps / both.sum() + 0.01) + 1,
    )
    if fit.shape.projection.vessels.source == "ct":
        return signs
    # A roadmap is this patient's for certain, and being flat it has to bend to follow a solid heart.
    return signs._replace(kink=min(signs.kink, -0.6), strain=min(signs.strain, -0.7))


def plainer(best: Signs, now: Signs) -> Signs:
    """The least distorted frame that shows about as much as any. The right tree needs no bending at the CT's phase."""
    fuller = now.length > best.length + 0.25
    return now if fuller or (now.kink < best.kink and now.length > best.length - 0.1) else best


def terms(features: Floats) -> Floats:
    """An identity's features, and two that tell only past a point: distortion over a long match, and wide gaps."""
    length, gaps = features[..., Signs._fields.index("length")], features[..., Signs._fields.index("gaps")]
    distorted = np.clip(length + 0.9, 0, 1.5) * np.maximum(features[..., -1] + 0.3, 0)
    return np.concatenate([features, np.stack([distorted, np.maximum(gaps - 0.25, 0)], axis=-1)], axis=-1)


class Identity:
    """The chance that a lock is right, from the signs of its frames so far."""

    def __init__(self) -> None:
        self._usual = np.zeros(len(Signs._fields))
        self.features = np.zeros(2 * len(Signs._fields) + 2)
        self._most_mm = self._watched_s = 0.0
        self._plainest = Signs(*[-np.inf] * len(Signs._fields))
        self.log_odds = -np.inf

    def update(self, signs: Sequence[Signs], contrast_mm: float, step_s: float) -> None:
        """`contrast_mm` is the length of vessel on show, matched or not. Washing out is no sign against a lock."""
        self._most_mm = max(self._most_mm * (1 - step_s / 60), contrast_mm)
        say = min(max(3.5 * contrast_mm / (self._most_mm + 1e-9) - 2, 0), 1)
        now = np.mean(signs, axis=0)
        now[0] += np.log(len(signs))  # lengths add up over views
        self._usual += (say * min(step_s / 0.25, 0.6) if self._watched_s else 1) * (now - self._usual)
        self._watched_s += step_s * say
        recent = say * now + (1 - say) * self._usual
        self._plainest = plainer(self._plainest, Signs(*recent))
        self.features = np.r_[self._usual, recent, np.log(min(self._watched_s, 1.0) + 0.03), self._plainest.kink]
        self.log_odds = float(calibration.IDENTITY[0] + terms(self.features) @ calibration.IDENTITY[1:])

    @property
    def explained(self) -> float:
        """The share of the image's new lines that the tree lay on when last judged."""
        return float(self.features[len(Signs._fields) + Signs._fields.index("explained")])

    @property
    def chance(self) -> float:
        return float(expit(self.log_odds))


def first_impression(signs: Signs) -> float:
    """The log odds that a fit is right, from one frame alone."""
    identity = Identity()
    identity.update([signs], 1.0, 1 / 15)
    return identity.log_odds


def within_2mm(spread_mm: float, law: Floats) -> float:
    """The chance of an RMS error under 2 mm, given the RMS error that the covariance predicts."""
    return float(expit(law[0] + law[1] * np.log(spread_mm)))


def foreseen_within_2mm(spread_mm: float) -> float:
    """The same for a tree that is placed without its vessels, whose error is mostly a shift in two directions.

    It takes the covariance at its word. A law fitted on the phantom, whose heart is steadier, promises more.
    """
    return float(-np.expm1(-((2 / spread_mm) ** 2)))


@kernel
def _near(points_mm: Floats, nodes_mm: Floats, reach_mm: Floats) -> Floats:
    near, xs, ys = np.zeros(len(points_mm)), nodes_mm[:, 0].copy(), nodes_mm[:, 1].copy()
    for i in range(len(near)):
        count = 0
        for j in range(len(xs)):
            count += (xs[j] - points_mm[i, 0]) ** 2 + (ys[j] - points_mm[i, 1]) ** 2 < reach_mm[j] ** 2
        near[i] = count > 0
    return near
