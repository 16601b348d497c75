"""Finds a place again on another anatomy, such as a later roadmap, by the shape of the vessels around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import cv2
import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints
from guidance.coronary.intervention.routes import Routes, at, nearest
from guidance.geometry.carm import Geometry
from guidance.geometry.curves import unit
from guidance.messages import Place
from guidance.records import WITH_DEPTH, DrawnView

SAME_POINT_MM, SAME_VIEW_DEG = 0.002, 10.0
AROUND_MM = 20.0  # the spread of the neighbourhood that is matched
CELL_MM, RIVAL_MM, STILL_MM = 1.0, 6.0, 5.0
STAYING, DISTINCT = 0.4, 0.9  # the favour shown to where it was a frame ago; the most that a rival may get of its votes
PARALLEL, TURN_MM = 0.85, 4.0  # a cosine; what a difference in direction counts for, as a distance
TOLERANCES_MM, ON_LINE_MM = (2.0, 1.5, 1.0, 0.7, 0.5), 1.25
MATCHED, MATCHED_UNAIDED = 0.7, 0.85  # the second where neither angles nor nearness say that it is the same view


@dataclass(frozen=True, eq=False)
class Drawing:
    """One view of an overlay, with its branches' points in a row."""

    routes: Routes
    view: DrawnView

    @cached_property
    def _layout(self) -> tuple[Ints, Ints]:
        return self.routes.among(tuple(branch["branch"] for branch in self.view["branches"]))

    @property
    def points(self) -> Ints:
        """Their numbers in `routes`."""
        return self._layout[0]

    @property
    def before(self) -> Ints:
        """The row upstream of each, or -1."""
        return self._layout[1]

    @cached_property
    def at_mm(self) -> Floats:
        return np.concatenate([branch["points_px"] for branch in self.view["branches"]]) * self.view["pixel_mm"]

    @cached_property
    def tangents(self) -> Floats:
        return unit(np.vstack([np.gradient(branch["points_px"], axis=0) for branch in self.view["branches"]]))

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.parse(self.view["geometry"])

    def row(self, position: float) -> float | None:
        """Where a position of the anatomy is among these points, if its branch is drawn."""
        found = np.flatnonzero(self.points == int(position))
        return found[0] + position % 1 if len(found) else None


def place_at(routes: Routes, position: float, drawing: Drawing | None) -> Place:
    anatomy, point_mm = routes.anatomy["id"], at(routes.points_mm, position)
    if not drawing or (row := drawing.row(position)) is None:
        return Place(anatomy, point_mm, np.zeros((0, 4)), Geometry())
    lines = np.c_[drawing.at_mm, drawing.tangents]
    own = at(lines, row)
    near = np.linalg.norm(drawing.at_mm - own[:2], axis=1) < 2.5 * AROUND_MM
    return Place(anatomy, point_mm, np.vstack([own, lines[near][::2]]), drawing.geometry)


def located(place: Place, routes: Routes, drawing: Drawing | None, near: float | None = None) -> float | None:
    """Its position, unless this anatomy lacks its vessel, is of another view, or leaves any doubt.

    It is looked for everywhere, or only `near` a position.
    """
    position, gap_mm = nearest(routes.points_mm, routes.numbers, place.point_mm.astype(float))
    if gap_mm < SAME_POINT_MM:
        return position
    if not len(place.around_mm):
        return None
    if not drawing or not same_view(drawing.geometry, place.geometry):
        if routes.anatomy["source"] not in WITH_DEPTH or place.geometry.missing:
            return None
        drawing = _projected(routes, place.geometry)
    offsets_mm, tangents = place.around_mm[:, :2] - place.around_mm[0, :2], place.around_mm[:, 2:]
    weights = np.exp(-0.5 * np.square(offsets_mm).sum(axis=1) / AROUND_MM**2)
    was_mm, row = place.around_mm[0, :2], None if near is None else drawing.row(near)
    start_mm = _voted(offsets_mm, tangents, weights, was_mm, drawing) if row is None else at(drawing.at_mm, row)
    if start_mm is None:
        return None
    found_mm, matched = _aligned(offsets_mm, tangents, weights, start_mm, drawing)
    numbers = np.where(drawing.tangents @ tangents[0] > 0.7, routes.numbers[drawing.points], -2)
    row, gap_mm = nearest(drawing.at_mm, numbers, found_mm)
    stayed = np.linalg.norm(found_mm - was_mm) < 2 * STILL_MM
    least = MATCHED if stayed or place.geometry.primary_deg is not None else MATCHED_UNAIDED
    sure = matched > least and gap_mm < ON_LINE_MM
    return drawing.points[int(row)] + row % 1 if sure else None


