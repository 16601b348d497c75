"""One simulated patient: the CT, and everything that casts a shadow on the day."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.camera import Camera
from guidance.geometry.curves import unit
from guidance.geometry.tree import Side, Tree
from simulators.coronary import devices
from simulators.coronary.arteries import grow_arteries
from simulators.coronary.chest import Chest
from simulators.coronary.contrast import Circulation
from simulators.coronary.given import HEART, Given
from simulators.coronary.heart import Heart
from simulators.coronary.motion import Heartbeat, Motion
from simulators.coronary.physiology import Physiology
from simulators.coronary.script import Run
from simulators.coronary.shadows import Ellipsoid, Tubes
from simulators.coronary.shapes import smoothstep

SIDES: tuple[Side, Side] = ("left", "right")
CONTRAST_PER_MM = 0.14
# The ends of the three axes of the heart's shadow, in units of the ventricles' size.
SHADOW = np.array([0.05, 0, 0.08]) + np.vstack([np.eye(3), -np.eye(3)]) * [1.12, 1.14, 1.02]


@dataclass(frozen=True)
class Traits:
    occluded: Side | None = None  # the LAD or the RCA is blocked
    collaterals: bool = False  # the other tree feeds the vessel beyond the occlusion
    mismatch_mm: float = 1.0  # RMS change of shape from the CT to the day
    tilt_deg: float = 3.5  # standard deviation about each axis of how differently the heart lies
    twigs_per_100mm: float = 3.0
    clutter: float = 1.0
    sternal_wires: bool = False
    pacing_lead: bool = False
    ecg_cables: int = 0


@dataclass(frozen=True, eq=False)
class Instant:
    """The patient at one moment, in the chest's coordinates."""

    cardiac_phase: float
    descent_mm: float
    arteries_mm: Floats
    filling: Floats
    lines: Tubes  # all that is sharp: arteries and devices
    blobs: list[Ellipsoid]  # the heart's shadow, and contrast outside the arteries


