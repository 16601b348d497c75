"""Measured points that were misnumbered, or are of another side or unit, give a shape that only looks certain."""

from scipy.special import chdtri

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.models.shape import ShapeModel

IMPLAUSIBLE_SD = 7.0


def placed_if_plausible(model: ShapeModel, indices: Ints, points_mm: Floats, covariances: Floats) -> ShapeModel:
    """As `ShapeModel.placed_on`, but it refuses points that no likely shape would give."""
    prior = model.posed_near(indices, points_mm, covariances)
    # Twice what a Gaussian allows once in 10,000 times, since real people have heavier tails.
    strange = prior.misfit(indices, points_mm, covariances) > 2 * chdtri(3 * len(indices) - 6, 1e-4)
    if strange or abs(prior.coefficients(indices, points_mm, covariances)).max() > IMPLAUSIBLE_SD:
        raise Refusal("the points fit no shape of this model; check their numbers, units, noise and side")
    return prior.condition(indices, points_mm, covariances)
