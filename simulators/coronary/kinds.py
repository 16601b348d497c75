"""Random scenarios, each from a seed and the name of what happens in it."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.geometry.curves import unit
from guidance.geometry.tree import Side
from simulators.coronary.given import Given
from simulators.coronary.heart import Heart
from simulators.coronary.motion import Heartbeat
from simulators.coronary.patient import SIDES, Patient, Traits
from simulators.coronary.physiology import Physiology
from simulators.coronary.playback import Scenario
from simulators.coronary.script import CINE_NOISE, FLUOROSCOPY_NOISE, Injection, Look, Pan, Run, Turn

KINDS = (
    "plain", "occlusion", "dual", "fade", "pan", "irregular",
    "biplane", "stranger", "rough", "turn", "puffs", "procedure",
)  # fmt: skip
SECONDS = {"dual": 4.5, "fade": 9.5, "pan": 4.5, "irregular": 5.0, "turn": 6.0, "puffs": 16.0}
USUAL_ANGLES_DEG = {
    "left": [(-30, -25), (-10, 35), (40, 25), (45, -28), (0, -30), (-32, 28)],
    "right": [(35, 0), (-30, 0), (20, 25), (45, 12)],
}
SIZES_PX = [(512, 512), (512, 512), (384, 384), (480, 600), (768, 768), (1024, 1024)]
PROCEDURE_RUNS, DRY_SPELL_S = 30, 300.0
Value = TypeVar("Value")


def scenario(
    seed: int,
    kind: str = "plain",
    *,
    wide: bool = False,
    size_px: int | tuple[int, int] | None = None,
    bits: int | None = None,
    fps: float | None = None,
    seconds: float | None = None,
    side: Side | None = None,
    heart: Heart | None = None,
    heartbeat: Heartbeat | None = None,
    given: Given | None = None,
) -> Scenario:
    """A fair, ordinary case; or with `wide`, one whose every setting is drawn from a wide range.

    The other arguments fix a setting. `seconds` is the length of the run, and does not apply to a procedure.
    `heart`, `heartbeat` and `given` arteries take the place of the phantom's own.
    """
    if kind not in KINDS:
        raise Refusal(f"there is no scenario called {kind!r}; choose from {', '.join(KINDS)}")
    director = _Director(seed, kind, wide, size_px, bits, fps, side)
    runs = director.procedure() if kind == "procedure" else (director.run(seconds or SECONDS.get(kind, 3.6)),)
    return director.stage(runs, heart, heartbeat, given)


def endless(seed: int = 0, hours: float = 8.0) -> Scenario:
    """Injections that fade to fluoroscopy, from one angle after another, with hardly a pause."""
    director = _Director(seed, "fade", False, None, None, None, "left")
    cycle = [replace(director.run(11.0), views=(director.view(angles),)) for angles in USUAL_ANGLES_DEG["left"]]
    cycle = [replace(run, injections=(replace(run.injections[0], seconds=5),), fluoroscopy_from_s=7) for run in cycle]
    cycle[1] = replace(cycle[1], pans=(director.pan(2.5),))
    runs = tuple(replace(cycle[n % len(cycle)], start_s=12.2 * n) for n in range(int(hours * 3600 / 12.2) + 1))
    return replace(director.stage(runs), r_wave=True)


class _Director:
    def __init__(
        self,
        seed: int,
        kind: str,
        wide: bool,
        size_px: int | tuple[int, int] | None,
        bits: int | None,
        fps: float | None,
        side: Side | None,
    ) -> None:
        self.seed, self.kind, self.wide = seed, kind, wide
        self.rng = np.random.default_rng([seed, KINDS.index(kind)])
        self.rough = kind == "rough"
        drawn_side, drawn_size = SIDES[self.rng.random() < 0.35], self.pick(SIZES_PX[0], SIZES_PX)
        drawn_bits, drawn_fps = self.pick(8, [8, 8, 10, 12, 16]), self.pick(15, [3.75, 7.5, 10, 15, 15, 15, 25, 30])
        self.side, self.fps = side or drawn_side, fps or (7.5 if self.rough else drawn_fps)
        size = size_px or drawn_size
        left, right, top, bottom = (self.vary(0.02, 0, 0.14 if self.chance(0.3) else 0.04) for _ in range(4))
        self.look = Look(
            size_px=(size, size) if isinstance(size, int) else size,
            bits=bits or drawn_bits,
            brightness=self.vary(0.46, 0.3, 0.58),
            latitude=self.vary(0.65, 0.3, 1.1),
            blur_mm=self.vary(0.2, 0.14, 0.34),
            sharpening=self.vary(0, 0.3, 1) * self.chance(0.4),
            shutters=(left, right, top, bottom),
            round_field=self.chance(0.12),
        )
        self.field_mm = self.vary(120, 95, 165) * (1.2 if kind == "dual" else 1)  # across, at the isocentre
        self.isocentre_mm = round(self.vary(765, 705, 810))

    def vary(self, usual: float, low: float, high: float) -> float:
        drawn = self.rng.uniform(low, high)
        return drawn if self.wide else usual

    def pick(self, usual: Value, choices: list[Value]) -> Value:
        drawn = choices[self.rng.integers(len(choices))]
        return drawn if self.wide else usual

    def chance(self, share: float) -> bool:
        return self.rng.random() < share and self.wide

    def stage(
        self,
        runs: tuple[Run, ...],
        heart: Heart | None = None,
        heartbeat: Heartbeat | None = None,
        given: Given | None = None,
    ) -> Scenario:
        occluded = self.kind in ("occlusion", "dual") or (self.kind != "stranger" and self.chance(0.12))
        traits = Traits(
            occluded=self.side if occluded else None,
            collaterals=self.kind == "dual",
            mismatch_mm=self.vary(1.0, 0.5, 1.8),
            tilt_deg=self.vary(3.0, 1.5, 5.5),
            twigs_per_100mm=self.vary(3, 0.5, 9),
            clutter=self.vary(1, 0.5, 2.2),
            sternal_wires=self.chance(0.15) or self.rough,
            pacing_lead=self.chance(0.12) or self.rough,
            ecg_cables=self.pick(0, [0, 0, 0, 1, 2]),
        )
        patient = Patient(self.seed, traits, heart, heartbeat, given)
        physiology = Physiology.random(
            self.rng,
            runs[-1].start_s + runs[-1].seconds + 60,  # with room for a caller to lengthen the run
            rate_bpm=self.vary(self.rng.uniform(58, 82), 45, 115),
            irregular=self.chance(0.15) or self.kind == "irregular",
            deep=self.chance(0.15) or self.kind == "irregular",
        )
        return Scenario(
            patient,
            physiology,
            runs,
            Patient(self.seed + 1_000_003, Traits()).ct if self.kind == "stranger" else patient.ct,
            self.seed,
            r_wave=self.pick(self.seed % 2 == 0, [True, False, False]),
            ecg=self.chance(0.25),
            respiration=self.chance(0.15),
            angle_error_deg=self.vary(0.5, 0.2, 1.2),
        )

    def view(self, angles_deg: tuple[float, float] | None = None, zoom: float = 1.0) -> Geometry:
        usual = USUAL_ANGLES_DEG[self.side]
        primary, secondary = self.rng.normal(angles_deg or usual[self.rng.integers(len(usual))], self.vary(3, 3, 9))
        pitch_mm = round(self.field_mm / zoom * 1050 / self.isocentre_mm / min(self.look.size_px), 4)
        return Geometry(
            primary_deg=round(primary, 1),
            secondary_deg=round(secondary, 1),
            source_detector_mm=round(self.vary(1050, 960, 1180)),
            source_isocentre_mm=self.isocentre_mm,
            pixel_mm=(pitch_mm, pitch_mm),
        )

    def injection(self, start_s: float, seconds: float, side: Side | None = None) -> Injection:
        strength = self.vary(0.5, 0.3, 0.6) if self.rough else self.vary(1, 0.4, 1.5)
        uneven = 0.5 if self.rough else self.vary(0.1, 0, 0.45)
        return Injection(start_s, seconds, side or self.side, strength, uneven, self.vary(0.2, 0, 1))

    def pan(self, start_s: float) -> Pan:
        x, y, z = self.vary(25, 10, 40) * unit(self.rng.normal(size=3) * [1, 0, 1])
        return Pan(start_s, self.vary(1.2, 0.5, 2), (x, y, z))

    def run(self, seconds: float) -> Run:
        x, y, z = self.rng.normal(0, 11 if self.rough else self.vary(4, 3, 12), 3)
        start_s = min(self.vary(0.5, 0.1, 1.2), seconds / 4)
        run = Run(
            start_s=0.0,
            seconds=seconds,
            views=(self.view(),),
            injections=(self.injection(start_s, seconds),),
            catheters=(self.side,),
            fps=self.fps,
            noise=self.vary(CINE_NOISE, 0.01, 0.05) * (1.8 if self.rough else 1),
            fluoroscopy_noise=self.vary(FLUOROSCOPY_NOISE, 0.04, 0.11),
            look=self.look,
            off_centre_mm=(x, y, z),
            reports_table=self.chance(0.15),
            dropped_share=self.vary(0, 0.02, 0.2) * self.chance(0.2),
            guide_wire=self.chance(0.3),
        )
        return self.with_events(run, start_s)

    def with_events(self, run: Run, start_s: float) -> Run:
        """Adds what the kind is named for to a run whose injection begins at `start_s`."""
        match self.kind:
            case "dual":
                donor = self.injection(start_s, run.seconds, SIDES[self.side == "left"])
                own = replace(run.injections[0], start_s=start_s + self.vary(0, 0, 0.8))
                return replace(run, injections=(own, donor), catheters=(own.side, donor.side))
            case "fade" | "puffs":
                first = replace(run.injections[0], seconds=self.vary(2.6, 1.8, 3.2))
                later_s = range(8, int(run.seconds) if self.kind == "puffs" else 0, 5)
                puffs = [self.injection(time_s, self.rng.uniform(0.5, 1.2)) for time_s in later_s]
                dry_s, wired = start_s + first.seconds + 1, self.rng.random() < 0.5
                return replace(run, injections=(first, *puffs), fluoroscopy_from_s=dry_s, guide_wire=wired)
            case "pan":
                return replace(run, pans=(self.pan(start_s + 1.3),))
            case "biplane":
                primary, secondary = run.views[0].primary_deg or 0, run.views[0].secondary_deg or 0
                second = self.view((primary - np.copysign(80, primary), -secondary / 2))
                return replace(run, views=(*run.views, second))
            case "turn":
                goal = self.view(zoom=self.pick(1.2, [0.8, 1, 1.25]))
                return replace(run, turns=(Turn(start_s + 1.8, self.vary(1.8, 1, 2.5), (goal,)),))
        return run

    def procedure(self) -> tuple[Run, ...]:
        """Cine at three working angles, then fluoroscopy that returns to them, with a long spell without contrast."""
        rng, cine = self.rng, self.run(5.5)
        views = [cine.views[0], self.view(), self.view()]
        dry_spell = range(12, 22)
        runs, clock_s = [], 0.0
        for number in range(PROCEDURE_RUNS):
            run = replace(cine, start_s=clock_s, views=(views[number if number < 3 else rng.integers(3)],))
            if number < 3 or (number not in dry_spell and number % 5 == 2):
                run = replace(run, injections=(self.injection(0.5, 3.0),), guide_wire=number >= 3)
            else:
                puffs = (self.injection(2.0, 1.0),) if number not in dry_spell and rng.random() < 0.4 else ()
                seconds = rng.uniform(10, 18) if number in dry_spell else rng.uniform(5, 9)
                pans = (self.pan(seconds / 2),) if rng.random() < 0.15 else ()
                run = replace(run, seconds=seconds, injections=puffs, pans=pans, fluoroscopy_from_s=0, guide_wire=True)
            runs.append(run)
            x, y, z = run.off_centre_mm + 0.5 * run.panned_mm(run.seconds)  # the table is moved half way back
            cine = replace(cine, off_centre_mm=(x, y, z))
            clock_s += DRY_SPELL_S / len(dry_spell) if number in dry_spell else run.seconds + rng.uniform(2, 20)
        return tuple(runs)
