"""Gathers the views of each instant, which may come in any order or not at all."""

from guidance.messages import Frame, Views

MAX_UNPAIRED = 8
MAX_UNPAIRED_BYTES = 64 * 2**20


class Pairing:
    def __init__(self, within_s: float) -> None:
        """The views of one instant share a frame number, and their times differ by less than `within_s`."""
        self.unpaired = 0  # views that were given up on
        self._within_s = within_s
        self._partial: dict[int, dict[int, Frame]] = {}  # by index, then view

    def completed_by(self, frame: Frame) -> Views:
        """Every view of the frame's instant, or none while any is missing."""
        if frame.views == 1:
            return (frame,)
        partners = self._partial.pop(frame.index, {})
        views = {
            view: other
            for view, other in partners.items()
            if other.views == frame.views and abs(other.time_s - frame.time_s) < self._within_s
        } | {frame.view: frame}
        self.unpaired += len(partners) + 1 - len(views)
        if len(views) == frame.views:
            return tuple(views[view] for view in range(frame.views))
        self._partial[frame.index] = views
        self.give_up(but=min(MAX_UNPAIRED, max(MAX_UNPAIRED_BYTES // frame.pixels.nbytes, 1)))
        return ()

    def give_up(self, but: int = 0) -> None:
        """On every incomplete instant, `but` for so many of the newest."""
        while len(self._partial) > but:
            self.unpaired += len(self._partial.pop(next(iter(self._partial))))
