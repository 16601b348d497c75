"""One traced frame with its camera, and the same as flat arrays that can be corrected and searched.

Inside this package a picture's pixels are one millimetre wide at the isocentre, and the tree lies about the origin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints, Mask, Pixels
from guidance.geometry.camera import Camera
from guidance.geometry.curves import even_positions, nearest_point, sample, tangents_of, unit
from guidance.geometry.pose import rigid
from guidance.vessels.features import Features, find_features
from guidance.vessels.tracing import Vessel

STEP_MM = 0.5  # between traced points, and the side of the cells that look them up
EDGE_MM = 4.0  # so near the picture's edge, a vessel may be behind a shutter
TURN_MM = 2.0  # a line at right angles counts as this much further off
KNOTS = 5  # along each side of the picture, for its bend
TURN, SHIFT, BEND = slice(0, 3), slice(3, 6), slice(6, 6 + 2 * KNOTS**2)  # the parts of a correction


@dataclass(frozen=True, eq=False)
class View:
    """The arteries in one frame, and the camera as its header gives it."""

    vessels: Sequence[Vessel]
    camera: Camera
    frame: int = 0
    exposure: int | None = None  # the planes of one biplane run share a number

    def simultaneous_with(self, other: "View") -> bool:
        return self is other or (
            self.exposure is not None and (self.exposure, self.frame) == (other.exposure, other.frame)
        )


@dataclass(frozen=True, eq=False)
class Sight:
    """A view's points, with a correction that brings them into agreement with the other views.

    The tree is turned and then shifted before the camera sees it. The picture is bent a little, smoothly, because no
    two beats are alike.
    """

    view: View
    stated: Camera
    traced: Floats  # (n, 2)
    tangents: Floats  # (n, 2), downstream
    radius_mm: Floats
    artery: Ints
    parent: Ints  # the point upstream, which comes earlier; -1 at a root
    correction: Floats = field(default_factory=lambda: np.zeros(BEND.stop))

    @classmethod
    def of(cls, view: View) -> "Sight":
        camera = view.camera
        pixel_mm = float(camera.pixel_mm(np.zeros(3)))
        lines: list[Floats] = []
        arteries, parents, starts = [], [], [0]
        for vessel in view.vessels:
            at = even_positions(vessel.points_px, STEP_MM / pixel_mm)
            lines.append(pixel_mm * sample(np.c_[vessel.points_px, vessel.radius_px], at))
            arteries.append(vessel.artery[at.round().astype(int)])
            parents.append(starts[-1] + np.arange(len(at)) - 1)
            fork = nearest_point(lines[vessel.parent][:, :2], lines[-1][0, :2])
            parents[-1][0] = starts[vessel.parent] + fork if vessel.parent >= 0 else -1
            starts.append(starts[-1] + len(at))
        scaled = np.diag([pixel_mm, pixel_mm, 1]) @ camera.projection
        stated = Camera(scaled, round(camera.rows * pixel_mm), round(camera.columns * pixel_mm))
        points, tangents = np.vstack(lines), np.vstack([tangents_of(line[:, :2]) for line in lines])
        return cls(
            view, stated, points[:, :2], tangents, points[:, 2], np.concatenate(arteries), np.concatenate(parents)
        )

    def corrected(self, part: slice, by: Floats) -> "Sight":
        correction = self.correction.copy()
        correction[part] += by
        return replace(self, correction=correction)

    @cached_property
    def stated_from_tree(self) -> Floats:
        return rigid(self.correction[TURN], self.correction[SHIFT])

    @cached_property
    def camera(self) -> Camera:
        return replace(self.stated, projection=self.stated.projection @ self.stated_from_tree)

    def bend_basis(self, points: Floats) -> Floats:
        """(n, KNOTS²): Gaussians on a grid over the picture, whose squares add up to one."""
        knots = (KNOTS - 1) * points / [self.stated.columns, self.stated.rows]
        across, down = unit(np.exp(-0.5 * (knots.T[..., None] - np.arange(KNOTS)) ** 2))
        return (across[:, :, None] * down[:, None]).reshape(len(points), -1)

    @cached_property
    def points(self) -> Floats:
        return self.traced + self.bend_basis(self.traced) @ self.correction[BEND].reshape(-1, 2)

    @property
    def middle(self) -> Floats:
        return np.average(self.traced, axis=0, weights=self.radius_mm)

    @cached_property
    def nearest(self) -> Ints:
        """For each cell of the picture, the index of the nearest point."""
        shape = round(self.stated.rows / STEP_MM) + 1, round(self.stated.columns / STEP_MM) + 1
        owner = np.full(shape, -1, np.int32)
        columns, rows = (self.points / STEP_MM).round().astype(int).clip(0, np.array(shape[::-1]) - 1).T
        owner[rows[::-1], columns[::-1]] = np.arange(len(rows))[::-1]  # a fork's cell is the parent's
        empty = (owner < 0).astype(np.uint8)
        labels = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1]
        return owner[owner >= 0][labels.astype(int) - 1]

    def outside_lumen_mm(self, points: Floats) -> Floats:
        """How far each of (..., 2) points is from the nearest artery's edge; 0 where the picture cannot tell."""
        cells = (points / STEP_MM).round().astype(int).clip(0, np.array(self.nearest.shape[::-1]) - 1)
        near = self.nearest[cells[..., 1], cells[..., 0]]
        return (np.linalg.norm(points - self.points[near], axis=-1) - self.radius_mm[near]) * self.shows(points)

    def shows(self, points: Floats) -> Mask:
        size_mm = np.array([self.stated.columns, self.stated.rows])
        return ((points > EDGE_MM) & (points < size_mm - EDGE_MM)).all(axis=-1)

    @cached_property
    def _lines(self) -> KDTree:
        return KDTree(_with_direction(self.points, self.tangents, 1.0))

    def match(self, points_mm: Floats, tangents: Floats) -> "Match":
        """For points of a 3D line, the nearest traced points that run the same way."""
        at, jacobian = self.camera.project(points_mm), self.camera.jacobian(points_mm)
        heading = np.einsum("nij,nj->ni", jacobian, tangents)
        facing = np.linalg.norm(heading, axis=1)
        index = self._lines.query(_with_direction(at, unit(heading), np.minimum(2 * facing, 1)[:, None]))[1]
        normals, gap = self.tangents[index] @ [[0, 1], [-1, 0]], self.points[index] - at
        askew = (normals * heading).sum(axis=1)
        apart_mm = np.sqrt(np.square(gap).sum(axis=1) + (0.5 * TURN_MM * askew) ** 2)
        slopes = np.einsum("ni,nij->nj", normals, jacobian)
        apart_mm[~self.shows(at)] = np.inf
        return Match(index, normals, slopes, (gap * normals).sum(axis=1), apart_mm, facing)


@dataclass(frozen=True, eq=False)
class Match:
    index: Ints  # into the sight's points
    normals: Floats  # (n, 2), of the traced line
    slopes: Floats  # (n, 3): how a point's move in space moves it along that normal
    across_mm: Floats  # to the traced line, along its normal
    apart_mm: Floats  # in place and direction together; infinite outside the picture
    facing: Floats  # the line's length in the picture over its true length

    def weight(self, tolerance_mm: float) -> Floats:
        return np.exp(-0.5 * (self.apart_mm / tolerance_mm) ** 2)


def _with_direction(points: Floats, tangents: Floats, sureness: Floats | float) -> Floats:
    """The angle is doubled, so that a line traced against the flow is still found."""
    x, y = tangents.T
    return np.c_[points, sureness * TURN_MM / 2 * np.c_[x * x - y * y, 2 * x * y]]


def features_of(pixels: Pixels, camera: Camera) -> Features:
    return find_features(pixels, float(camera.pixel_mm(np.zeros(3))))


def separation_deg(first: Camera, second: Camera) -> float:
    """Views from opposite sides show the same thing, so this is at most 90."""
    return float(np.degrees(np.arccos(min(abs(float(first.beam @ second.beam)), 1.0))))
