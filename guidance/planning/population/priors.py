"""A heartbeat prior for one patient's coronaries, borrowed from the nearest heart-surface landmarks.

Baka (2012), section 7.2. Trees do not correspond between people, but the surfaces that they lie on do.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.geometry.pose import best_fit, transform
from guidance.geometry.tree import Tree, TreeMotion
from guidance.planning.population.cycle import PHASES, HeartCycle, periodic, standard_phase
from guidance.planning.population.hearts import Population
from guidance.planning.population.motion import NEED_SHAPE, motion_model
from guidance.planning.population.placement import heart_under

STEP_MM = 2.4
NEIGHBOURS, REACH_MM = 30, 4.0
FARTHEST_MM = 12.0  # the median gap between vessels and landmarks past which they are not of one heart


class OffTheHeart(Refusal):
    """The tree does not lie on the surfaces given. Whoever read them can name their file."""


def static_prior(tree: Tree) -> TreeMotion:
    points = tree.resampled(STEP_MM).points_mm
    return _fixed(points, np.zeros((PHASES, *points.shape)))


def own_prior(tree: Tree, cycle: HeartCycle, ct_time: float = 0.0) -> TreeMotion:
    """From the patient's own 4D CT. `ct_time` is the share of the beat at which the tree was taken."""
    points, heart = tree.resampled(STEP_MM).points_mm, periodic(cycle.points_mm, ct_time)
    lenders = Lenders.of(points, heart)
    return _fixed(points, lenders.lend((cycle.retimed().points_mm - heart)[:, lenders.landmarks]))


def population_prior(
    kind: str, tree: Tree, population: Population, heart_mm: Floats | None = None, ct_time: float = 0.0
) -> TreeMotion:
    """`kind` is mean, predicted, statistical or conditional; `heart_mm` is the model's landmarks in the tree's CT.

    Without them a heart is fitted under the tree. That is enough to borrow from, but not to predict from.
    """
    points = tree.resampled(STEP_MM).points_mm
    if heart_mm is None:
        if kind in NEED_SHAPE:
            raise Refusal(f"the {kind} prior needs the patient's heart surface")
        heart_mm = heart_under(points, population.shapes_mm(ct_time), population.faces)
    lenders = Lenders.of(points, heart_mm)
    near_mm = heart_mm[lenders.landmarks]
    shapes, motions = [], []
    for cycle in population.cycles_mm[:, :, lenders.landmarks]:
        shape = periodic(cycle, standard_phase(ct_time, population.systole))
        ct_from_model = best_fit(shape, near_mm)
        shapes.append(transform(ct_from_model, shape))
        motions.append(lenders.lend(cycle - shape) @ ct_from_model[:3, :3].T)
    return TreeMotion(points, *motion_model(kind, np.array(shapes), np.array(motions), near_mm))


def _fixed(points_mm: Floats, motion_mm: Floats) -> TreeMotion:
    return TreeMotion(points_mm, motion_mm, np.empty((0, *motion_mm.shape)))


@dataclass(frozen=True, eq=False)
class Lenders:
    """The landmarks near a tree, and each one's share in each tree point's motion (equations 7.1 to 7.3)."""

    landmarks: Ints
    shares: csr_array  # (tree points, landmarks)

    @classmethod
    def of(cls, points_mm: Floats, heart_mm: Floats, farthest_mm: float = FARTHEST_MM) -> "Lenders":
        gaps_mm, nearest = KDTree(heart_mm).query(points_mm, min(NEIGHBOURS, len(heart_mm)))
        if (gap_mm := np.median(gaps_mm[:, 0])) > farthest_mm:
            raise OffTheHeart(f"the coronaries lie {gap_mm:.0f} mm off this heart; are both from one CT, in LPS?")
        weights = np.exp((gaps_mm[:, :1] - gaps_mm) / REACH_MM)
        weights /= weights.sum(axis=1, keepdims=True)
        landmarks, columns = np.unique(nearest.ravel(), return_inverse=True)
        return cls(landmarks, csr_array((weights.ravel(), columns, np.arange(0, weights.size + 1, weights.shape[1]))))

    def lend(self, motion_mm: Floats) -> Floats:
        """(phases, landmarks, 3) to (phases, tree points, 3)."""
        return np.array([self.shares @ phase for phase in motion_mm])
