"""Smoothing with two filters: the track goes back through the run from the injection's end, and meets the live one."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.intervention.corrections import leave_out
from guidance.coronary.intervention.devices import Devices
from guidance.coronary.model.rhythm import Rhythm, smoothed
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.sensing.scene import observe
from guidance.estimation.loss import WITHDRAWN
from guidance.messages import Frame
from guidance.records import Anatomy, Estimate, nothing_to_draw

FULL = 0.7  # of the most artery seen
TRUSTED = 0.5
MOST_FRAMES, MOST_BYTES = 900, 2**30  # a longer run is smoothed in pieces


class _Kept(NamedTuple):
    frames: Sequence[Frame]
    instant: Instant
    live: Estimate
    anatomy: Anatomy | None  # that `live` was drawn with
    finished: Callable[[Estimate], Estimate]  # makes an estimate of these frames ready to publish


class Hindsight:
    """Keeps a run's frames, but not their features, which are several times as large."""

    def __init__(self, in_space: bool) -> None:
        self._in_space = in_space
        self._kept: list[_Kept] = []
        self._rhythms: list[Rhythm | None] = []
        self._artery_mm = self._fullest_mm = 0.0
        self._turning: tuple[int, Hypotheses] | None = None  # the last frame worth going back from

    @property
    def anatomy(self) -> Anatomy | None:
        return self._turning[1].vessels.anatomy if self._turning else None

    @property
    def full(self) -> bool:
        frames = self._kept[-1].frames if self._kept else ()
        return len(self._kept) >= min(MOST_FRAMES, MOST_BYTES / (1 + sum(frame.pixels.nbytes for frame in frames)))

    def keep(
        self,
        frames: Sequence[Frame],
        instant: Instant,
        live: Estimate,
        anatomy: Anatomy | None,
        finished: Callable[[Estimate], Estimate],
    ) -> None:
        self._kept.append(_Kept(frames, replace(instant, views=()), live.copy(), anatomy, finished))
        self._artery_mm = instant.artery_mm
        self._fullest_mm = max(self._fullest_mm, self._artery_mm)

    def note(self, hypotheses: Hypotheses | None) -> None:
        """Once the tracker has learnt from the frame that was kept last."""
        self._rhythms.append(hypotheses.rhythm if hypotheses else None)
        if not (hypotheses and (leader := hypotheses.leader) and leader.identity.chance > TRUSTED):
            return
        other_tree = not self._turning or self._turning[1].vessels is not hypotheses.vessels
        if other_tree or self._artery_mm > FULL * self._fullest_mm:
            twin = copy(hypotheses)
            twin.tracks = [leader.copy()]
            self._turning = len(self._kept) - 1, twin

    def estimates(self) -> Iterator[tuple[float, Estimate]]:
        """With their times, from the turning point back to the first frame. Later ones already knew all this."""
        if not self._turning:
            return
        last, hypotheses = self._turning
        (track,), rhythms, devices = hypotheses.tracks, self._chained(), Devices()
        later = replace(self._kept[last].instant, pans_mm=0 * self._kept[last].instant.pans_mm, step_s=0.06)
        for (frames, instant, live, anatomy, finished), rhythm in zip(
            self._kept[last::-1], rhythms[last::-1], strict=True
        ):
            views = observe(frames)
            hypotheses.projections(views)
            step = track.step(
                Instant(views, later.step_s, -later.pans_mm, later.slack_mm, None, instant.breath, rhythm)
            )
            result = hypotheses.drawing(step, in_space=self._in_space)
            if anatomy is self.anatomy and live["state"] == result["state"] and "ahead_ms" not in live:
                merge(result, live)
            leave_out(result, hypotheses.vessels.disowned)
            drawn = result["reliability"] >= WITHDRAWN
            result = result if drawn else nothing_to_draw("searching", "no contrast yet")
            result["devices"] = devices.seen(views, later.step_s, result, hypotheses.vessels.anatomy)
            yield frames[0].time_s, finished(result)
            track.update(step)
            later = instant

    def _chained(self) -> list[Rhythm]:
        """Each frame's rhythm given the whole run, including frames that no track learnt from."""
        chain: list[Rhythm] = []
        rhythm, last = Rhythm(), None
        for (_, instant, *_), heard in zip(self._kept, self._rhythms, strict=True):
            rhythm = rhythm.advanced(instant.step_s, instant.r_wave)
            rhythm = replace(rhythm, image=heard.image) if heard and heard is not last else rhythm
            chain, last = [*chain, rhythm], heard
        return smoothed(chain)


def merge(result: Estimate, live: Estimate) -> None:
    """Each point moves towards the live one by their variances, unless the two are on different vessels.

    Both have seen this frame, so the corridor does not narrow.
    """
    in_space, live_in_space = ({each["branch"]: each for each in own.get("tree", ())} for own in (result, live))
    for view, other in zip(result["views"], live["views"], strict=False):
        others = {each["branch"]: each for each in other["branches"]}
        for own in view["branches"]:
            if not (theirs := others.get(own["branch"])):
                continue
            gap_px, own_mm2 = theirs["points_px"] - own["points_px"], own["error95_mm"] ** 2
            both_mm2 = own_mm2 + theirs["error95_mm"] ** 2
            agreement = np.exp(-(((gap_px**2).sum(axis=1) * view["pixel_mm"] ** 2 / both_mm2) ** 2))
            share = (agreement * own_mm2 / both_mm2)[:, None] * live["reliability"]
            own["points_px"] = (own["points_px"] + share * gap_px).round(2)
            if moving := in_space.pop(own["branch"], None):
                gap_mm = live_in_space[own["branch"]]["points_mm"] - moving["points_mm"]
                moving["points_mm"] = (moving["points_mm"] + share * gap_mm).round(2)