def same_view(one: Geometry, other: Geometry) -> bool:
    pairs = (one.primary_deg, other.primary_deg), (one.secondary_deg, other.secondary_deg)
    return all(a is None or b is None or abs(a - b) <= SAME_VIEW_DEG for a, b in pairs)


def _projected(routes: Routes, geometry: Geometry) -> Drawing:
    """A tree with depth can be looked at from where the place was seen. It lies far from any real picture."""
    camera, centred_mm = geometry.camera(1, 1), routes.points_mm - routes.points_mm.mean(axis=0)
    lines_px = np.split(camera.project(centred_mm) - 1e4, routes.starts[1:-1])
    branches = [{"branch": index, "points_px": line} for index, line in enumerate(lines_px)]
    return Drawing(routes, cast(DrawnView, {"pixel_mm": camera.pixel_mm(centred_mm).mean(), "branches": branches}))


def _voted(offsets_mm: Floats, tangents: Floats, weights: Floats, was_mm: Floats, drawing: Drawing) -> Floats | None:
    """Each old point votes for every shift that lays it along a new line: a generalised Hough transform."""
    old, new = np.nonzero(tangents @ drawing.tangents.T > PARALLEL)
    corner_mm = drawing.at_mm.min(axis=0) - RIVAL_MM
    shape = ((drawing.at_mm.max(axis=0) + RIVAL_MM - corner_mm) / CELL_MM).astype(int)
    cells = np.rint((drawing.at_mm[new] - offsets_mm[old] - corner_mm) / CELL_MM).astype(int)
    inside = ((cells >= 0) & (cells < shape)).all(axis=1)
    lengths_mm = np.minimum(np.linalg.norm(np.gradient(drawing.at_mm, axis=0), axis=1), 1.5)
    cast = (weights[old] * lengths_mm[new])[inside]
    counted = np.bincount(np.ravel_multi_index(tuple(cells[inside].T), shape), cast, shape.prod()).reshape(shape)
    votes = cv2.GaussianBlur(counted.astype(np.float32), (0, 0), 1.2)
    contending = votes >= DISTINCT / (1 + STAYING) * votes.max()
    grid_mm, votes = corner_mm + CELL_MM * np.argwhere(contending), votes[contending]
    votes *= 1 + STAYING * np.exp(-0.5 * np.square(grid_mm - was_mm).sum(axis=1) / STILL_MM**2)
    best_mm = grid_mm[votes.argmax()]
    rival = votes[np.square(grid_mm - best_mm).sum(axis=1) > RIVAL_MM**2].max(initial=0)
    return best_mm if rival < DISTINCT * votes.max() else None


def _aligned(
    offsets_mm: Floats, tangents: Floats, weights: Floats, start_mm: Floats, drawing: Drawing
) -> tuple[Floats, float]:
    """Where an affine fit of the old lines to the new puts the place, and the share of them that it matches."""
    index = KDTree(np.c_[drawing.at_mm, TURN_MM * drawing.tangents])
    basis, change = np.c_[np.ones(len(weights)), offsets_mm / AROUND_MM], np.zeros((3, 2))
    for tolerance_mm in TOLERANCES_MM:
        moved_mm = start_mm + offsets_mm + basis @ change
        gaps_mm, partners = map(np.asarray, index.query(np.c_[moved_mm, TURN_MM * tangents]))
        normals = drawing.tangents[partners, ::-1] * [1, -1]
        design = (basis[:, :, None] * normals[:, None]).reshape(-1, 6)
        trusted = design.T * weights / (1 + (gaps_mm / (0.7 + tolerance_mm)) ** 4)
        across_mm = ((drawing.at_mm[partners] - start_mm - offsets_mm) * normals).sum(axis=1)
        change = np.linalg.solve(trusted @ design + 0.1 * np.eye(6), trusted @ across_mm).reshape(3, 2)
    return start_mm + change[0], float(weights @ (gaps_mm < 2) / weights.sum())