class Patient:
    def __init__(
        self,
        seed: int,
        traits: Traits,
        heart: Heart | None = None,
        heartbeat: Heartbeat | None = None,
        given: Given | None = None,
    ) -> None:
        """Given a `heart`, the arteries grow on it, and the CT keeps its coordinates."""
        # A stream for each part, so that a trait changes nothing but itself.
        shape, motion, flow, chest, tools = np.random.default_rng(seed).spawn(5)
        in_scanner_mm = np.zeros(3) if heart else shape.uniform([-30, -220, -700], [60, -100, 300])
        heart = heart or (HEART if given else Heart.random(shape))
        self.traits = traits
        arteries, in_scanner_mm = given or (grow_arteries(shape, heart, traits.twigs_per_100mm), in_scanner_mm)
        self.arteries = arteries
        self.ct = Tree(tuple(replace(b, points_mm=b.points_mm + in_scanner_mm) for b in arteries.branches))
        self.circulation = Circulation(flow, arteries, traits.occluded, traits.collaterals)
        self._chest = Chest(chest, traits.clutter)

        parts = [arteries.points_mm, SHADOW * heart.size_mm @ heart.axes, devices.pacing_lead_course(tools, heart)]
        self._ends = np.cumsum([len(part) for part in parts])[:-1]
        self._motion = Motion(motion, heart, np.vstack(parts), traits.mismatch_mm, traits.tilt_deg, heartbeat)
        self._resting_mm, _, self._resting_lead_mm = np.split(self._motion.shape_mm(0, 0.7, 1, 0.3, 0), self._ends)
        self._paths = {side: arteries.main_path(side) for side in SIDES if (side == "left") in arteries.on_left}
        self._catheters = {}
        for side, path in self._paths.items():
            ostium_mm, further_mm = self._resting_mm[path[[0, 4]]]
            self._catheters[side] = devices.Catheter(tools, side, ostium_mm, unit(further_mm - ostium_mm))
        self._implants = [devices.ecg_cable(tools) for _ in range(traits.ecg_cables)]
        self._implants += [devices.sternal_wires(tools)] if traits.sternal_wires else []

    @property
    def past_occlusion_mm(self) -> Floats:
        return self.circulation.past_occlusion_mm[: self.arteries.ct_count]

    def on_sides(self, sides: Sequence[Side]) -> Mask:
        """Which of the CT's points belong to these trees."""
        return np.where(self.arteries.on_left[: self.arteries.ct_count], "left" in sides, "right" in sides)

    def middle_mm(self, sides: Sequence[Side]) -> Floats:
        points_mm = self._resting_mm[: self.arteries.ct_count][self.on_sides(sides or SIDES)]
        return (points_mm.min(0) + points_mm.max(0)) / 2

    def at(self, physiology: Physiology, run: Run, time_s: float) -> Instant:
        """`time_s` counts from the run's start."""
        clock_s = run.start_s + time_s
        phase, vigour = physiology.beat_at(clock_s)
        earlier, breath, later = physiology.breath_at(clock_s + np.array([-0.25, 0, 0.25]))
        moved_mm = self._motion.shape_mm(clock_s, phase, vigour, breath, later - earlier)
        arteries_mm, shadow_mm, lead_mm = np.split(moved_mm, self._ends)
        filling, opacity = self.circulation.filling(run.injections, time_s)
        descent_mm = float(breath * self._motion.descent_mm)

        lines = [Tubes(arteries_mm, self.arteries.upstream, self.arteries.radius_mm, CONTRAST_PER_MM * opacity)]
        chest_wall_mm = descent_mm * np.array([0, -0.3, 0.2])
        lines += [replace(part, points_mm=part.points_mm + chest_wall_mm) for part in self._implants]
        for side in run.catheters:
            ostium = self._paths[side][0]
            lines.append(self._catheters[side].tubes(arteries_mm[ostium], CONTRAST_PER_MM * opacity[ostium]))
        if len(wired := self.wired(run, time_s)) > 1:
            lines.append(devices.guide_wire(arteries_mm[wired]))
        if self.traits.pacing_lead:
            follows = 1 - 0.9 * smoothstep(np.linspace(-0.3, 1.6, len(lead_mm)))[:, None]
            lines.append(devices.pacing_lead(follows * lead_mm + (1 - follows) * self._resting_lead_mm))

        heart = Ellipsoid(shadow_mm.mean(0), (shadow_mm[:3] - shadow_mm[3:]) / 2, 0.0048)
        blobs = [heart, *self._spilt(run, time_s, arteries_mm)]
        return Instant(phase, descent_mm, arteries_mm, filling, Tubes.joined(lines), blobs)

    def wired(self, run: Run, time_s: float) -> Ints:
        """The points that the guide wire has passed, from the ostium to its tip."""
        path = self._paths[run.catheters[0]][:-10] if run.guide_wire else np.zeros(0, int)
        path = path[self.past_occlusion_mm[path] < 0]
        return path[: round(np.interp(time_s, run.wiring_s, (0, len(path))))]

    def cast_soft_shadows(self, image: Floats, camera: Camera, instant: Instant) -> None:
        self._chest.cast(image, camera, instant.descent_mm)
        for blob in instant.blobs:
            blob.cast(image, camera)

    def _spilt(self, run: Run, time_s: float, arteries_mm: Floats) -> list[Ellipsoid]:
        """Reflux into the aortic sinus, and the blush of the muscle as the arteries empty."""
        blobs = []
        for injection in run.injections:
            path_mm, since_s = arteries_mm[self._paths[injection.side]], time_s - injection.start_s
            if reflux := injection.reflux * float(self.circulation.bolus(injection, since_s - 0.3)):
                sinus_mm = path_mm[0] - 6 * unit(path_mm[4] - path_mm[0]) - [0, 0, 6]
                blobs.append(Ellipsoid(sinus_mm, np.diag([7.0, 8, 11]), 0.02 * reflux * injection.strength))
            if blush := float(self.circulation.bolus(injection, since_s - 1.3)):
                blobs.append(Ellipsoid(0.6 * path_mm.mean(0), 34 * np.eye(3), 0.0005 * blush * injection.strength))
        return blobs
