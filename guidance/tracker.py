"""What a session asks of the part that knows the anatomy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from guidance.errors import Refusal
from guidance.messages import Correction, Frame, Notice, Restore, Undo
from guidance.records import Anatomy, Estimate

Errand = Callable[[], Restore | None]  # equal to another if it would do the same; it can be pickled


class Tracker(ABC):
    """An anatomy needs only `track` and `anatomy`, and overrides whatever else applies to it."""

    anatomy: Anatomy | None  # what the estimates refer to; the session publishes it whenever its id changes

    @abstractmethod
    def track(self, views: Sequence[Frame]) -> Estimate:
        """Take the views of one instant, in view order. A Refusal leaves the tracker as it was."""

    def settle(self) -> None:  # noqa: B027
        """Do the work that the last overlay did not need. The session calls this before anything else."""

    def notice(self, message: Notice) -> None:  # noqa: B027
        """Take anything that is not a frame, and ignore what does not apply to this anatomy."""

    def learnt(self) -> dict[str, Any]:
        """What is worth keeping about this patient across a restart."""
        return {}

    @property
    def corrections(self) -> Sequence[Correction]:
        """Those in force, in the order made."""
        return ()

    def correct(self, message: Correction | Undo) -> None:
        raise Refusal("this anatomy cannot be corrected by hand")

    def errands(self) -> Sequence[Errand]:
        """Work that is too long for any frame to wait for, whether or not it has been done. Asking changes nothing."""
        return ()
