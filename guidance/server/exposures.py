"""Which pictures are this case's. A frame grabber goes on sending the last patient's until there is a new one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from guidance.messages import RUN_GAP_S, Frame
from guidance.pipeline.repeats import Fingerprint, Seen

MOVED_ON_AFTER = 3  # other pictures in a row; one alone may be a glitch in the video


class _Shown:
    """What one view has shown in this run, which a source may hold or replay."""

    def __init__(self, last: Fingerprint | None = None) -> None:
        self.last: Fingerprint | None = None
        self._seen: Seen[bool] = Seen()
        if last:
            self.add(last)

    def add(self, image: Fingerprint) -> None:
        self.last = image
        self._seen.add(image, True)

    def __contains__(self, image: Fingerprint) -> bool:
        return self._seen.find(image) is not None


@dataclass
class _LeftOver:
    shown: _Shown
    others_in_a_row: int = 0


class Exposures:
    def __init__(self) -> None:
        self._own: dict[int, _Shown] = defaultdict(_Shown)  # by view
        self._left_over: dict[int, _LeftOver] = {}
        self._time_s: float | None = None

    @property
    def left_over(self) -> dict[int, Fingerprint]:
        """By view, the last case's last picture, while the source may still show it."""
        return {view: old.shown.last for view, old in self._left_over.items() if old.shown.last}

    def keep_out(self, left_over: Mapping[int, Fingerprint]) -> None:
        self._left_over = {view: _LeftOver(_Shown(image)) for view, image in left_over.items()} | self._left_over

    def for_next_case(self) -> "Exposures":
        following = Exposures()
        following._left_over = self._left_over | {view: _LeftOver(own) for view, own in self._own.items() if own.last}
        following._time_s = self._time_s
        return following

    def begin_run(self) -> None:
        """A file that is played again is a run of its own. Only a held picture carries over."""
        self._own.update({view: _Shown(own.last) for view, own in self._own.items()})
        for old in self._left_over.values():
            old.shown = _Shown(old.shown.last)

    def admit(self, views: Sequence[Frame]) -> tuple[Frame, ...]:
        """The views, blank where they still show the last case; none if they all do."""
        first, last_s, self._time_s = views[0], self._time_s, views[0].time_s
        if last_s is not None and abs(first.time_s - last_s) > RUN_GAP_S + abs(first.skipped_s):
            self.begin_run()
        if not self._left_over:
            return tuple(views)
        old = [self._is_left_over(view) for view in views]
        blanked = (
            replace(view, pixels=np.zeros_like(view.pixels)) if is_old else view
            for view, is_old in zip(views, old, strict=True)
        )
        return () if all(old) else tuple(blanked)

    def note(self, views: Sequence[Frame]) -> bool:
        """Remembers admitted views, and returns whether any is a new exposure."""
        images = {view.view: Fingerprint.of(view.pixels) for view in views}
        new = {view: image for view, image in images.items() if not (image.blank or image in self._own[view])}
        for view, image in new.items():
            self._own[view].add(image)
        return bool(new)

    def _is_left_over(self, frame: Frame) -> bool:
        if not (old := self._left_over.get(frame.view)) or (image := Fingerprint.of(frame.pixels)).blank:
            return False
        if image in old.shown:
            old.others_in_a_row = 0
            return True
        old.others_in_a_row += image not in self._own[frame.view]
        if old.others_in_a_row == MOVED_ON_AFTER:
            del self._left_over[frame.view]
        return False
