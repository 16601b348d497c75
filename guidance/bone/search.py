"""Rough poses of a rigid shape, from a start or from nothing.

With no start, the outline from every direction, at every roll and three sizes, is slid over each image (after
Hinterstoisser et al. 2012). The best places in one view are given a depth by the others. All then climb their scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats, Ints
from guidance.bone.outlines import View
from guidance.bone.shape import Bone
from guidance.bone.silhouette import trace
from guidance.bone.visibility import Shadow
from guidance.compiled import kernel
from guidance.geometry.camera import Camera
from guidance.geometry.curves import unit
from guidance.geometry.pose import compose, spread_directions, transform
from guidance.imaging.edges import DIRECTIONS, edge_nearness
from guidance.work import Work

POINTS = 64  # on each stored outline
STORED_DIRECTIONS = 110  # over half the sphere, since an outline is the same from behind
ROLLS = 48
KEPT_PER_VIEW = 120
FAR_MM = 1000.0
LEVELS = 31  # of nearness in the sliding search, so that the sum of four fits in a byte


@dataclass(frozen=True, eq=False)
class Guesses:
    rotations: Floats  # (n, 3, 3), world from bone
    centres_mm: Floats  # (n, 3)
    sizes: Floats  # (n,)

    @classmethod
    def at(cls, world_from_bone: Floats, centre_mm: Floats) -> "Guesses":
        return cls(np.array([world_from_bone[:3, :3]]), transform(world_from_bone, centre_mm[None]), np.ones(1))

    def poses(self, centre_mm: Floats) -> list[Floats]:
        """Each world_from_bone, for a bone with this centre."""
        return [
            compose(turn, place - turn @ centre_mm) for turn, place in zip(self.rotations, self.centres_mm, strict=True)
        ]

    def __getitem__(self, index: Ints) -> "Guesses":
        return Guesses(self.rotations[index], self.centres_mm[index], self.sizes[index])

    @classmethod
    def joined(cls, *parts: "Guesses") -> "Guesses":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def jittered(self, random: np.random.Generator, shift_mm: float, turn_rad: float, size: float) -> "Guesses":
        steps = random.normal(size=(len(self.sizes), 7))
        turns = Rotation.from_rotvec(turn_rad * steps[:, :3]).as_matrix()
        sizes = np.clip(self.sizes * np.exp(size * steps[:, 6]), 0.78, 1.25)
        return Guesses(turns @ self.rotations, self.centres_mm + shift_mm * steps[:, 3:6], sizes)

    def distinct(self, scores: Floats, count: int, apart_mm: float, radius_mm: float) -> "Guesses":
        """The best, leaving out any that would put the surface within `apart_mm` of a better one's."""
        places = np.c_[self.centres_mm, self.rotations.reshape(-1, 9) * radius_mm / 2]
        return self[_first_apart(places, np.argsort(-scores), count, apart_mm)]


@dataclass(frozen=True, eq=False)
class Outlook:
    """A shape's visible outline from every direction, about its centre."""

    directions: Floats  # (directions, 3)
    points_mm: Floats  # (directions, POINTS, 3)
    normals: Floats
    lengths_mm: Floats  # (directions,): how much outline each point stands for
    radius_mm: float

    @classmethod
    def of(cls, bone: Bone) -> "Outlook":
        mesh, directions, rows = bone.mesh, spread_directions(2 * STORED_DIRECTIONS)[:STORED_DIRECTIONS], []
        for axes in _facing(directions):
            projection = np.c_[axes, -axes @ mesh.centre_mm + [0, 0, FAR_MM]] * [[FAR_MM], [FAR_MM], [1]]
            camera = Camera(projection, 1, 1)
            silhouette = trace(mesh, mesh.vertices_mm, mesh.normals, camera, 2.0)
            weights = np.cumsum(Shadow(bone.closed, camera).visibility(silhouette) ** 3 * silhouette.convex)
            if len(weights):
                picks = np.searchsorted(weights, (np.arange(POINTS) + 0.5) / POINTS * weights[-1])
                points = silhouette.points_mm[picks] - mesh.centre_mm
                rows.append((axes[2], points, silhouette.normals[picks], 2 * weights[-1] / POINTS))
        directions, points, normals, lengths = (np.array(column) for column in zip(*rows, strict=True))
        return cls(directions, points, normals, lengths, mesh.radius_mm)

    def mirrored(self) -> "Outlook":
        flip = np.array([-1.0, 1, 1])
        return Outlook(
            self.directions * flip, self.points_mm * flip, self.normals * flip, self.lengths_mm, self.radius_mm
        )


