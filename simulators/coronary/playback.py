"""Plays a patient's runs as the messages that a room would send, with the truth about each frame."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from guidance.arrays import Floats, Mask
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Side, Tree
from guidance.messages import Frame, NewRun, Signal
from simulators.coronary.detector import Detector
from simulators.coronary.patient import Patient
from simulators.coronary.physiology import Physiology
from simulators.coronary.script import Run

ECG_HZ, RESPIRATION_EVERY = 500, 20


@dataclass(frozen=True, eq=False)
class Truth:
    """One instant. Points are those of the patient's own CT tree, in order; each view is true at its own time."""

    run: int
    frame: int
    time_s: float
    cardiac_phase: float  # 0 at the R wave, 0.4 at end-systole
    respiration_mm: float  # how far the breath has lowered the heart
    points_mm: Floats  # (points, 3), LPS about the first view's isocentre
    points_px: Floats  # (views, points, 2)
    pixel_mm: Floats  # (views, points)
    in_view: Mask  # (views, points): inside the collimator's opening
    contrast: Floats  # (points,), from 0 to 1
    reachable: Mask  # (points,): before any occlusion, on a side injected in this run or else in the last to inject
    past_occlusion_mm: Floats  # (points,); -1 before it


@dataclass(frozen=True, eq=False)
class Scenario:
    patient: Patient
    physiology: Physiology
    runs: tuple[Run, ...]
    ct: Tree  # what the tracker is given, which need not be this patient's
    seed: int = 0
    r_wave: bool = False
    ecg: bool = False
    respiration: bool = False
    angle_error_deg: float = 0.5  # standard deviation of the headers' angles from the true ones
    isocentre_gap_mm: float = 2.0  # standard deviation, along each axis, between the views of a biplane system

    @property
    def stranger(self) -> bool:
        return self.ct is not self.patient.ct

    @property
    def past_occlusion_mm(self) -> Floats:
        return self.patient.past_occlusion_mm

    def messages(self) -> Iterator[NewRun | Signal | Frame]:
        return (message for message, _ in self.play())

    def frames(self) -> Iterator[Frame]:
        return (message for message in self.messages() if isinstance(message, Frame))

    def play(self) -> Iterator[tuple[NewRun | Signal | Frame, Truth | None]]:
        """Every message in order. The truth comes with the last view of each instant."""
        rng = np.random.default_rng(self.seed)
        monitor_rng, gap_mm = rng.spawn(1)[0], rng.normal(0, self.isocentre_gap_mm, 3)
        monitored_s = self.runs[0].start_s - 3
        sides: list[Side] = []
        for number, run in enumerate(self.runs):
            sides = [injection.side for injection in run.injections] or sides or list(run.catheters)
            reachable = self.patient.on_sides(sides) & (self.past_occlusion_mm < 0)
            yield NewRun(), None
            for frame, truth in self._film(rng, number, gap_mm, reachable):
                yield from ((signal, None) for signal in self._signals(monitor_rng, monitored_s, frame.time_s))
                monitored_s = frame.time_s
                yield frame, truth

    def _film(
        self, rng: Generator, number: int, gap_mm: Floats, reachable: Mask
    ) -> Iterator[tuple[Frame, Truth | None]]:
        run, shown = self.runs[number], slice(len(reachable))
        detector, views = Detector(rng, run.look), len(run.views)
        errors_deg = rng.normal(0, self.angle_error_deg, (views, 2))
        centred_mm = run.off_centre_mm - self.patient.middle_mm(run.catheters)
        for index in range(round(run.seconds * run.fps)):
            if index and rng.random() < run.dropped_share:
                continue
            cameras, instants, truth = [], [], None
            for view in range(views):
                time_s = (index + view / views) / run.fps  # the planes of a biplane system pulse in turn
                header, table_mm = run.geometry_at(time_s, view), centred_mm + run.panned_mm(time_s)
                cameras.append(_true_camera(header, errors_deg[view], table_mm + view * gap_mm, run.look.size_px))
                instants.append(self.patient.at(self.physiology, run, time_s))
                noise = run.noise if time_s < run.fluoroscopy_from_s else run.fluoroscopy_noise
                pixels = detector.expose(self.patient, instants[-1], cameras[-1], noise)
                if view == views - 1:
                    seen = [(camera, at.arteries_mm[shown]) for camera, at in zip(cameras, instants, strict=True)]
                    points_px = np.array([camera.project(points_mm) for camera, points_mm in seen])
                    truth = Truth(
                        run=number,
                        frame=index,
                        time_s=run.start_s + index / run.fps,
                        cardiac_phase=instants[0].cardiac_phase,
                        respiration_mm=instants[0].descent_mm,
                        points_mm=seen[0][1] + centred_mm + run.panned_mm(index / run.fps),
                        points_px=points_px,
                        pixel_mm=np.array([camera.pixel_mm(points_mm) for camera, points_mm in seen]),
                        in_view=detector.shows(points_px),
                        contrast=instants[0].filling[shown],
                        reachable=reachable,
                        past_occlusion_mm=self.past_occlusion_mm,
                    )
                if run.reports_table:
                    header = header.model_copy(update={"table_mm": tuple(table_mm.tolist())})
                clock_s, half_s = run.start_s + time_s, 0.5 / run.fps
                r_wave = self.r_wave and self.physiology.has_r_wave(clock_s - half_s, clock_s + half_s)
                yield Frame(index, clock_s, pixels, header, view, views, r_wave), truth

    def _signals(self, rng: Generator, after_s: float, until_s: float) -> Iterator[Signal]:
        """The monitor goes on between runs, and sends at most a second at a time."""
        first, end = (int(np.floor(time_s * ECG_HZ)) + 1 for time_s in (after_s, until_s))
        for start in range(first, end, ECG_HZ):
            ticks = np.arange(start, min(start + ECG_HZ, end))
            if self.ecg:
                yield Signal("ecg", ticks / ECG_HZ, self.physiology.ecg(rng, ticks / ECG_HZ))
            if self.respiration and len(times_s := ticks[ticks % RESPIRATION_EVERY == 0] / ECG_HZ):
                # A belt round the chest leads the heart a little, and has a gain and a zero of its own.
                belt = 300 + 80 * self.physiology.breath_at(times_s + 0.08) + rng.normal(0, 1.5, len(times_s))
                yield Signal("respiration", times_s, belt)


def _true_camera(header: Geometry, error_deg: Floats, table_mm: Floats, size_px: tuple[int, int]) -> Camera:
    true = {
        "primary_deg": header.primary_deg + error_deg[0],
        "secondary_deg": header.secondary_deg + error_deg[1],
        "table_mm": tuple(table_mm),
    }
    return header.model_copy(update=true).camera(*size_px)
