"""A guide wire as a hint of where its vessel lies, for as long as it runs where the vessel is expected.

It corrects one frame's overlay and nothing else: the window never hears of it, and the corridor does not narrow. So a
wire that leaves the vessel cannot take the tree along, by steps however small.
"""

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting.filling import filled_chance
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import Observation
from guidance.estimation.gaussian import Gaussian
from guidance.imaging.sampling import sampled

ACROSS_MM = np.linspace(-1.75, 1.75, 8)
ALONG_MM = np.array([-1.5, 0, 1.5])  # a wire that only crosses the vessel is not there at all three
LEAST_PROBABILITY = 0.15
LYING_MM, LYING_PER_RADIUS = 0.6, 0.6  # a wire cuts corners, and neighbouring nodes err alike


def drawn_to_wire(view: Observation, shape: Shape, prior: Gaussian) -> Floats:
    """The coefficients, from those of `shape`, which is at the prior's mean."""
    maps, normal = view.features.maps, shape.normal[:, None, None]
    at_mm = (
        shape.at_mm[:, None, None] + ACROSS_MM[:, None, None] * normal + ALONG_MM[:, None] * normal[..., ::-1] * [1, -1]
    )
    wire = sampled(np.maximum(maps.wire, maps.catheter), view.cells(at_mm)).mean(axis=2)
    peak, best = wire.argmax(axis=1), wire.max(axis=1)
    found = (best > LEAST_PROBABILITY) & (peak > 0) & (peak < len(ACROSS_MM) - 1) & (shape.clear > 0.5)
    if not found.any():
        return prior.mean
    part, weight = shape.part, np.maximum(wire - best[:, None] / 2, 0) + 1e-9
    along = filled_chance(np.where(found, 1.5, -0.6), part.parent, np.where(part.parent < 0, 0.5, 1e-3))[0]
    precision = along * found * (part.along_mm > 5) / (LYING_MM + LYING_PER_RADIUS * shape.radius_mm) ** 2
    return shape.pull(weight @ ACROSS_MM / weight.sum(axis=1), precision).solve(prior)
