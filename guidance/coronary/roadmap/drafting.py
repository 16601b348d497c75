"""A roadmap from one frame and the roadmap before: each frame hides some vessels that another shows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from guidance.arrays import Floats, Ints
from guidance.coronary.roadmap.branching import flat_tree
from guidance.coronary.sensing.backdrop import Backdrop, Contrast
from guidance.coronary.sensing.observation import Observation
from guidance.coronary.step import Placement
from guidance.geometry.curves import even_positions, sample, unit
from guidance.geometry.tree import Tree
from guidance.vessels.channels import ARTERIES
from guidance.vessels.features import Centres
from guidance.vessels.tracing import trace_vessels

LEAST_PRIZE_PX = 5.0
SAME_MM, APART_MM, INSIDE = 0.9, 1.8, 1.6  # between a known line and the frame's centrelines; the last in their radii
PARALLEL = 0.8
KNOWN, REFUTED = 0.8, 0.5  # the probability that a line has for being known; the factor if frames have not borne it out
BORNE_OUT = ((0.05, 0.3), (0, 0.5))  # what is left of that where a frame shows no contrast, by the time that others did
WORTH_KEEPING = (0.1, 0.45)  # a line that is borne out for so many seconds, and has this radius
KEPT_NAME = 0.2  # its share of the votes: enough to steady a name from draft to draft, and too little to keep it alone
STEMS = {"LAD": "LAD", "LCX": "LCX", "RCA": "RCA", "D": "diagonal", "OM": "marginal"}


@dataclass(frozen=True, eq=False)
class Known:
    """The present roadmap's lines in a frame, a map's pixel apart."""

    points_px: Floats
    tangents: Floats
    radius_px: Floats
    own_s: Floats  # how far frames have borne each out
    artery: Ints

    @classmethod
    def of(cls, placement: Placement) -> "Known":
        assert placement.fit
        shape, view = placement.fit.shape, placement.view
        part, vessels = shape.part, shape.projection.model.vessels
        detail_mm = np.column_stack([part.to_points(axis) for axis in placement.fit.detail[0].T])
        table = np.c_[
            (shape.points_mm + detail_mm) / view.pixel_mm,
            part.to_points(shape.radius_mm) / view.pixel_mm,
            part.to_points(placement.filling.own_s),
        ]
        lines = [sample(table[span], even_positions(table[span, :2], view.features.step_px)) for span in vessels.spans]
        tangents, table = np.vstack([unit(np.gradient(line[:, :2], axis=0)) for line in lines]), np.vstack(lines)
        arteries = [ARTERIES.index(STEMS.get(each.name.rstrip("0123456789"))) for each in vessels.tree.branches]
        return cls(table[:, :2], tangents, table[:, 2], table[:, 3], np.repeat(arteries, list(map(len, lines))))

    @cached_property
    def nearest(self) -> KDTree:
        return KDTree(self.points_px)


def draft(
    view: Observation, backdrop: Backdrop | None, placement: Placement | None, side: str | None, start_px: Floats | None
) -> tuple[Tree | None, float]:
    """The tree, and the length by which it improves on the one that `placement` lays on this view."""
    contrast, apart_px = Contrast(view.features, backdrop), APART_MM / view.pixel_mm
    known = Known.of(placement) if placement else None

    def votes(points_px: Floats) -> Floats:
        shares = softmax(view.features.arteries_at(points_px), axis=1)
        if not known:
            return shares
        gaps_px, nearest = known.nearest.query(points_px)
        kept = KEPT_NAME * ((gaps_px < apart_px) & (known.artery[nearest] != ARTERIES.index(None)))[:, None]
        return shares + kept * (np.eye(len(ARTERIES))[known.artery[nearest]] - shares)

    centres = _with_known(view, contrast, known) if known else contrast.centres
    vessels = trace_vessels(replace(view.features, centres=centres), LEAST_PRIZE_PX)
    tree = flat_tree(vessels, view, votes, side, start_px)
    if not (tree and known):
        return tree, tree.length_mm if tree else 0.0
    new_px = view.camera.project(tree.points_mm)
    gained, lost = known.nearest.query(new_px)[0] > apart_px, KDTree(new_px).query(known.points_px)[0] > apart_px
    worthy = (known.own_s > WORTH_KEEPING[0]) & (known.radius_px * view.pixel_mm > WORTH_KEEPING[1])
    return tree, tree.length_mm * gained.mean() + view.cell_mm * lost @ np.where(worthy, -1, 1)


def _with_known(view: Observation, contrast: Contrast, known: Known) -> Centres:
    """Vouches for the centrelines on known lines, doubts those on refuted ones, and adds what the frame hides."""
    centres, sound, apart_px = contrast.centres, known.own_s >= 0, APART_MM / view.pixel_mm
    trust = KNOWN * np.maximum(contrast.at(known.points_px), np.interp(known.own_s, *BORNE_OUT))
    gap_px, nearest = known.nearest.query(centres.points_px)
    on_line = (gap_px * view.pixel_mm < SAME_MM) & _parallel(centres.tangents, known.tangents[nearest])
    vouched = np.where(sound[nearest], np.maximum(centres.probability, trust[nearest]), REFUTED * centres.probability)
    centres = centres._replace(probability=np.where(on_line, vouched, centres.probability))
    hidden = sound & (KDTree(centres.points_px[on_line]).query(known.points_px)[0] > apart_px)
    # A line that runs along a sure centreline, a little way off or inside its lumen, is that vessel, misplaced.
    if len(sure := np.flatnonzero(centres.probability > 0.5)):
        gap_px, nearest = KDTree(centres.points_px[sure]).query(known.points_px)
        beside = gap_px < np.maximum(apart_px, INSIDE * centres.radius_px[sure[nearest]])
        hidden &= ~(beside & _parallel(centres.tangents[sure[nearest]], known.tangents))
    added = (known.points_px, known.tangents, np.ones(len(hidden)), known.radius_px, trust)
    return Centres(*(np.concatenate([own, more[hidden]]) for own, more in zip(centres, added, strict=True)))


def _parallel(one: Floats, other: Floats) -> Floats:
    return np.abs((one * other).sum(axis=1)) > PARALLEL
