"""Follows one patient's coronary arteries from frame to frame."""

from collections.abc import Sequence

from guidance.arrays import Floats
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import Frame, Message
from guidance.records import Anatomy, Estimate, nothing_to_draw


class CoronaryTracker:
    def __init__(self, tree: Tree | None, motion: TreeMotion | None, ahead_ms: float, moving_tree: bool) -> None:
        self.anatomy: Anatomy | None = tree and Anatomy(
            type="anatomy",
            id=f"ct-{tree.length_mm:.0f}",
            source="ct",
            branches=[{"name": branch.name, "points_mm": branch.points_mm} for branch in tree.branches],
        )

    def track(self, views: Sequence[Frame]) -> Estimate:
        return nothing_to_draw("searching", "no contrast yet")

    def notice(self, message: Message) -> None:
        pass

    def learnt(self) -> dict[str, Floats]:
        return {}
