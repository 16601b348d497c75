"""Grows a left and a right coronary tree on a heart, with the twigs and far ends that CT does not resolve."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.curves import arc_length, even_positions, sample, unit
from guidance.geometry.tree import Branch, Side
from simulators.coronary.heart import Heart
from simulators.coronary.shapes import evenly, meander, smoothstep, spline_through

STEP_MM = 1.0
TIP_RADIUS_MM = 0.3


@dataclass(frozen=True, eq=False)
class Arteries:
    """Every point of both trees. Those of `branches`, which CT shows, come first and in order."""

    branches: tuple[Branch, ...]
    points_mm: Floats
    radius_mm: Floats
    upstream: Ints  # the point before each; an ostium names itself
    from_ostium_mm: Floats
    on_left: Mask

    @property
    def ct_count(self) -> int:
        return sum(len(branch.points_mm) for branch in self.branches)

    def path(self, name: str) -> Ints:
        """The points from the ostium to the end of the named branch."""
        index = [branch.name for branch in self.branches].index(name)
        path = [sum(len(branch.points_mm) for branch in self.branches[: index + 1]) - 1]
        while self.upstream[path[-1]] != path[-1]:
            path.append(self.upstream[path[-1]])
        return np.array(path[::-1])

    def main_path(self, side: Side) -> Ints:
        """Down the LAD or the PDA; in a tree with no such name, to the farthest tip on that side."""
        names, tips = [b.name for b in self.branches], np.cumsum([len(b.points_mm) for b in self.branches]) - 1
        farthest = names[np.argmax(self.from_ostium_mm[tips] * (self.on_left[tips] == (side == "left")))]
        return self.path(usual if (usual := "LAD" if side == "left" else "PDA") in names else farthest)

    def downstream_mm(self, point: int) -> Floats:
        """How far each point lies downstream of this one; -1 for those that do not."""
        below = np.arange(len(self.upstream)) == point
        for index in range(point + 1, len(below)):
            below[index] = below[self.upstream[index]]
        return np.where(below, self.from_ostium_mm - self.from_ostium_mm[point], -1.0)


@dataclass(frozen=True, eq=False)
class _Vessel:
    name: str
    points_mm: Floats
    radius_mm: Floats
    places_deg: Floats  # where each point lies on the heart
    parent: int
    junction: int  # the parent's point that it starts from
    in_ct: int  # how many of its points CT shows


def grow_arteries(rng: Generator, heart: Heart, twigs_per_100mm: float) -> Arteries:
    grower = _Grower(rng, heart)
    left_ostium_mm = grower.left_tree()
    grower.right_tree(left_ostium_mm + rng.normal([-21, -20, -9], 2))
    grower.twigs(twigs_per_100mm)
    return _flatten(grower.vessels)


class _Grower:
    def __init__(self, rng: Generator, heart: Heart) -> None:
        self.rng, self.heart = rng, heart
        self.vessels: list[_Vessel] = []
        self.calibre = rng.uniform(0.8, 1.15)
        self.tortuosity = rng.uniform(0.5, 1.5)

    def left_tree(self) -> Floats:
        """Returns its ostium."""
        rng = self.rng
        fork = rng.normal([76, -13], [4, 2])
        fork_mm = self.heart.surface(fork[None])[0]
        ostium_mm = fork_mm - rng.uniform(6, 16) * unit(rng.normal([1, 0, 0], 0.2))
        main = self.add("LM", np.array([ostium_mm, fork_mm]), np.array([fork, fork]), -1, 0, (2.2, 2.0), 1)
        lad = self.run("LAD", main, 1, [(90, 3), (99, 28), (100, 60), (98, rng.uniform(82, 108))], 1.8, 0.88)
        reach = rng.uniform(-65, -15)
        lcx = self.run("LCX", main, 1, [(55, -13), (20, -10), (reach, -4), (reach - 18, 28)], 1.6, 0.85)
        if rng.random() < 0.2:
            self.run("Ramus", main, 1, [(62, 8), (50, 30), (48, 52)], 1.05, 0.75)
        for number, at in enumerate(self.spread(rng.integers(1, 4), 0.12, 0.52), 1):
            around, down = self.place(lad, at)
            route = [(around - 17, down + 11), (around - 40, down + 28), (around - 52, min(down + 48, 76))]
            self.run(f"D{number}", lad, at, route, rng.uniform(0.9, 1.25), 0.72)
        for number, at in enumerate(self.spread(rng.integers(1, 3), 0.25, 0.68), 1):
            around, down = self.place(lcx, at)
            route = [(around - 11, down + 14), (around - 19, 32), (around - 16, rng.uniform(52, 72))]
            self.run(f"OM{number}", lcx, at, route, rng.uniform(1.0, 1.35), 0.72)
        for number, at in enumerate(self.spread(rng.integers(3, 7), 0.14, 0.65), 1):
            self.septal(f"S{number}", lad, at, in_ct=0.65 if number <= rng.integers(0, 3) else 0)
        return ostium_mm

    def right_tree(self, ostium_mm: Floats) -> None:
        rng = self.rng
        places = spline_through(rng.normal([(140, -9), (163, -3), (195, 0), (230, -1), (264, -4)], [3, 2]))
        points_mm = self.heart.surface(places)
        points_mm += (ostium_mm - points_mm[0]) * (1 - smoothstep(arc_length(points_mm) / 35))[:, None]
        rca = self.add("RCA", points_mm, places, -1, 0, (1.9, 1.5), 1)
        self.run("PDA", rca, 1, [(270, 10), (270, 32), (272, rng.uniform(50, 68))], 1.15, 0.78)
        reach = rng.uniform(288, 312)
        plv = self.run("PLV", rca, 1, [(276, -11), (reach, -6), (reach + 12, rng.uniform(22, 42))], 1.2, 0.8)
        self.run("PLV2", plv, 0.3, [(286, 8), (290, 34)], 0.8, 0.7 * (rng.random() < 0.4))
        self.run("Conus", rca, 0.08, [(138, 5), (120, 14)], 0.65, 0)
        for number, at in enumerate(self.spread(rng.integers(1, 3), 0.3, 0.68), 1):
            around, down = self.place(rca, at)
            route = [(around + 3, down + 14), (around + 2, 30), (around + 8, rng.uniform(42, 60))]
            self.run(f"AM{number}", rca, at, route, rng.uniform(0.75, 1.05), 0.7)

    def twigs(self, per_100mm: float) -> None:
        rng = self.rng
        for parent, vessel in enumerate(list(self.vessels)):
            for _ in range(rng.poisson(per_100mm * len(vessel.points_mm) * STEP_MM / 100) if parent else 0):
                at = int(rng.integers(len(vessel.points_mm) // 5, len(vessel.points_mm) - 1))
                start_mm = vessel.points_mm[at]
                outward = unit(start_mm - self.heart.centre_mm)
                turn = Rotation.from_rotvec(outward * rng.choice([-1, 1]) * rng.uniform(0.5, 1.3))
                heading = turn.apply(unit(vessel.points_mm[at + 1] - start_mm))
                along = np.linspace(0, rng.uniform(8, 32), 20)[:, None]
                points_mm = start_mm + along * heading + along**2 / 90 * (self.heart.axes[2] - outward)
                radius_mm = min(rng.uniform(0.3, 0.7), 0.8 * vessel.radius_mm[at])
                self.add("twig", points_mm, np.zeros((20, 2)), parent, at, (radius_mm, 0.18), 0)

    def run(
        self, name: str, parent: int, at: float, route_deg: list[tuple[float, float]], radius_mm: float, in_ct: float
    ) -> int:
        """A vessel over the surface, from the share `at` of the way along its parent."""
        places = spline_through(np.vstack([self.place(parent, at), self.rng.normal(route_deg, [3.5, 2])]))
        radii_mm = radius_mm, TIP_RADIUS_MM + 0.1 * radius_mm
        return self.add(name, self.heart.surface(places), places, parent, self.junction(parent, at), radii_mm, in_ct)

    def septal(self, name: str, lad: int, at: float, in_ct: float) -> None:
        place = self.place(lad, at)
        start_mm, goal_mm = self.heart.surface(np.array([place, self.rng.normal([255, 22 + 0.7 * place[1]], 7)]))
        points_mm = np.linspace(start_mm, start_mm + self.rng.uniform(0.3, 0.6) * (goal_mm - start_mm), 20)
        radii_mm = 0.85 if in_ct else self.rng.uniform(0.35, 0.6), 0.22
        self.add(name, points_mm, np.zeros((20, 2)), lad, self.junction(lad, at), radii_mm, in_ct)

    def add(
        self,
        name: str,
        points_mm: Floats,
        places_deg: Floats,
        parent: int,
        junction: int,
        radii_mm: tuple[float, float],
        in_ct: float,
    ) -> int:
        """Makes a smooth course tortuous, joins it to its parent, and tapers it between the two radii."""
        rng = self.rng
        at = even_positions(points_mm, STEP_MM / 3)
        points_mm, places_deg = sample(points_mm, at), sample(places_deg, at)
        along = arc_length(points_mm)
        thin = smoothstep((1.5 - np.interp(along, along[[0, -1]], radii_mm)) / 1.1)[:, None]
        waves = 1.3 * meander(rng, along, 48) + (0.15 + 0.6 * thin) * meander(rng, along, 15)
        outward = unit(points_mm - self.heart.centre_mm)
        waves -= 0.55 * outward * (waves * outward).sum(1, keepdims=True)  # they wind mostly along the surface
        points_mm = points_mm + self.tortuosity * waves * smoothstep(along / 16)[:, None]
        if parent >= 0:
            points_mm += (self.vessels[parent].points_mm[junction] - points_mm[0]) * np.exp(-along / 25)[:, None]
        at = even_positions(points_mm, STEP_MM)
        points_mm, places_deg = evenly(points_mm, STEP_MM), sample(places_deg, at)

        along = arc_length(points_mm)
        radius_mm = self.calibre * np.linspace(*radii_mm, len(along)) * (1 + 0.05 * meander(rng, along, 18)[:, 0])
        if radii_mm[0] > 1.1 and rng.random() < 0.4:  # a stenosis
            radius_mm *= 1 - rng.uniform(0.2, 0.6) * np.exp(-(((along - rng.uniform(10, 60)) / 4) ** 2))
        shown = len(along) if in_ct == 1 else round(len(along) * in_ct * rng.uniform(0.72, 1.05))
        self.vessels.append(_Vessel(name, points_mm, radius_mm, places_deg, parent, junction, shown))
        return len(self.vessels) - 1

    def junction(self, vessel: int, at: float) -> int:
        return round(at * (len(self.vessels[vessel].points_mm) - 1))

    def place(self, vessel: int, at: float) -> Floats:
        return self.vessels[vessel].places_deg[self.junction(vessel, at)]

    def spread(self, count: int | np.integer, first: float, last: float) -> Floats:
        """Random places between two shares of a vessel's length, one in each of `count` equal parts."""
        return first + (last - first) * (np.arange(count) + self.rng.uniform(0.15, 0.85, count)) / count


