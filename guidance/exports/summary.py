"""A study in a few figures, for the terminal and the head of the report."""

from collections import Counter
from statistics import median

from guidance.display.drawing import RELIABLE
from guidance.records import Overlay


class Summary:
    def __init__(self) -> None:
        self._states: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._reliable = 0
        self._solves_ms: list[float] = []

    def add(self, overlay: Overlay, solve_ms: float) -> None:
        self._states[overlay["state"]] += 1
        self._reliable += overlay["reliability"] >= RELIABLE
        self._solves_ms.append(solve_ms)
        if reason := overlay.get("reason"):
            self._reasons[reason] += 1

    @property
    def frames(self) -> int:
        return len(self._solves_ms)

    def facts(self) -> list[tuple[str, str]]:
        facts = [
            ("Frames", str(self.frames)),
            *((state.capitalize(), str(count)) for state, count in self._states.most_common()),
            (f"Reliability {RELIABLE:.0%} or more", str(self._reliable)),
            ("Median time per frame", f"{median(self._solves_ms):.1f} ms"),
        ]
        if not self._reliable and self._reasons:
            facts.append(("Commonest reason", self._reasons.most_common(1)[0][0]))
        return facts
