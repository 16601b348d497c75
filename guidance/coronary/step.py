"""A track's reading of one frame. It is what gets drawn, and then what the track learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from guidance.arrays import Floats
from guidance.coronary.coasting.catheter import Measurement
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.sensing.observation import Instant, Observation
from guidance.coronary.trust.corridor import Doubts, doubts
from guidance.coronary.trust.identity import Identity
from guidance.estimation.gaussian import Gaussian
from guidance.estimation.window import Transition


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the tree is in one view."""

    view: Observation
    projection: Projection
    expected: Gaussian  # over the state and the coefficients, given the landmarks but not yet the vessels
    rest_variance: Floats
    landmarks: Sequence[Measurement]
    fit: Fit | None  # if vessels are seen
    filling: Filling

    @property
    def state_size(self) -> int:
        return len(self.expected.mean) - len(self.rest_variance)

    @property
    def coefficients(self) -> Floats:
        return self.fit.shape.coefficients if self.fit else self.expected.mean[self.state_size :]

    @cached_property
    def doubts(self) -> Doubts:
        assert self.fit
        return doubts(self.view, self.fit)

    @cached_property
    def state(self) -> Floats:
        """After one Kalman step, from which the window starts."""
        size, expected = self.state_size, self.expected
        if not self.fit:
            return expected.mean[:size]
        surprise = self.fit.prior.information @ (self.coefficients - self.fit.prior.mean)
        return expected.mean[:size] + expected.covariance[:size, size:] @ surprise


@dataclass(frozen=True, eq=False)
class Step:
    instant: Instant  # with all that has happened since the last frame that entered the window
    since_s: float  # the frame before, whether that did or not
    rhythm: Rhythm
    transition: Transition
    placements: tuple[Placement, ...]
    identity: Identity
    score: float  # log odds of the frame, with the tree here and without it

    @property
    def evidence(self) -> float:
        """The score without the prior's part."""
        return sum(placement.fit.association.evidence for placement in self.placements if placement.fit)

    @property
    def tracking(self) -> bool:
        return any(placement.fit for placement in self.placements)
