"""The 3D trees that a study without CT makes for itself, as its views come in."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.reconstruction.collecting import Collection, Injection, tree_of
from guidance.coronary.roadmap.mapper import Roadmap
from guidance.coronary.roadmap.storing import InDepth, stored
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.sensing.scene import Scene, observe
from guidance.coronary.stations import Station
from guidance.messages import Frame, Restore

TAUGHT_VIEWS, TAUGHT_FRAMES = 3, 40
RIGHT_TREE = 0.9  # the chance that a tree is this patient's, and paired well enough to wire by, before it is tracked


@dataclass(frozen=True)
class Reconstructing:
    """An errand: it takes seconds, needs nothing of the session, and can be pickled."""

    injections: tuple[Injection, ...]

    def __call__(self) -> Restore | None:
        if not (tree := tree_of(self.injections)):
            return None
        roadmap = Roadmap.of(tree)
        for injection in self.injections[-TAUGHT_VIEWS:]:
            with suppress(np.linalg.LinAlgError):
                _teach(roadmap.hypotheses, injection.frames[:TAUGHT_FRAMES])
        return Restore(stored({}, {roadmap: None}))


def _teach(hypotheses: Hypotheses, frames: Sequence[Frame]) -> None:
    """Tracks the tree through an injection, to learn how it beats, as a CT's would have by now."""
    hypotheses.begin(after_gap=True)
    scene = Scene(observe(frames[:1])[0])
    for frame, step_s in zip(
        frames, np.diff([frame.time_s for frame in frames], prepend=frames[0].time_s - 0.1), strict=True
    ):
        views = observe([frame])
        pan = scene.pan(views[0], step_s)
        r_wave = (0.0, step_s / 2) if frame.r_wave else None
        instant = Instant(views, step_s, pan.by_mm[None], np.array([pan.slack_mm]), r_wave, None)
        hypotheses.step(instant)
        hypotheses.update(instant)


class Depth:
    def __init__(self) -> None:
        self.trees: dict[str | None, Roadmap] = {}  # by side
        self.waiting: InDepth = {}  # from a file, which may be another patient's
        self._collection = Collection()
        self._injected: str | None = None  # the side, most lately

    def begin(self, station: Station) -> Roadmap | None:
        """Start on a run. Returns the tree that the catheter is likeliest to be in."""
        for tree in [tree for tree, awaits in self.waiting.items() if station in (awaits or ())]:
            del self.waiting[tree]
            if tree.side not in self.trees:
                self.take(tree)
        self._collection.begin()
        return self.trees.get(self._injected)

    def see(self, frame: Frame, instant: Instant, shown: Roadmap | None) -> None:
        """`shown` is the roadmap that lies on the frame's vessels."""
        self._injected = shown.side if shown else self._injected
        self._collection.add(frame, instant, shown.side if shown else None)

    def take(self, tree: Roadmap) -> None:
        """At a new angle, only the catheter's tip places it."""
        nowhere = np.zeros(3)
        saved = SavedTrack(frozenset([0]), RIGHT_TREE, nowhere, 2.0, nowhere, (), ())
        self.trees[tree.side], self._injected = replace(tree, saved=saved), self._injected or tree.side

    def errands(self) -> list[Reconstructing]:
        """A tree that was restored is not replaced by one from fewer views."""
        return [
            Reconstructing(injections)
            for side, injections in self._collection.ready().items()
            if side not in self.trees or len(injections) >= _most_views(self.trees[side])
        ]


def _most_views(roadmap: Roadmap) -> float:
    return max((branch.views.max() for branch in roadmap.tree.branches if branch.views is not None), default=0)
