"""Corrections by hand: how each is put as a message, and which are in force."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.intervention.following import Followed, Sightings
from guidance.coronary.intervention.places import Drawing, place_at
from guidance.coronary.intervention.routes import Routes
from guidance.errors import Refusal
from guidance.messages import Correction, DeleteBranch, DragPoint, Frame, StartAgain
from guidance.records import Estimate, Overlay

SHOWN_FRAMES = 400  # more than a display can step back through
KEPT_FRAMES, KEPT_BYTES, READ_AGAIN = 120, 96 * 2**20, 45
FARTHEST_DRAG_MM = 30.0
GROWN, GROWN_MM = 1.5, 15.0


class Shown:
    """The latest overlays, which commands name by run and frame. It makes their messages."""

    def __init__(self, seen: Sightings) -> None:
        self._seen = seen
        self.overlays: deque[Overlay] = deque(maxlen=SHOWN_FRAMES)

    def drag(self, run: int, frame: int, view: int, branch: int, point: float, to_px: tuple[float, float]) -> DragPoint:
        overlay = self._overlay(run, frame)
        if view >= len(overlay["views"]) or not overlay["views"][view]["branches"]:
            raise Refusal("nothing is drawn in that view")
        routes = self._seen.named(overlay["anatomy"] or "").routes
        drawing = Drawing(routes, overlay["views"][view])
        if (row := drawing.row(round(routes.position(branch, point)))) is None:
            raise Refusal("that branch is not drawn")
        to_mm = np.multiply(to_px, drawing.view["pixel_mm"])
        if np.linalg.norm(to_mm - drawing.at_mm[int(row)]) > FARTHEST_DRAG_MM:
            raise Refusal(f"a drag is {FARTHEST_DRAG_MM:.0f} mm at most; if the whole tree is wrong, start again")
        return DragPoint(routes.anatomy["id"], view, drawing.geometry, drawing.points, drawing.at_mm, int(row), to_mm)

    def deletion(self, anatomy: str, branch: int) -> DeleteBranch:
        sighting = self._seen.named(anatomy)
        routes, first = sighting.routes, sighting.routes.position(branch, 0)
        position = first + (routes.starts[branch + 1] - 1 - first) / 2
        gone, length_mm = _subtree(routes, branch)
        if sighting.last and all(each["branch"] in gone for each in sighting.last.view["branches"]):
            raise Refusal("that is the whole tree; start again instead")
        return DeleteBranch(place_at(routes, position, sighting.last), length_mm)

    def new_start(self, run: int | None, frame: int | None) -> StartAgain:
        overlay = self._overlay(run, frame)
        return StartAgain(overlay["frame"], overlay["time_s"])

    def _overlay(self, run: int | None, frame: int | None) -> Overlay:
        for overlay in reversed(self.overlays):
            if run in (None, overlay["run"]) and frame in (None, overlay["frame"]):
                return overlay
        raise Refusal("that frame is not among the latest")


@dataclass(eq=False)
class Made:
    correction: Correction
    undo: Callable[[], None] = lambda: None
    followed: Followed | None = None  # of a deleted branch


@dataclass(eq=False)
class Corrections:
    made: list[Made] = field(default_factory=list)
    filled: deque[Sequence[Frame]] = field(default_factory=deque)  # the latest frames with contrast, at this position
    _seen: Sightings = field(default_factory=Sightings)

    def keep(self, views: Sequence[Frame]) -> None:
        self.filled.append(views)
        while len(self.filled) > min(KEPT_FRAMES, KEPT_BYTES / sum(view.pixels.nbytes for view in views)):
            self.filled.popleft()

    def frames_from(self, start: StartAgain) -> list[Sequence[Frame]]:
        named = [(views[0].index, views[0].time_s) for views in self.filled]
        if (start.frame, start.time_s) not in named:
            raise Refusal("that frame shows no contrast, or is not among the latest that do from this angle")
        return list(self.filled)[named.index((start.frame, start.time_s)) :][:READ_AGAIN]

    def delete(self, deletion: DeleteBranch) -> None:
        self.made.append(Made(deletion, followed=self._seen.traced(deletion.place)))

    def undo(self) -> None:
        if not self.made:
            raise Refusal("there is no correction to undo")
        self.made.pop().undo()

    def prune(self, estimate: Estimate, hypotheses: Hypotheses) -> None:
        """Deleted branches, and all that hangs from them, are not drawn and claim no vessel from the next frame on."""
        vessels, deletions = hypotheses.vessels, [each for each in self.made if each.followed]
        # The next roadmap is traced from the mended one, and then there is no undoing.
        if vessels.source == "angiogram":
            present = vessels.anatomy["id"]
            self.made[:] = [each for each in self.made if getattr(each.correction, "anatomy", present) == present]
        view = estimate["views"][0].copy() if estimate["views"] else None
        self._seen.see(vessels.anatomy, view, [each.followed for each in deletions if each.followed])
        gone = frozenset(branch for each in deletions for branch in _branches(each, self._seen[-1].routes))
        vessels.disown(gone)
        leave_out(estimate, gone)


def leave_out(estimate: Estimate, gone: frozenset[int]) -> None:
    for drawn in estimate["views"] if gone else ():
        drawn["branches"] = [branch for branch in drawn["branches"] if branch["branch"] not in gone]
    if "tree" in estimate:
        estimate["tree"] = [branch for branch in estimate["tree"] if branch["branch"] not in gone]


def _branches(deleted: Made, routes: Routes) -> list[int]:
    """A later roadmap may join true vessels to the false stretch. If it is then much longer, it is left alone."""
    assert deleted.followed and isinstance(deleted.correction, DeleteBranch)
    if (position := deleted.followed.positions.get(routes.anatomy["id"])) is None:
        return []
    branches, length_mm = _subtree(routes, int(routes.branch[int(position)]))
    return branches if length_mm < GROWN * deleted.correction.length_mm + GROWN_MM else []


def _subtree(routes: Routes, root: int) -> tuple[list[int], float]:
    """Its branches, and their length."""
    found = [root]
    for index, branch in enumerate(routes.anatomy["branches"]):
        found += [index] * (branch.get("parent") in found)
    return found, float((routes.along_mm[routes.starts[1:][found] - 1] - routes.along_mm[routes.starts[found]]).sum())
