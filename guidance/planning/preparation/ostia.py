"""Which of a skeleton's openings are the coronary ostia."""

import math
from itertools import product

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.geometry.curves import angle_deg, unit
from guidance.planning.preparation.openings import Opening

MIN_OSTIUM_MM = 0.8  # radius
# The right ostium lies a third of the way round the aortic root from the left one, and the root is tilted. Each pair
# is a usual value and its spread: the distance in the axial plane, the bearing from anterior to right, and the drop.
ACROSS_MM, BEARING_DEG, DROP_MM = (33.0, 8.0), (28.0, 20.0), (13.0, 8.0)
MOST_ODDNESS = 14.0
FREE_WALL_MM = (20, -12, -42)  # from the left ostium: what lies left of, behind and above this
PROXIMAL_MM, FACING_MM = 25.0, 35.0


def ostium_pairs(
    points_mm: Floats, radius_mm: Floats, piece: Ints, ranked: list[tuple[float, Opening]]
) -> list[tuple[Opening, Opening]]:
    """Openings that lie as the left and right ostia do on an aortic root, likeliest first.

    They face each other much as the ends of an occlusion do, so must be known before any gap is bridged.
    """
    wide = sorted((pair for pair in ranked if pair[1].radius_mm > MIN_OSTIUM_MM), key=lambda pair: -pair[0])[:60]
    widest_mm = max((end.radius_mm for _, end in wide), default=0)
    lefts, rights, faced = [], [], {}
    for rank, opening in wide:
        offsets, own = points_mm - points_mm[opening.node], piece == piece[opening.node]
        near = own & (np.linalg.norm(offsets, axis=1) < PROXIMAL_MM)
        course = unit(radius_mm[near] ** 3 @ offsets[near])
        ahead = (np.linalg.norm(offsets, axis=1) < FACING_MM) & (radius_mm > 0.75 * opening.radius_mm) & ~own
        faced[opening] = set(piece[ahead][angle_deg(offsets[ahead], opening.outward) < 45].tolist())
        # Whatever is occluded, a left tree starts wide and at the top, and reaches the free wall or the apex.
        if (
            course[0] > 0.1
            and course[2] < 0.5
            and rank > max(other for other, end in wide if own[end.node]) - 0.45
            and opening.radius_mm > 0.5 * widest_mm
            and ((offsets > FREE_WALL_MM).all(axis=1).any() or np.linalg.norm(offsets[own], axis=1).max() > 70)
            and all(offsets[end.node, 2] < 25 for _, end in wide if end.radius_mm > 0.7 * widest_mm)
        ):
            lefts.append((rank, opening, course))
        if course[0] + course[1] < 0.4:
            rights.append((rank, opening, course))
    pairs = []
    for (left_rank, left, left_course), (right_rank, right, right_course) in product(lefts, rights):
        x, y, z = chord = points_mm[right.node] - points_mm[left.node]
        usual, spread = np.transpose([ACROSS_MM, BEARING_DEG, DROP_MM])
        oddness = ((((math.hypot(x, y), math.degrees(math.atan2(-x, -y)), -z) - usual) / spread) ** 2).sum()
        # The aorta lies between them, so neither artery heads for the other, as one does for its own far part.
        apart = min(angle_deg(chord, left_course), angle_deg(-chord, right_course)) > 62
        if oddness < MOST_ODDNESS and apart and math.hypot(x, y) > ACROSS_MM[0] / 2:
            # An ostium faces the aorta. An opening that faces a wide vessel is more likely one end of a gap.
            gaps = sum(bool(faced[one] - {piece[other.node]}) for one, other in ((left, right), (right, left)))
            pairs.append((left_rank + right_rank - 0.04 * oddness - gaps, left, right))
    return [(left, right) for _, left, right in sorted(pairs, key=lambda pair: -pair[0])]
