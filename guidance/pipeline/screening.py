"""Keeps from a tracker the frames that would mislead it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from guidance.messages import RUN_GAP_S, Frame, LoadPatient, NewRun, Reset, Signal
from guidance.pipeline.repeats import Fingerprint, Seen
from guidance.pipeline.scenery import Scenery
from guidance.records import Estimate, nothing_to_draw
from guidance.tracker import Tracker
from guidance.wire.pixels import without_wild_pixels

VIEW_CHANGED = "the view has changed and no new geometry has come"
NOT_LIVE = "the image is not live"


@dataclass(frozen=True, eq=False)
class _Drawn:
    estimate: Estimate
    anatomy_id: str | None


_NOTHING = _Drawn(nothing_to_draw("searching", NOT_LIVE), None)


class Screening:
    """An image that is not live adds no evidence, and gets the overlay that it had when it was.

    A view that has changed under its old geometry gets none.
    """

    def __init__(self) -> None:
        self._seen: dict[int, Seen[_Drawn]] = defaultdict(Seen)
        self._held: dict[int, Fingerprint] = {}  # by view, while its images are repeats
        self._left_over: dict[int, Fingerprint] = {}  # held since before this patient, or a reset
        self._scenery: dict[int, Scenery] = defaultdict(Scenery)
        self._stated: set[int] = set()  # views whose geometry has been stated since their last live image
        self._tracked_s: float | None = None

    def notice(self, message: object) -> None:
        """A monitor may go on showing the last patient, so their images are remembered, with nothing drawn on them."""
        if isinstance(message, LoadPatient | Reset):
            self._left_over |= self._held
        if isinstance(message, LoadPatient):
            for seen in self._seen.values():
                seen.replace_notes(_NOTHING)
            self._scenery.clear()
            self._stated.clear()
            self._tracked_s = None
        elif isinstance(message, NewRun | Reset):
            self._seen.clear()
            for view, image in self._left_over.items():
                self._seen[view].add(image, _NOTHING)
            self._tracked_s = None

    def track(self, tracker: Tracker, views: Sequence[Frame]) -> tuple[Estimate, bool]:
        """The estimate, and whether every view is live."""
        self._stated |= {view.view for view in views if not view.geometry_carried}
        views = [view.showing(without_wild_pixels(view.pixels)) for view in views]
        images = [Fingerprint.of(view.pixels) for view in views]
        before = [self._seen[view.view].find(image) for view, image in zip(views, images, strict=True)]
        for view, drawn, image in zip(views, before, images, strict=True):
            if drawn:
                self._held[view.view] = image
            elif not image.blank:
                self._held.pop(view.view, None)
                self._left_over.pop(view.view, None)
        views = [
            replace(view, live=False) if drawn or image.blank else view
            for view, drawn, image in zip(views, before, images, strict=True)
        ]
        live = [view for view in views if view.live]
        if not live:
            if any(view.r_wave for view in views):
                tracker.notice(Signal("r_wave", np.array([views[0].time_s]), np.ones(1)))
            first = before[0]
            if first and all(drawn is first for drawn in before) and first.anatomy_id == _anatomy_id(tracker):
                return first.estimate, False
            return nothing_to_draw("searching" if self._tracked_s is None else "lost", NOT_LIVE), False

        estimate = self._estimate(tracker, views, live)
        drawn = _Drawn(estimate, _anatomy_id(tracker))
        for view, image in zip(views, images, strict=True):
            self._seen[view.view].add(image, drawn)
        return estimate, len(live) == len(views)

    def _estimate(self, tracker: Tracker, views: Sequence[Frame], live: Sequence[Frame]) -> Estimate:
        gap_s = np.inf if self._tracked_s is None else views[0].time_s - self._tracked_s
        changed = [
            self._scenery[view.view].has_changed(view, view.view in self._stated, gap_s > RUN_GAP_S) for view in live
        ]
        self._stated -= {view.view for view in live}
        # A limb fills the picture and moves between runs, so there is no scenery behind it to go by.
        if any(changed) and not (tracker.anatomy and tracker.anatomy.get("solid")):
            return nothing_to_draw("lost", VIEW_CHANGED)
        if RUN_GAP_S < gap_s < np.inf:  # the video went on, but the X-rays had stopped
            tracker.notice(NewRun())
        estimate = tracker.track(views)
        self._tracked_s = views[0].time_s
        return estimate


def _anatomy_id(tracker: Tracker) -> str | None:
    return tracker.anatomy["id"] if tracker.anatomy else None
