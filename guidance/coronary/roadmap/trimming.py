"""Shows only those stretches of a roadmap that later frames bear out.

One picture cannot tell a vessel from spilt contrast, a chance chain of texture or the edge of a bone, but a vessel is
still under its line when the heart has moved on. The whole roadmap stays tracked, so trimming loses nothing learnt.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats, Mask
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.sensing.scene import Sight
from guidance.imaging.ridges import Level
from guidance.records import Anatomy, AnatomyBranch, Estimate

LEAST_HEIGHT = 0.3  # of the tree's median, for a point to count as lying on a line
FULL = 0.5  # a frame is heard while the tree is this dark beside its darkest
HEARD_FOR_S = 3.0  # a few beats; later frames would bring the wash-out, and change nothing else
TRUST = 0.7  # what the picture that it was taken from counts for, in frames
EVEN_SHARE = 0.65  # of the frames, to keep a point
TRUNK_MM = 1.0  # wider vessels overlap, so one steep side is enough for them
EDGE_MM = 3.0
BRANCH_COST, PIECE_COST = 1.2, 3.0


class Piece(NamedTuple):
    branch: int
    points: slice


class Trimmer:
    def __init__(self, vessels: Vessels) -> None:
        self._vessels, count = vessels, len(vessels.points_mm)
        self._upstream = np.arange(count) - 1
        for branch, span in zip(vessels.tree.branches, vessels.spans, strict=True):
            self._upstream[span.start] = -1
            if branch.parent >= 0:
                above = vessels.spans[branch.parent]
                gaps_mm = np.linalg.norm(vessels.points_mm[above] - branch.points_mm[0], axis=1)
                self._upstream[span.start] = above.start + gaps_mm.argmin()
        self._hits, self._looks = np.full((2, count), TRUST)
        self._frames, self._heard_s, self._darkest = 0, 0.0, 0.0
        self._publish(np.ones(count, bool))

    def hear(self, result: Estimate, sight: Sight, step_s: float) -> None:
        """Take the whole roadmap as it was drawn on a frame."""
        if self._heard_s > HEARD_FOR_S or result["state"] != "tracking":
            return
        points_px, evidence = np.vstack([line["points_px"] for line in result["views"][0]["branches"]]), sight.evidence
        points_mm = evidence.image.mm_from_px(points_px)
        in_view = ((points_mm > EDGE_MM) & (points_mm < evidence.image.size_mm - EDGE_MM)).all(1)
        heights, steeper = np.sort(self._falls(points_mm, evidence.levels[0]), axis=0)
        usual = float(np.median(heights[in_view])) if in_view.any() else 0.0
        self._darkest = max(self._darkest, usual)
        if usual <= FULL * self._darkest:
            return
        overlapping = (self._vessels.point_radius_mm > TRUNK_MM) & (steeper > 1.5 * usual) & (heights > -0.2 * usual)
        self._hits += in_view & (overlapping | (heights > LEAST_HEIGHT * usual))
        self._looks += in_view
        self._frames, self._heard_s = self._frames + 1, self._heard_s + step_s
        if (self._frames + 1).bit_count() == 1 or self._heard_s > HEARD_FOR_S:  # ever more seldom
            kept = _most_prize(self._hits / self._looks - EVEN_SHARE, self._upstream.tolist())
            if kept.any() and (kept != self._kept).mean() > 0.02:
                self._publish(kept)

    def cut(self, branches: list[Any]) -> list[Any]:
        """From a record for each branch of the whole roadmap to one for each piece that is shown."""
        return [
            {name: values[piece.points] if isinstance(values, np.ndarray) else values for name, values in whole.items()}
            | {"branch": index}
            for index, piece in enumerate(self._pieces)
            for whole in [branches[piece.branch]]
        ]

    def _falls(self, points_mm: Floats, level: Level) -> Floats:
        """(2, points): how far the attenuation falls on each side of each point."""
        steps = np.diff(points_mm, axis=0, prepend=points_mm[:1], append=points_mm[-1:])
        steps[1:-1][np.diff(self._vessels.branch) != 0] = 0
        normal = (steps[1:] + steps[:-1])[:, ::-1] * [-1, 1]
        normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-9
        aside_mm = np.array([0, 1, 1, -1, -1])[:, None] * self._vessels.point_radius_mm + [
            [0],
            [0.7],
            [1.9],
            [-0.7],
            [-1.9],
        ]
        at = ((points_mm + aside_mm[..., None] * normal) / level.pixel_mm).astype(np.float32)
        profile = cv2.remap(level.smooth, at[..., 0], at[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return profile[0] - profile[1:].reshape(2, 2, -1).min(1)

    def _publish(self, kept: Mask) -> None:
        vessels, whole = self._vessels, self._vessels.anatomy
        self._kept, self.length_mm = kept, float(kept.mean()) * vessels.tree.length_mm
        self._pieces: list[Piece] = []
        piece_of = np.full(len(kept) + 1, -1)
        branches: list[AnatomyBranch] = []
        for index, span in enumerate(vessels.spans):
            for first, end in np.flatnonzero(np.diff(np.r_[False, kept[span], False])).reshape(-1, 2).tolist():
                if end - first > 1:
                    own = slice(span.start + first, span.start + end)
                    parent = int(piece_of[self._upstream[own.start]])
                    piece_of[own] = len(branches)
                    self._pieces.append(Piece(index, slice(first, end)))
                    name, radius_mm = f"vessel {len(branches) + 1}", vessels.point_radius_mm[own].round(3)
                    branches.append(
                        AnatomyBranch(
                            name=name, points_mm=vessels.points_mm[own].round(3), parent=parent, radius_mm=radius_mm
                        )
                    )
        self.anatomy = Anatomy(
            type="anatomy", id=f"{whole['id']}-{self._frames}", source="angiogram", branches=branches
        )


def _most_prize(prize: Floats, upstream: list[int]) -> Mask:
    """The points to keep, when each branch and each loose piece has a cost. Upstream points come first."""
    if_kept, if_not = [*prize.tolist(), 0.0], [0.0] * (len(prize) + 1)
    joining = [0.0 if above == point - 1 else BRANCH_COST for point, above in enumerate(upstream)]
    for point in reversed(range(len(prize))):
        if_kept[upstream[point]] += max(if_kept[point] - joining[point], if_not[point])
        if_not[upstream[point]] += max(if_kept[point] - PIECE_COST, if_not[point])
    kept = [False] * (len(prize) + 1)
    for point, above in enumerate(upstream):
        kept[point] = if_kept[point] - (joining[point] if kept[above] else PIECE_COST) > if_not[point]
    return np.array(kept[:-1])
