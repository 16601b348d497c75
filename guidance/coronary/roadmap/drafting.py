"""A roadmap from one frame and the roadmap before: each frame hides some vessels that another shows."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.coronary.sensing.observation import Observation
from guidance.coronary.step import Placement
from guidance.geometry.curves import arc_length, even_positions, sample, unit
from guidance.geometry.tree import Branch, Tree
from guidance.vessels.features import Centres
from guidance.vessels.tracing import Vessel, trace_vessels

SAME_MM, APART_MM = 0.9, 1.8  # between a known line and the frame's centrelines
KNOWN, REFUTED = 0.8, 0.5  # the probability that a line has for being known; the factor if frames have not borne it out


def draft(
    view: Observation, known: Placement | None, side: str | None, start_px: Floats | None
) -> tuple[Tree | None, float]:
    """The tree, on the plane through the isocentre, and the length by which it differs from the known one."""
    features = view.features
    if known and known.fit:
        lines = _known_lines(known)
        features = replace(features, centres=_with_known(view, lines))
    vessels = _chosen(trace_vessels(features, least_prize_px=3.5), side, start_px)
    if not vessels:
        return None, 0.0
    depth_mm = view.pixel_mm * view.camera.focal_px
    tree = Tree(
        tuple(
            Branch(
                name, view.camera.unproject(vessel.points_px, depth_mm), vessel.parent, vessel.radius_px * view.pixel_mm
            )
            for name, vessel in zip(_names(vessels), vessels, strict=True)
        )
    )
    if not (known and known.fit):
        return tree, tree.length_mm
    new_px = np.vstack([vessel.points_px for vessel in vessels])
    unshared = [
        np.isinf(KDTree(other).query(one, distance_upper_bound=APART_MM / view.pixel_mm)[0]).sum()
        for one, other in ((new_px, lines[:, :2]), (lines[:, :2], new_px))
    ]
    return tree, view.cell_mm * sum(unshared)


def _known_lines(known: Placement) -> Floats:
    """A map's pixel apart: column, row, tangent, radius in pixels, and how far frames have borne each out."""
    assert known.fit
    shape, view, filling = known.fit.shape, known.view, known.filling
    part, vessels = shape.part, shape.projection.model.vessels
    points_px = (
        shape.points_mm + np.column_stack([part.to_points(axis) for axis in known.fit.detail[0].T])
    ) / view.pixel_mm
    table = np.column_stack([points_px, part.to_points(shape.radius_mm) / view.pixel_mm, part.to_points(filling.own_s)])
    lines = [sample(table[span], even_positions(table[span, :2], view.features.step_px)) for span in vessels.spans]
    return np.vstack([np.c_[line[:, :2], unit(np.gradient(line[:, :2], axis=0)), line[:, 2:]] for line in lines])


def _with_known(view: Observation, lines: Floats) -> Centres:
    """Vouches for the centrelines on known lines, doubts those on refuted ones, and adds what the frame hides."""
    centres, sound = view.features.centres, lines[:, 5] >= 0
    gap_px, nearest = KDTree(lines[:, :2]).query(centres.points_px, distance_upper_bound=SAME_MM / view.pixel_mm)
    nearest = np.minimum(nearest, len(lines) - 1)
    on_line = np.isfinite(gap_px) & (np.abs((centres.tangents * lines[nearest, 2:4]).sum(axis=1)) > 0.8)
    vouched = np.where(sound[nearest], np.maximum(centres.probability, KNOWN), REFUTED * centres.probability)
    centres = centres._replace(probability=np.where(on_line, vouched, centres.probability))
    shown_px = np.vstack([centres.points_px[on_line], [[-1e6, -1e6]]])
    hidden = np.isinf(KDTree(shown_px).query(lines[:, :2], distance_upper_bound=APART_MM / view.pixel_mm)[0]) & sound
    # A line that runs along a sure centreline a little way off is that vessel, misplaced.
    sure = np.flatnonzero(centres.probability > 0.5)
    if len(sure):
        gap_px, nearest = KDTree(centres.points_px[sure]).query(lines[:, :2])
        hidden &= (gap_px * view.pixel_mm > APART_MM) | (
            np.abs((centres.tangents[sure[nearest]] * lines[:, 2:4]).sum(axis=1)) < 0.8
        )
    added, ones = lines[hidden], np.ones(hidden.sum())
    return Centres(
        *map(np.concatenate, zip(centres, (added[:, :2], added[:, 2:4], ones, added[:, 4], KNOWN * ones), strict=True))
    )


def _chosen(vessels: list[Vessel], side: str | None, start_px: Floats | None) -> list[Vessel]:
    """The trees of the operator's side, or what lies downstream of their starting point."""
    kept = [vessel.parent < 0 for vessel in vessels]
    if start_px is not None and vessels:
        gaps_px = [np.linalg.norm(vessel.points_px[:-1] - start_px, axis=1) for vessel in vessels]
        root = int(
            np.argmin([gaps.min() - vessel.radius_px.max() for gaps, vessel in zip(gaps_px, vessels, strict=True)])
        )
        cut, whole = slice(gaps_px[root].argmin(), None), vessels[root]
        vessels = [
            *vessels[:root],
            Vessel(whole.points_px[cut], whole.radius_px[cut], whole.artery[cut], -1),
            *vessels[root + 1 :],
        ]
        kept = [index == root for index in range(len(vessels))]
    elif side in ("left", "right"):
        kept = [
            is_root and (vessel.name == "RCA") == (side == "right")
            for is_root, vessel in zip(kept, vessels, strict=True)
        ]
    for index, vessel in enumerate(vessels):
        if vessel.parent >= 0 and kept[vessel.parent]:
            kept[index] = np.abs(vessels[vessel.parent].points_px - vessel.points_px[0]).sum(axis=1).min() < 1e-6
    renumbered = np.r_[np.cumsum(kept) - 1, -1]
    return [
        replace(vessel, parent=int(renumbered[vessel.parent]))
        for vessel, keep in zip(vessels, kept, strict=True)
        if keep
    ]


def _names(vessels: list[Vessel]) -> list[str]:
    """An artery's root or longest part bears its name, diagonals and marginals are numbered, twigs take a parent's."""
    lengths = [arc_length(vessel.points_px)[-1] for vessel in vessels]
    ranks = [(vessel.parent < 0, lengths[index], -index) for index, vessel in enumerate(vessels)]
    names: list[str] = []
    for index, vessel in enumerate(vessels):
        parent = vessels[vessel.parent] if vessel.parent >= 0 else None
        first = ranks[index] == max(rank for rank, each in zip(ranks, vessels, strict=True) if each.name == vessel.name)
        if vessel.name in ("RCA", "LM", "LAD", "LCX") and first:
            names.append(vessel.name)
            continue
        main = parent and parent.name != vessel.name and lengths[index] > 0.15 * max(lengths)
        stem = {"diagonal": "D", "marginal": "OM"}.get(vessel.name or "") if main else None
        stem = stem or (f"{names[vessel.parent]}." if parent else "vessel ")
        names.append(f"{stem}{1 + sum(name.removeprefix(stem).isdigit() for name in names)}")
    return names