@dataclass(frozen=True, eq=False)
class Scene:
    """The views of one instant, made ready for scoring many poses."""

    maps: list[Floats]  # of `edge_nearness`
    cameras: list[Camera]  # for their cells
    near_mm: Floats

    @classmethod
    def of(cls, views: Sequence[View], near_mm: Floats) -> Work["Scene"]:
        maps = []
        for view in views:
            maps.append((yield from edge_nearness(view.edges, abs(float(view.camera.pixel_mm(near_mm))))))
        cameras = [view.camera.resized(*cells.shape[1:]) for view, cells in zip(views, maps, strict=True)]
        return cls(maps, cameras, near_mm)

    def scores(self, outlook: Outlook, guesses: Guesses) -> Floats:
        """About how many millimetres of each guess's outlines lie on edges."""
        stored = outlook.directions, outlook.points_mm, outlook.normals, outlook.lengths_mm
        poses = guesses.rotations, guesses.centres_mm, guesses.sizes
        views = zip(self.maps, self.cameras, strict=True)
        return np.sum(
            [_scores(cells, camera.projection, camera.source_mm, *stored, *poses) for cells, camera in views], axis=0
        )

    def outline_scores(self, view: int, points_mm: Floats, normals: Floats) -> Floats:
        """For each of (outlines, points, 3) in the world, how many points lie on an edge that faces their way."""
        return _outline_scores(self.maps[view], self.cameras[view].projection, points_mm, normals)

    def around(self, outlook: Outlook, start: Guesses, size_sd: float, count: int) -> Work[Guesses]:
        """From a start that may be out by 15 mm and 15°."""
        random = np.random.default_rng(0)
        guesses = start[np.zeros(100 * count, int)].jittered(random, 7.0, 0.11, size_sd)
        best = guesses.distinct(self.scores(outlook, guesses), 3 * count, 5.0, outlook.radius_mm)
        yield 0.1 * count
        return (yield from self.climb(outlook, Guesses.joined(start, best), size_sd, count))

    def anywhere(self, outlook: Outlook, size_sd: float, count: int) -> Work[Guesses]:
        random, found = np.random.default_rng(0), []
        depths_mm = np.arange(-100, 101, 5.0)
        for view, camera in enumerate(self.cameras[:2]):
            flat = yield from self._slide(outlook, view, np.exp(np.unique([-1.2 * size_sd, 0, 1.2 * size_sd])))
            for number in range(len(flat.sizes)):
                tried = flat[np.full(6 * len(depths_mm), number)].jittered(random, 0.0, 0.04, 0.0)
                ray = unit(tried.centres_mm[0] - camera.source_mm)
                tried.centres_mm[:] += np.tile(depths_mm, 6)[:, None] * ray
                found.append(tried[self.scores(outlook, tried).argmax(axis=0, keepdims=True)])
                yield 0.15
        return (yield from self.climb(outlook, Guesses.joined(*found), size_sd, count))

    def climb(self, outlook: Outlook, guesses: Guesses, size_sd: float, count: int) -> Work[Guesses]:
        """Each guess keeps the best of a few random steps, which shrink. The worst guesses are dropped on the way."""
        random, tries = np.random.default_rng(1), 12
        for step in np.geomspace(1, 0.25, 16):
            children = guesses[np.repeat(np.arange(len(guesses.sizes)), tries)]
            moves = np.flatnonzero(np.arange(len(children.sizes)) % tries)
            moved = children[moves].jittered(random, 2 * step, 0.06 * step, 0.3 * size_sd * step)
            children.rotations[moves], children.centres_mm[moves], children.sizes[moves] = vars(moved).values()
            scores = self.scores(outlook, children).reshape(-1, tries)
            order = np.argsort(-scores.max(axis=1))[: max(int(0.92 * len(scores)), 2 * count)]
            guesses = children[order * tries + scores.argmax(axis=1)[order]]
            yield 0.06 + scores.size / 1500
        return guesses.distinct(self.scores(outlook, guesses), count, 5.0, outlook.radius_mm)

    def warm_up(self) -> None:
        """Load or compile the kernels, with one guess at a shape that is only a point."""
        outlook = Outlook(np.eye(3)[:1], np.zeros((1, POINTS, 3)), np.ones((1, POINTS, 3)), np.ones(1), 1.0)
        guess = Guesses.at(np.eye(4), self.near_mm)
        guess.distinct(self.scores(outlook, guess), 1, 1.0, 1.0)
        self.outline_scores(0, outlook.points_mm, outlook.normals)
        list(islice(self._slide(outlook, 0, np.ones(1)), 2))

    def _slide(self, outlook: Outlook, view: int, sizes: Floats) -> Work[Guesses]:
        camera, cells = self.cameras[view], self.maps[view]
        rows, columns = cells.shape[1] // 2, cells.shape[2] // 2
        cell_mm = 2 * float(camera.pixel_mm(self.near_mm))
        margin = int(sizes.max() * np.linalg.norm(outlook.points_mm, axis=2).max() / cell_mm) + 2
        pooled = cells[:, : 2 * rows, : 2 * columns].reshape(-1, rows, 2, columns, 2).max(axis=(2, 4))
        padded = np.pad(np.rint(LEVELS * pooled).astype(np.int8), ((0, 0), (margin + 1, margin + 1), (0, margin)))
        across, down = unit(camera.jacobian(self.near_mm[None])[0])
        image_from_world = np.array([across, down, np.cross(across, down)])
        rolls = Rotation.from_rotvec(np.outer(np.arange(ROLLS), [0, 0, 2 * np.pi / ROLLS])).as_matrix()
        found, scores = [], []
        yield 2
        for axes in _facing(spread_directions(90)):
            stored = np.abs(outlook.directions @ axes[2]).argmax()
            turned, scales = np.tile(rolls @ axes, (len(sizes), 1, 1)), np.repeat(sizes, ROLLS)
            x, y = np.rint(turned[:, :2] @ outlook.points_mm[stored].T * scales[:, None, None] / cell_mm).swapaxes(0, 1)
            nx, ny = (turned[:, :2] @ outlook.normals[stored].T).swapaxes(0, 1)
            layer = np.rint(np.arctan2(ny, nx) * DIRECTIONS / (2 * np.pi)) % DIRECTIONS
            starts = ((layer * padded.shape[1] + y + margin + 1) * padded.shape[2] + x).astype(np.int64)
            best, place = _best_shifts(padded.ravel(), starts, rows * padded.shape[2])
            centres_px = 2 * np.c_[place % padded.shape[2], place // padded.shape[2]] + 0.5
            centres = camera.unproject(centres_px, camera.depth_mm(self.near_mm))
            found.append(Guesses(image_from_world.T @ turned, centres, scales))
            scores.append(best * np.sqrt(outlook.lengths_mm[stored] * scales))
            yield 0.1 + 0.13 * len(sizes)
        return Guesses.joined(*found).distinct(np.concatenate(scores), KEPT_PER_VIEW, 8.0, outlook.radius_mm)


def _facing(directions: Floats) -> Floats:
    """(n, 3, 3) rotations whose last rows are these directions."""
    across = unit(np.cross(directions, [0.36, 0.48, 0.8]))
    return np.stack([across, np.cross(directions, across), directions], axis=1)


@kernel
def _best_shifts(cells: Ints, starts: Ints, span: int) -> tuple[Floats, Ints]:
    """Each template's best sum over all shifts. The maps are flattened, so that a shift is one long vector add."""
    best, place, total = np.empty(len(starts)), np.empty(len(starts), np.int64), np.empty(span, np.int16)
    for template in range(len(starts)):
        total[:] = 0
        for point in range(0, starts.shape[1], 4):
            a, b, c, d = starts[template, point : point + 4]
            first, second, third, fourth = cells[a:], cells[b:], cells[c:], cells[d:]
            for k in range(span):
                total[k] += np.int8(first[k] + second[k] + third[k] + fourth[k])
        # The maximum and its place are found in two loops, because each then compiles to vector instructions.
        most, at = total[0], np.int32(span)
        for k in range(span):
            most = max(most, total[k])
        for k in range(span):
            at = min(at, np.int32(k) if total[k] == most else np.int32(span))
        best[template], place[template] = most, at
    return best, place


@kernel
def _first_apart(places: Floats, order: Ints, count: int, apart: float) -> Ints:
    """The first `count` in this order that are each further than `apart` from all those kept before."""
    kept, found = np.empty(count, np.int64), 0
    for index in order:
        clear = True
        for other in kept[:found]:
            squares = 0.0
            for k in range(places.shape[1]):
                squares += (places[index, k] - places[other, k]) ** 2
            clear &= squares > apart * apart
        if clear:
            kept[found], found = index, found + 1
            if found == count:
                break
    return kept[:found]


@kernel
def _direction_of(x: float, y: float) -> int:
    """The nearest of 16 directions, without an arc tangent."""
    run, rise = abs(x), abs(y)
    turn = (rise > 0.1989 * run) + (rise > 0.6682 * run) + (rise > 1.4966 * run) + (rise > 5.0273 * run)
    turn = 8 - turn if x < 0 else turn
    return (16 - turn if y < 0 else turn) & 15


@kernel
def _scores(
    cells: Floats,
    projection: Floats,
    source: Floats,
    directions: Floats,
    points: Floats,
    normals: Floats,
    lengths: Floats,
    rotations: Floats,
    centres: Floats,
    sizes: Floats,
) -> Floats:
    scores, posed, ray = np.zeros(len(sizes)), np.empty((3, 4)), np.empty(3)
    for n in range(len(sizes)):
        for i in range(3):
            ray[i], posed[i, :3], posed[i, 3] = 0.0, 0.0, projection[i, 3]
            for j in range(3):
                ray[i] += rotations[n, j, i] * (centres[n, j] - source[j])
                posed[i, 3] += projection[i, j] * centres[n, j]
                for k in range(3):
                    posed[i, k] += projection[i, j] * rotations[n, j, k] * sizes[n]
        stored, nearest = 0, 0.0
        for d in range(len(directions)):
            alike = abs(directions[d, 0] * ray[0] + directions[d, 1] * ray[1] + directions[d, 2] * ray[2])
            if alike > nearest:
                stored, nearest = d, alike
        scores[n] = _outline_score(cells, posed, points[stored], normals[stored]) * lengths[stored] * np.sqrt(sizes[n])
    return scores


@kernel
def _outline_scores(cells: Floats, projection: Floats, points: Floats, normals: Floats) -> Floats:
    scores = np.empty(len(points))
    for n in range(len(points)):
        scores[n] = _outline_score(cells, projection, points[n], normals[n])
    return scores


@kernel
def _outline_score(cells: Floats, posed: Floats, points: Floats, normals: Floats) -> float:
    score = 0.0
    for p in range(len(points)):
        a, b, c = points[p, 0], points[p, 1], points[p, 2]
        inverse = 1 / (posed[2, 0] * a + posed[2, 1] * b + posed[2, 2] * c + posed[2, 3])
        x = (posed[0, 0] * a + posed[0, 1] * b + posed[0, 2] * c + posed[0, 3]) * inverse
        y = (posed[1, 0] * a + posed[1, 1] * b + posed[1, 2] * c + posed[1, 3]) * inverse
        if 0 <= x < cells.shape[2] - 1 and 0 <= y < cells.shape[1] - 1:
            a, b, c = normals[p, 0], normals[p, 1], normals[p, 2]
            away = posed[2, 0] * a + posed[2, 1] * b + posed[2, 2] * c
            nx = posed[0, 0] * a + posed[0, 1] * b + posed[0, 2] * c - x * away
            ny = posed[1, 0] * a + posed[1, 1] * b + posed[1, 2] * c - y * away
            score += cells[_direction_of(nx, ny), int(y + 0.5), int(x + 0.5)]
    return score
