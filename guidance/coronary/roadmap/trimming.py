"""Shows only those stretches of a roadmap that later frames bear out.

One picture cannot tell a vessel from spilt contrast, a chance chain of texture or the edge of a bone, but a vessel is
still under its line when the heart has moved on. The whole roadmap stays tracked, so trimming loses nothing learnt.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Mask
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.roadmap.known import APART_MM, SAME_MM
from guidance.coronary.sensing.scene import Sight
from guidance.imaging.ridges import TEXTURE_BLOCK, Level
from guidance.records import Anatomy, AnatomyBranch, Estimate

# To count as lying on a line, a point must stand this high beside the tree's darker vessels and beside the noise.
LEAST_HEIGHT, LEAST_SALIENCE = 0.14, 8.0
FULL = 0.6  # a frame is heard while the contrast is this much of its peak
HEARD_FOR_S = 3.0  # a few beats; later frames would change nothing
TRUST = 0.7  # what the picture that it was taken from counts for, in frames
EVEN_SHARE = 0.65  # of the frames, to keep a point
JUDGE_EVERY = 4  # frames
MOST_INHERITED = 8.0  # frames
# A new stretch starts with this many misses, by the age of the roadmap that it joins: a late one has little time left
# in which to show how it beats.
PROBATION = ((0.8, 3.8), (0.7, 3.7))
TRUNK_MM = 1.0  # wider vessels overlap, so one steep side is enough for them
EDGE_MM = 3.0
BRANCH_COST, PIECE_COST = 1.2, 3.0


class Piece(NamedTuple):
    branch: int
    points: slice


class Record(NamedTuple):
    """How each point of a roadmap has fared, and where it lay in one frame."""

    points_mm: KDTree
    hits: Floats
    looks: Floats
    peak_rise: float
    age_s: float  # for which it and its forebears have been heard

    def share_new(self, points_mm: Floats) -> float:
        return float((self.points_mm.query(points_mm)[0] > APART_MM).mean())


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
        self._frames, self._heard_s, self._inherited_s, self._peak_rise = 0, 0.0, 0.0, 0.0
        self.closed = False
        self._publish(np.ones(count, bool))

    def record(self, result: Estimate, sight: Sight) -> Record:
        age_s = self._inherited_s + self._heard_s
        return Record(KDTree(_drawn_mm(result, sight)), self._hits.copy(), self._looks.copy(), self._peak_rise, age_s)

    def inherit(self, record: Record, points_mm: Floats) -> None:
        """Take over an earlier roadmap's record where it lay on this one, whose points in that frame are given."""
        gap_mm, nearest = record.points_mm.query(points_mm)
        share = (gap_mm < SAME_MM) * np.minimum(MOST_INHERITED / record.looks[nearest], 1)
        self._hits += share * record.hits[nearest]
        self._looks += np.where(share > 0, share * record.looks[nearest], np.interp(record.age_s, *PROBATION))
        self._peak_rise, self._inherited_s = record.peak_rise, record.age_s
        self._judge()

    def hear(self, result: Estimate, sight: Sight, step_s: float) -> None:
        """Take the whole roadmap as it was drawn on a frame."""
        self._peak_rise = max(self._peak_rise, sight.rise)
        # A later puff may fill only a part of the tree, so the hearing ends with the injection.
        self.closed |= self._heard_s > HEARD_FOR_S or (self._frames > 0 and not sight.contrast)
        if self.closed or result["state"] != "tracking" or sight.rise < FULL * self._peak_rise:
            return
        points_mm, level = _drawn_mm(result, sight), sight.evidence.levels[0]
        in_view = ((points_mm > EDGE_MM) & (points_mm < sight.evidence.image.size_mm - EDGE_MM)).all(1)
        if not in_view.any():
            return
        heights, steeper = np.sort(self._falls(points_mm, level), axis=0)[:, in_view]
        dark = np.sort(heights)[3 * len(heights) // 4]
        columns, rows = (points_mm[in_view] / level.pixel_mm).astype(int).T // TEXTURE_BLOCK
        on_line = heights > np.maximum(LEAST_HEIGHT * dark, LEAST_SALIENCE * level.texture[rows, columns])
        overlapping = (self._vessels.point_radius_mm[in_view] > TRUNK_MM) & (steeper > dark) & (heights > -0.2 * dark)
        self._hits[in_view] += on_line | overlapping
        self._looks += in_view
        self._frames, self._heard_s = self._frames + 1, self._heard_s + step_s
        if self._frames < JUDGE_EVERY or self._frames % JUDGE_EVERY == 0:
            self._judge()

    def cut(self, branches: list[Any]) -> list[Any]:
        """From a record for each branch of the whole roadmap to one for each piece that is shown."""
        return [
            {name: values[piece.points] if isinstance(values, np.ndarray) else values for name, values in whole.items()}
            | {"branch": index}
            for index, piece in enumerate(self._pieces)
            for whole in [branches[piece.branch]]
        ]

    def _judge(self) -> None:
        kept = _most_prize(self._hits / self._looks - EVEN_SHARE, self._upstream.tolist())
        if kept.any() and (kept != self._kept).mean() > 0.02:
            self._publish(kept)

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


def _drawn_mm(result: Estimate, sight: Sight) -> Floats:
    return sight.evidence.image.mm_from_px(np.vstack([line["points_px"] for line in result["views"][0]["branches"]]))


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
