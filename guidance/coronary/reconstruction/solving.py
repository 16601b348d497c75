"""From traced views and their cameras to a named tree in space, and a report of how well each view agrees."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.reconstruction.aligning import LEAST_SEPARATION_DEG, Solution, align
from guidance.coronary.reconstruction.assembly import assemble
from guidance.coronary.reconstruction.growing import covered
from guidance.coronary.reconstruction.matching import weight_of
from guidance.coronary.reconstruction.reading import SHOWN_MM, Reading
from guidance.coronary.reconstruction.views import SHIFT, STEP_MM, TURN, Sight, View, separation_deg
from guidance.coronary.reconstruction.voting import voted
from guidance.errors import Refusal
from guidance.geometry.camera import Camera
from guidance.geometry.curves import line_length, tangents_of
from guidance.geometry.pose import compose
from guidance.geometry.tree import Branch, Side, Tree
from guidance.planning.naming import named
from guidance.vessels.channels import ARTERIES

LEAST_ARTERY_MM = 40.0  # in a view that shows a tree
ONE_SIDED = 0.7  # of the votes, in a run that shows one tree
LEAST_AGREEMENT = 0.5  # of `shown` times `explained`
# Almost any two views can be matched, but those of two hearts only in short pieces, and with strange depths. This is
# the main strands' gain over all that the views offer.
LEAST_PAIRED = 0.22
RIGHT_FROM_LEFT_OSTIUM_MM = (-20.0, -25.0, -10.0)  # the usual place, since no view shows both


@dataclass(frozen=True, eq=False)
class Agreement:
    """Of one run with the tree that it helped to make."""

    side: Side
    view: View  # the frame that was chosen
    camera: Camera  # corrected, for the tree's coordinates
    explained: float  # the share of the view's traced lumen that the tree accounts for
    shown: float  # the share of the tree, where it is in the picture, that lies on a traced line of its own
    rms_mm: float  # of the tree from the lines that it was matched to, through `camera` alone
    turned_deg: float  # from the header's angles
    shifted_mm: float  # of the table, from its mean place in this tree's views


@dataclass(frozen=True, eq=False)
class Reconstruction:
    tree: Tree
    agreements: dict[str, Agreement]  # by run
    left_out: dict[str, str]  # by run: why


def reconstruct(runs: Mapping[str, Sequence[View]], advance: Callable[[], None] = lambda: None) -> Reconstruction:
    """Each run, by its name, offers frames from about the same cardiac phase, the likeliest first; one will do.

    `advance` is called once for each run. Runs that make no tree at all are refused.
    """
    left_out: dict[str, str] = {}
    sides: dict[Side, dict[str, list[Sight]]] = {"left": {}, "right": {}}
    filled = {
        name: [Sight.of(view) for view in views if _length_mm(view) >= LEAST_ARTERY_MM] for name, views in runs.items()
    }
    for name, sights in filled.items():
        if not sights:
            left_out[name] = "no contrast-filled coronary was found in it"
        elif side := _side(sights, filled.values()):
            sides[side][name] = sights
        else:
            left_out[name] = "it seems to show both trees at once; each must be injected alone"
    branches: list[Branch] = []
    agreements: dict[str, Agreement] = {}
    for side, offered in sides.items():
        if found := _one_tree(offered, side, left_out):
            tree, own = found
            moved_mm = np.zeros(3)
            if branches:
                moved_mm = branches[0].points_mm[0] + RIGHT_FROM_LEFT_OSTIUM_MM - tree.branches[0].points_mm[0]
            agreements |= {name: replace(each, camera=_moved(each.camera, moved_mm)) for name, each in own.items()}
            branches += _moved_branches(tree, moved_mm, len(branches))
        for _ in offered:
            advance()
    if not branches:
        causes = {cause: [name for name in runs if left_out[name] == cause] for cause in left_out.values()}
        raise Refusal("; ".join(f"{', '.join(names)}: {cause}" for cause, names in causes.items()))
    return Reconstruction(named(Tree(tuple(branches), from_angiograms=True)), agreements, left_out)


def _one_tree(
    offered: dict[str, list[Sight]], side: Side, left_out: dict[str, str]
) -> tuple[Tree, dict[str, Agreement]] | None:
    """About the isocentre. A run that is at odds with the others is added to `left_out`, with the cause."""
    if len(offered) < 2:
        left_out |= dict.fromkeys(offered, f"it is the only view of the {side} tree, and a tree needs two")
        return None
    widest_deg = max(separation_deg(a[0].stated, b[0].stated) for a, b in combinations(offered.values(), 2))
    if widest_deg < LEAST_SEPARATION_DEG:
        parallel = f"their beams are {widest_deg:.0f}° from parallel"
        cause = f"the views are too close: {parallel}, and depth needs {LEAST_SEPARATION_DEG:.0f}°"
        left_out |= dict.fromkeys(offered, cause)
        return None
    aligned = align(list(offered.values()), side)
    found = aligned.finished()
    scores = np.zeros(len(offered))
    if found.strands and len(found.sights) == len(offered) and not _strangers(aligned):
        if len(offered) == 2:
            found = voted(found, list(offered.values()))
        sights = [found.sights[run] for run in range(len(offered))]
        tree, shift_mm = assemble(found.strands, sights, side), np.mean([s.correction[SHIFT] for s in sights], axis=0)
        agreements = [_agreement(sight, tree, side, shift_mm) for sight in sights]
        scores = np.array([each.shown * each.explained for each in agreements])
        if scores.min() >= LEAST_AGREEMENT:
            return Tree(tuple(_moved_branches(tree, shift_mm))), dict(zip(offered, agreements, strict=True))
    if len(offered) <= 3 and np.count_nonzero(scores >= LEAST_AGREEMENT) < 2:
        cause = "the views do not show one tree from the angles given; check their patient and geometry"
        left_out |= dict.fromkeys(offered, cause)
        return None
    worst = list(offered)[scores.argmin()]
    left_out[worst] = f"it does not agree with the other views of the {side} tree; check its patient and geometry"
    return _one_tree({name: run for name, run in offered.items() if name != worst}, side, left_out)


def _strangers(aligned: Solution) -> bool:
    """A third view tells far more surely, and the planes of one run are one heart's."""
    first, second, *others = aligned.sights.values()
    offered = STEP_MM * sum(weight_of(sight.radius_mm).sum() for sight in (first, second))
    return not (others or first.view.simultaneous_with(second.view)) and aligned.gain < LEAST_PAIRED * offered


