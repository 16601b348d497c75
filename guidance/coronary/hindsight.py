"""Smoothing: the track as it stood at the end of the injection goes back through the run, knowing all of it."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace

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


class Hindsight:
    """Keeps a run's frames, but not their features, which are several times as large."""

    def __init__(self, in_space: bool) -> None:
        self._in_space = in_space
        self._kept: list[tuple[Callable[[Estimate], Estimate], Sequence[Frame], Instant]] = []
        self._rhythms: list[Rhythm | None] = []
        self._artery_mm = self._fullest_mm = 0.0
        self._turning: tuple[int, Hypotheses] | None = None  # the last frame worth going back from

    @property
    def anatomy(self) -> Anatomy | None:
        return self._turning[1].vessels.anatomy if self._turning else None

    @property
    def full(self) -> bool:
        frames = self._kept[-1][1] if self._kept else ()
        return len(self._kept) >= min(MOST_FRAMES, MOST_BYTES / (1 + sum(frame.pixels.nbytes for frame in frames)))

    def keep(self, frames: Sequence[Frame], instant: Instant, finished: Callable[[Estimate], Estimate]) -> None:
        """`finished` makes an estimate of these frames ready to publish."""
        self._kept.append((finished, frames, replace(instant, views=())))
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
        later = replace(self._kept[last][2], pans_mm=0 * self._kept[last][2].pans_mm, step_s=0.06)
        for (finished, frames, instant), rhythm in zip(self._kept[last::-1], rhythms[last::-1], strict=True):
            views = observe(frames)
            hypotheses.projections(views)
            step = track.step(
                Instant(views, later.step_s, -later.pans_mm, later.slack_mm, None, instant.breath, rhythm)
            )
            result = hypotheses.drawing(step, in_space=self._in_space)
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
        for (_, _, instant), heard in zip(self._kept, self._rhythms, strict=True):
            rhythm = rhythm.advanced(instant.step_s, instant.r_wave)
            rhythm = replace(rhythm, image=heard.image) if heard and heard is not last else rhythm
            chain, last = [*chain, rhythm], heard
        return smoothed(chain)
