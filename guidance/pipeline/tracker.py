"""What a session asks of the part that knows the anatomy."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from guidance.arrays import Floats
from guidance.messages import ChooseTree, Correction, Frame, NewRun, Reset, Restore, Signal, StartAt, Undo
from guidance.records import Anatomy, Estimate

Errand = Callable[[], Restore | None]  # equal to another if it would do the same; it can be pickled


class Tracker(Protocol):
    @property
    def anatomy(self) -> Anatomy | None:
        """What the estimates refer to. The session publishes it whenever its id changes."""

    def track(self, views: Sequence[Frame]) -> Estimate:
        """Take the views of one instant, in view order. A Refusal leaves the tracker as it was."""

    def notice(self, message: NewRun | Signal | Reset | ChooseTree | StartAt | Restore) -> None:
        """Take anything that is not a frame, and ignore what does not apply to this anatomy."""

    def learnt(self) -> dict[str, Floats]:
        """What is worth keeping about this patient across a restart."""


@runtime_checkable
class Deferring(Protocol):
    """A tracker that publishes first and learns afterwards."""

    def settle(self) -> None:
        """Finish the last frame's work, if any is left. The session calls this before anything else."""


@runtime_checkable
class Correctable(Protocol):
    """A tracker that takes corrections by hand."""

    @property
    def corrections(self) -> Sequence[Correction]:
        """Those in force, in the order made."""

    def correct(self, message: Correction | Undo) -> None: ...


@runtime_checkable
class Delegating(Protocol):
    """A tracker with work that is too long for any frame to wait for."""

    def errands(self) -> Sequence[Errand]:
        """What is worth doing as things stand, whether or not it has been done. Asking changes nothing."""