def _moved_branches(tree: Tree, by_mm: Floats, first: int = 0) -> list[Branch]:
    """As they are numbered when `first` others come before them."""
    return [replace(b, points_mm=b.points_mm + by_mm, parent=b.parent + first * (b.parent >= 0)) for b in tree.branches]


def _moved(camera: Camera, by_mm: Floats) -> Camera:
    return replace(camera, projection=camera.projection @ compose(np.eye(3), -by_mm))


def _length_mm(view: View) -> float:
    return sum(line_length(vessel.points_px) for vessel in view.vessels) * float(view.camera.pixel_mm(np.zeros(3)))


def _side(own: Sequence[Sight], runs: Iterable[Sequence[Sight]]) -> Side | None:
    """None for a run that shows both. The planes of a biplane run show one injection, so they vote together."""
    sights = [sight for run in runs for sight in run if any(sight.view.simultaneous_with(each.view) for each in own)]
    votes = np.sum([np.bincount(sight.artery, sight.radius_mm, len(ARTERIES)) for sight in sights], axis=0)
    right = votes[ARTERIES.index("RCA")] / votes.sum()
    return "right" if right > ONE_SIDED else "left" if 1 - right > ONE_SIDED else None


def _agreement(sight: Sight, tree: Tree, side: Side, mean_shift_mm: Floats) -> Agreement:
    lines, camera = [branch.points_mm for branch in tree.branches], sight.view.camera
    shown = Reading.of_tree(tree, [sight]).views > 0
    match = sight.match(tree.points_mm, np.vstack([tangents_of(line) for line in lines]))
    inside = np.isfinite(match.apart_mm)
    unbent_mm = match.across_mm + ((sight.traced - sight.points)[match.index] * match.normals).sum(axis=1)
    cover = np.max([covered(sight, line, SHOWN_MM) for line in lines], axis=0)
    return Agreement(
        side,
        sight.view,
        _moved(replace(camera, projection=camera.projection @ sight.stated_from_tree), mean_shift_mm),
        explained=float(np.average(cover, weights=sight.radius_mm**2)),
        shown=float(shown[inside].sum() / max(inside.sum(), 1)),
        rms_mm=float(np.sqrt(np.square(unbent_mm[shown]).sum() / max(shown.sum(), 1))),
        turned_deg=float(np.degrees(np.linalg.norm(sight.correction[TURN]))),
        shifted_mm=float(np.linalg.norm(sight.correction[SHIFT] - mean_shift_mm)),
    )