def _flatten(vessels: list[_Vessel]) -> Arteries:
    hidden = np.concatenate([np.arange(len(vessel.points_mm)) >= vessel.in_ct for vessel in vessels])
    starts = np.cumsum([0] + [len(vessel.points_mm) for vessel in vessels])
    upstream = np.arange(len(hidden)) - 1
    from_ostium_mm = np.concatenate([arc_length(vessel.points_mm) for vessel in vessels])
    on_left = np.zeros(len(hidden), bool)
    branches: list[Branch] = []
    branch_of = {-1: -1}
    for index, vessel in enumerate(vessels):
        own = slice(starts[index], starts[index + 1])
        source = own.start if vessel.parent < 0 else starts[vessel.parent] + vessel.junction
        upstream[own.start] = source
        from_ostium_mm[own] += from_ostium_mm[source]
        on_left[own] = on_left[source] or vessel.name == "LM"
        if vessel.in_ct:
            branch_of[index] = len(branches)
            shown = slice(vessel.in_ct)
            branches.append(
                Branch(vessel.name, vessel.points_mm[shown], branch_of[vessel.parent], vessel.radius_mm[shown])
            )
    order = np.argsort(hidden, kind="stable")
    return Arteries(
        tuple(branches),
        np.vstack([vessel.points_mm for vessel in vessels])[order],
        np.concatenate([vessel.radius_mm for vessel in vessels])[order],
        np.argsort(order)[upstream[order]],
        from_ostium_mm[order],
        on_left[order],
    )
