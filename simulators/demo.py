"""The scripted cases of `guidance demo`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.tree import Tree
from guidance.messages import Frame, NewRun, Signal
from simulators.bone.scenes import Knee
from simulators.coronary import Injection, Pan, scenario

SEED = 9
ANGLES_DEG = ((30, 26), (-28, 30), (8, 36))
HOURS = 8
RUN_S, PEDAL_UP_S = 20.0, 1.5
INJECTION = Injection(0.8, 9.0, "left")
PAN = Pan(6.5, 1.5, (14.0, 0.0, 9.0))
FLUOROSCOPY_FROM_S = 11.5
WIRING_S = (11.5, 16.5)
PUFF = Injection(17.0, 1.5, "left")
CONTRAST_FROM_S = INJECTION.start_s + 0.3
NARRATION = (
    (0.0, "No contrast yet: the tree is drawn from what the last run taught"),
    (CONTRAST_FROM_S, "Contrast arrives, and the CT’s tree locks on by itself"),
    (3.5, "The LAD is blocked at the target: beyond it, only the CT shows the way"),
    (PAN.start_s, "The table pans"),
    (INJECTION.start_s + INJECTION.seconds, "The contrast fades; the overlay follows the learnt beat and breath"),
    (WIRING_S[0] + 1.5, "A wire goes down to the target, with no contrast"),
    (PUFF.start_s, "A puff of contrast corrects it"),
)


class OcclusionCase:
    """A blocked artery, filmed from one angle after another."""

    label = "Demo: occluded LAD"

    def __init__(self) -> None:
        staged = scenario(SEED, "occlusion", side="left", seconds=3600.0 * HOURS)
        first = replace(
            staged.runs[0],
            seconds=RUN_S,
            injections=(INJECTION, PUFF),
            pans=(PAN,),
            fluoroscopy_from_s=FLUOROSCOPY_FROM_S,
            guide_wire=True,
            wiring_s=WIRING_S,
        )
        views = [first.views[0].model_copy(update={"primary_deg": a, "secondary_deg": b}) for a, b in ANGLES_DEG]
        starts_s = np.arange(0, 3600 * HOURS, RUN_S + PEDAL_UP_S).tolist()
        runs = (replace(first, start_s=at_s, views=(views[n % len(views)],)) for n, at_s in enumerate(starts_s))
        self._scenario = replace(staged, runs=tuple(runs), r_wave=True)

    @property
    def ct(self) -> Tree:
        """The blockage is a gap that has been bridged, with calcium in it, as is usual."""
        tree, past_mm = self._scenario.ct, self._scenario.past_occlusion_mm
        branches = list(tree.branches)
        ends = np.cumsum([len(branch.points_mm) for branch in branches])
        blocked = int(np.searchsorted(ends, (past_mm >= 0).argmax(), "right"))
        own_mm = np.split(past_mm, ends[:-1])[blocked]
        calcium = 0.7 * ((abs(own_mm - 4) < 2) | (abs(own_mm - 11) < 2))
        branches[blocked] = replace(branches[blocked], calcium=calcium, inferred=(own_mm >= 0) & (own_mm < 14))
        return Tree(tuple(branches))

    @property
    def target_mm(self) -> Floats:
        """The entry of the occlusion."""
        past_mm = self._scenario.past_occlusion_mm
        return self._scenario.ct.points_mm[np.where(past_mm < 0, np.inf, past_mm).argmin()]

    def messages(self) -> Iterator[NewRun | Signal | Frame]:
        return self._scenario.messages()

    def narration(self, frame: Frame, state: str | None) -> str:
        time_s = frame.index / self._scenario.runs[0].fps
        if time_s < CONTRAST_FROM_S and state not in ("tracking", "coasting"):
            return "No contrast yet, so nothing is drawn"
        return next(text for from_s, text in reversed(NARRATION) if time_s >= from_s)


class KneeCase:
    """A knee that lands and bends, between two X-ray views."""

    label = "Demo: right knee"

    def __init__(self) -> None:
        self.knee = Knee()

    def messages(self) -> Iterator[Frame]:
        return self.knee.frames()

    def narration(self, frame: Frame, state: str | None) -> str:
        return "Each bone’s outline is drawn from its tracked pose, in both views"
