"""Which artery each point of a tree belongs to, by where it runs on the heart.

The circumflex and the right coronary circle the base, in the groove between atria and ventricles. The LAD and the PDA
run to the apex along the two edges of the septum. The rest are named after the trunk that they leave and the wall
that they cross. Names follow the SCCT's segment model (Leipsic et al., J Cardiovasc Comput Tomogr 8:342, 2014).
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import takewhile

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.geometry.curves import unit
from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Side
from guidance.planning.heart import APICAL, LATERAL, UP, on_the_heart

TRUNKS = ("LAD", "LCX", "RCA", "PDA")
LEFT_MAIN_MM = 35.0  # the circumflex leaves before this
TWIG_MM = 10.0  # a shorter side branch is only numbered
TRIFURCATION_MM = 3.0
STUMP_MM = 1.2  # radius: a vessel that ends wider has been cut off
CLOSE_CALL = 0.3


class Arteries:
    """`names` has a name for each node, or "". `pins` are tips that a person has said the `TRUNKS` end at.

    If `divided`, the left main and the right coronary end where they fork. If not, each runs on to a tip.
    """

    def __init__(
        self,
        nodes: Nodes,
        ostia: Mapping[int, Side],
        pins: Mapping[str, int],
        divided: bool,
        doubt: Callable[[str], object],
    ) -> None:
        self._nodes, self._pins = nodes, pins
        self.names = np.full(len(nodes.parent), "", object)
        left, right = ([root for root in ostia if ostia[root] == side] for side in ("left", "right"))
        fed = [reduce(np.logical_or, map(nodes.beyond, roots), nodes.parent < -1) for roots in (left, right)]
        ostia_mm = {side: nodes.points_mm[root] for root, side in reversed(list(ostia.items()))}
        # The LAD is found on a heart that lies as usual, and then shows how this one does.
        self._at = on_the_heart(nodes.points_mm, ostia_mm, nodes.points_mm[:0])
        lad = self._lad(left, doubt)
        self._at = on_the_heart(nodes.points_mm, ostia_mm, nodes.points_mm[lad])
        if past_main := [node for node in lad if nodes.depth_mm[node] > LEFT_MAIN_MM]:
            fed[0] &= ~nodes.beyond(past_main[0])
        lcx = self._round_the_base("LCX", fed[0], left, +1)
        rca = self._round_the_base("RCA", fed[1], right, -1)
        main = list(takewhile(set(lcx).__contains__, lad))
        if lcx and "LCX" not in pins and not self._is_circumflex(lcx, len(main), doubt):
            lcx = main = []
        for name, path in (("LCX", lcx), ("LAD", lad), ("RCA", rca)):
            self.names[path] = name
        if divided and main and nodes.depth_mm[main[-1]] > 2:
            self.names[main] = "LM"
        past_crux = self._pda(lcx[len(main) :], rca, divided)
        self._side_branches(lad, lcx, rca, main[-1] if main else None, past_crux)
        for root in right:
            if not self.names[root] and "Conus" not in self.names:
                self.names[nodes.longest_from(root)] = "Conus"

    def _lad(self, roots: list[int], doubt: Callable[[str], object]) -> list[int]:
        """Of the vessels that make for the apex, the one on top of the septum: diagonals lie to its left, and septal
        branches below it. Rivals are compared at each fork, from the tips up, so it matters little how the heart lies.
        """
        nodes = self._nodes
        if "LAD" in self._pins or not roots:
            return nodes.path_to(self._pins["LAD"]) if "LAD" in self._pins else []
        ways: dict[int, list[int]] = {}  # from a tip back to each node
        close: dict[int, int] = {}  # the fork at which a tip only just won

        def better(first: list[int], second: list[int]) -> list[int]:
            leads, unsure = self._leads(first[::-1], second[::-1])
            winner = first if leads else second
            if unsure:
                close[winner[0]] = winner[-1]
            return winner

        for node in np.array(nodes.downstream)[::-1].tolist():
            rivals = [ways.pop(child) for child in nodes.children[node]]
            ways[node] = reduce(better, rivals) if rivals else []
            ways[node].append(node)
        path = reduce(better, [ways[root] for root in roots])[::-1]
        midway, beyond = (self._at[path][np.abs(self._at[path, APICAL] - mm).argmin()] for mm in (25, 55))
        if midway[LATERAL] > 32 or midway[UP] < 15:  # that is a marginal or a ramus, and at most a stump is left
            on_top = np.flatnonzero((self._at > [-25, 25, -5]).all(axis=1) & (self._at[:, LATERAL] < 20))
            stumps = [node for node in on_top.tolist() if not nodes.children[node] and nodes.path_to(node)[0] in roots]
            doubt("the LAD seems to end early" if stumps else "no vessel of the left tree runs where the LAD does")
            return nodes.path_to(max(stumps, key=lambda node: self._at[node, APICAL])) if stumps else []
        if beyond[APICAL] < 40:
            doubt("the LAD seems to end early")
        elif beyond[LATERAL] > 26:
            doubt("the LAD runs far to the left; if it is occluded, its end is really a diagonal")
        if path[-1] in close:
            doubt(f"{nodes.depth_mm[close[path[-1]]]:.0f} mm from the ostium, either of two may be the LAD")
        return path

    def _leads(self, first: list[int], second: list[int]) -> tuple[bool, bool]:
        """Whether the first way from a fork is more like the LAD than the second, and whether that is a close call."""
        reaches = [np.maximum.accumulate(self._at[way, APICAL]) for way in (first, second)]
        start = min(reach[0] for reach in reaches)
        gains_mm = [reach[-1] - start for reach in reaches]
        levels = start + np.linspace(0.3, 1, 8) * min(gains_mm)
        lateral_mm, up_mm, _ = np.subtract(
            *(
                self._at[way][np.searchsorted(reach, levels - 1e-6)].mean(axis=0)
                for way, reach in zip((first, second), reaches, strict=True)
            )
        )
        # A rival that is lower and to the right is a septal branch, unless it is too long for one.
        up_weight = 0.5 if lateral_mm * up_mm < 0 else np.interp(min(gains_mm), [25, 50], [0.5, 0.1])
        lead = np.clip((up_weight * up_mm - 0.85 * lateral_mm) / (0.3 * min(gains_mm) + 4), -1.5, 1.5)
        further = 2 * np.log((gains_mm[0] + 5) / (gains_mm[1] + 5))
        if (radius_mm := self._nodes.radius_mm) is not None:
            widths_mm = [
                np.median(radius_mm[way][reach <= max(levels[-1], reach[0])]) + 0.1
                for way, reach in zip((first, second), reaches, strict=True)
            ]
            lead += np.log(widths_mm[0] / widths_mm[1])
            short, long = (first, second) if further < 0 else (second, first)
            # One that is cut off at full width may be an occluded LAD, whose length says nothing.
            blunt = self._end_radius_mm(short) > max(STUMP_MM, 1.1 * np.median(radius_mm[long]))
            if blunt and min(gains_mm) > 8 and lead * (lead + further) < 0 and abs(lead) > 2 * CLOSE_CALL:
                return bool(lead + further > 0), True
        return bool(lead + further > 0), bool(abs(lead + further) < CLOSE_CALL and min(gains_mm) > 25)

    def _end_radius_mm(self, way: list[int]) -> float:
        last = np.array(way)[self._nodes.depth_mm[way] > self._nodes.depth_mm[way[-1]] - 6]
        return 0.0 if self._nodes.radius_mm is None else float(np.median(self._nodes.radius_mm[last]))

    def _groove_mm(self, root: int, sense: int) -> Floats:
        """How far round the base each node has come from an ostium, less how far it has strayed from the groove."""
        angle = sense * np.arctan2(self._at[:, LATERAL], self._at[:, UP])
        turned = (angle - angle[root] + np.pi / 2) % (2 * np.pi) - np.pi / 2
        ring = np.clip(np.hypot(self._at[:, LATERAL], self._at[:, UP]) / 22, 0, 1)  # atrial branches cross its middle
        groove_mm = 5 - 5 * sense  # the tricuspid valve lies nearer the apex than the mitral
        return 40 * ring * turned - 0.7 * np.abs(self._at[:, APICAL] - groove_mm)

    def _round_the_base(self, name: str, among: Mask, roots: list[int], sense: int) -> list[int]:
        if name in self._pins or not roots:
            return self._nodes.path_to(self._pins[name]) if name in self._pins else []
        groove_mm = np.where(among, self._groove_mm(roots[0], sense), -np.inf)
        last = int(groove_mm.argmax())
        return self._nodes.path_to(last)[:-1] + self._nodes.longest_from(last)

    def _is_circumflex(self, path: list[int], shared: int, doubt: Callable[[str], object]) -> bool:
        """Whether the left tree's best way round the base goes far round it, after the nodes shared with the LAD."""
        own = path[max(shared - 1, 0) :]
        groove_mm = self._groove_mm(path[0], +1)[own]
        if (gain_mm := groove_mm.max() - groove_mm[0]) > 10:
            return True
        small = gain_mm > 4 and self._nodes.depth_mm[own[0]] < 20
        doubt("the LCX is small, and may be a ramus" if small else "no circumflex was found, so no left main is named")
        return bool(small)

    def _pda(self, lcx: list[int], rca: list[int], divided: bool) -> list[int]:
        """It runs for the apex under the septum, from whichever trunk is dominant. Returns the RCA past the crux."""
        if "PDA" in self._pins:
            path = self._nodes.path_to(self._pins["PDA"])
        else:  # nearly nine hearts in ten are right dominant
            path = self._under_the_septum(rca, 32) or self._under_the_septum(lcx, 15)
        on_right, own = path[:1] == rca[:1], [node for node in path if not self.names[node]]
        if path and not own and divided:  # the trunk ends as the PDA, which starts where it turns out of the groove
            own = path[int(self._groove_mm(path[0], -1 if on_right else 1)[path].argmax()) + 1 :]
        self.names[own] = "PDA"
        if not (own and on_right):
            return []
        onward = [node for node in rca[len(path) - len(own) :] if self.names[node] == "RCA"]
        past_crux = onward[np.searchsorted(np.maximum.accumulate(self._at[onward, LATERAL]), -25) :]
        if divided and len(past_crux) > 1:
            self.names[past_crux] = "PLV"
        return past_crux

    def _under_the_septum(self, trunk: list[int], most_aside_mm: float) -> list[int]:
        """From the ostium to the end of the trunk, or of its branch, that keeps longest and nearest to that line."""
        best, found = -np.inf, []
        for tip in [*trunk[-1:], *(way[-1] for _, way in self._leaving(trunk))]:
            at = self._at[path := self._nodes.path_to(tip)]
            under = at[np.maximum.accumulate(at[:, UP] < -18)]  # from where it reaches the underside
            if len(under) and (run_mm := under[-1, APICAL] - under[:, APICAL].min()) > TWIG_MM:
                aside_mm = abs(under[under[:, APICAL] >= under[-1, APICAL] - run_mm / 2, LATERAL].mean())
                score = min(run_mm, 50) / 2 - aside_mm**2 / 20 - 6 * (tip == trunk[-1])
                if aside_mm < most_aside_mm and score > best:
                    best, found = score, path
        return found

    def _leaving(self, trunk: list[int]) -> list[tuple[int, list[int]]]:
        """Each branch of a trunk that has no name yet: the node that it leaves, and its longest way."""
        forks = ((node, child) for node in trunk for child in self._nodes.children[node])
        return [(node, self._nodes.longest_from(child)) for node, child in forks if not self.names[child]]

    def _side_branches(
        self, lad: list[int], lcx: list[int], rca: list[int], fork: int | None, past_crux: list[int]
    ) -> None:
        nodes, counts = self._nodes, Counter[str]()
        for trunk, node, way in [(path, *each) for path in (lad, lcx, rca) for each in self._leaving(path)]:
            depth_mm = nodes.depth_mm[node]
            if self.names[way[0]] or (length_mm := nodes.depth_mm[way[-1]] - depth_mm) < TWIG_MM:
                continue
            heading = self._along(way, depth_mm + 25) - self._at[node]
            onward = self._at[way[-1], APICAL] - self._at[node, APICAL] > 0.3 * length_mm
            forwards_mm = nodes.points_mm[node, 1] - nodes.points_mm[way[-1], 1]
            at_fork = trunk is not rca and fork is not None and depth_mm < nodes.depth_mm[fork] + TRIFURCATION_MM
            if at_fork and onward and heading[LATERAL] > 0 and length_mm > 2 * TWIG_MM and "Ramus" not in counts:
                stem = "Ramus"
            elif trunk is lad and self.names[node] == "LAD":
                stem = _off_the_lad(heading, self._along(lad, depth_mm + 15) - self._along(lad, depth_mm - 10))
            elif trunk is rca and depth_mm < 20 and forwards_mm > 8 and "Conus" not in counts:
                stem = "Conus"
            elif trunk is rca:
                under = self._at[way[-1], UP] < -10 and self._at[way[-1], LATERAL] > -25
                stem = ("PL" if node in past_crux else "" if under else "AM") * bool(onward)
            else:
                stem = "OM" * bool(onward and trunk is lcx)
            if stem:
                counts[stem] += 1
                self.names[way] = stem if stem in ("Ramus", "Conus") else f"{stem}{counts[stem]}"

    def _along(self, path: list[int], depth_mm: float) -> Floats:
        return self._at[path[min(int(np.searchsorted(self._nodes.depth_mm[path], depth_mm)), len(path) - 1)]]


def _off_the_lad(heading: Floats, course: Floats) -> str:
    """Seen along the LAD, diagonals leave to the left and septal branches dive. Others cross the right ventricle."""
    inwards = np.cross(np.eye(3)[LATERAL], course)
    leftwards = np.cross(unit(course), inwards)
    angle_deg = np.degrees(np.arctan2(heading @ leftwards, heading @ inwards))
    return "D" if 28 < angle_deg < 160 else "S" if -60 < angle_deg <= 28 else ""
