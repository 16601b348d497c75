"""Holds a session's records back until each run is over, and gives them out as hindsight has them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from guidance.coronary.hindsight import Hindsight
from guidance.coronary.intervention.marks import Marks
from guidance.records import Anatomy, Estimate, Overlay

if TYPE_CHECKING:
    from guidance.pipeline.offline import Step


def smoothed(steps: Iterable["Step"], runs: list[Hindsight]) -> Iterator["Step"]:
    """The tracker that makes `steps` adds to `runs` whenever it begins one."""
    anatomies: dict[str | None, Anatomy] = {}
    published = None
    for step in _overlays(steps, runs, anatomies):
        assert step.record["type"] == "overlay"
        if (name := step.record["anatomy"]) != published:
            published = name
            yield replace(step, record=anatomies[name], views=(), solve_ms=0.0)
        yield step


def _overlays(steps: Iterable["Step"], runs: list[Hindsight], anatomies: dict[str | None, Anatomy]) -> Iterator["Step"]:
    held: list[Step] = []
    for step in steps:
        if step.record["type"] == "anatomy":
            anatomies[step.record["id"] if step.record["branches"] else None] = step.record
            continue
        if len(runs) > 1:
            yield from _revised(held, runs.pop(0), anatomies)
            held = []
        held.append(step)
    yield from _revised(held, runs.pop(), anatomies) if runs else held


def _revised(held: list["Step"], run: Hindsight, anatomies: dict[str | None, Anatomy]) -> Iterator["Step"]:
    by_time = dict(run.estimates())
    by_drawing: dict[int, Estimate] = {}  # a repeated image was given the very same drawing as its first showing
    marks = Marks()
    if run.anatomy:
        marks.see(run.anatomy, None)
        marks.recall(cast(Overlay, step.record) for step in held)
    for step in held:
        overlay = step.record
        assert overlay["type"] == "overlay"
        if run.anatomy and (estimate := by_drawing.get(id(overlay["views"])) or by_time.get(overlay["time_s"])):
            by_drawing[id(overlay["views"])], anatomies[run.anatomy["id"]] = estimate, run.anatomy
            revised = Overlay(**{**overlay, **estimate, "anatomy": run.anatomy["id"]})
            # Marks are kept by anatomy, and hindsight draws the whole run with that of its turning point.
            revised.pop("target", None), revised.pop("stent", None)
            marks.add_to(revised)
            step = replace(step, record=revised)
        yield step
