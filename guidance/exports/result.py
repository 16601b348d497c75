"""What every writer is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from guidance.messages import Frame
from guidance.records import Anatomy, Overlay


@dataclass(frozen=True, eq=False)
class Result:
    """One instant, with all that a writer may want to say about it."""

    overlay: Overlay
    views: Sequence[Frame]
    anatomy: Anatomy | None
    solve_ms: float
    series: Mapping[str, float | None]


Write = Callable[[Result], None]
