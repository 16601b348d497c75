"""A patient's runs, checked against each other and played as the messages that a C-arm would have sent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from guidance.errors import Refusal
from guidance.formats.patient_id import matches
from guidance.formats.reading import Report, log_note, refusing
from guidance.formats.recording import Recording, is_recording
from guidance.formats.runs.opening import open_runs
from guidance.formats.runs.run import Run
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Tree
from guidance.messages import Frame, Message, NewRun, Signal

OVERRIDE = "--ignore-patient-ids overrides this"
MAX_PLANE_LAG_S = 0.5  # planes whose clocks differ by more did not stamp their first frames


@dataclass(frozen=True, eq=False)
class Replayed:
    """A recording, as its C-arm sent it."""

    recording: Recording
    override: Geometry

    def __iter__(self) -> Iterator[Message]:
        for message in self.recording.sent():
            if isinstance(message, Frame):
                message = replace(message, geometry=message.geometry.overridden_by(self.override))
            yield message


@dataclass(frozen=True, eq=False)
class Runs:
    """Iterating gives NewRun, Signal and Frame messages, from the start each time."""

    groups: list[tuple[Run, ...] | Replayed]  # each run's views, or a recording

    @property
    def frames(self) -> int | None:
        """How many instants there are, unless a recording is among them."""
        counts = [min(map(len, group)) for group in self.groups if isinstance(group, tuple)]
        return sum(counts) if len(counts) == len(self.groups) else None

    def __iter__(self) -> Iterator[Message]:
        for group in self.groups:
            yield NewRun()
            yield from _messages(group) if isinstance(group, tuple) else group


def read_runs(
    paths: Sequence[Path | str],
    *,
    fps: float | None = None,
    biplane: bool = False,
    geometry: Geometry | Sequence[Geometry] | None = None,
    patient: Tree | None = None,
    ignore_ids: bool = False,
    report: Report = log_note,
) -> Runs:
    """Opens every path, so that what can be refused is refused before the first frame.

    `geometry` overrides the files' values: one for all, or one for each path. With a `patient`, every run needs a
    whole geometry. `biplane` pairs the runs whether or not they are marked as planes A and B.
    """
    overrides = [geometry] if isinstance(geometry, Geometry) else list(geometry or [Geometry()])
    if len(overrides) not in (1, len(paths)):
        raise Refusal(f"{len(overrides)} geometry files for {len(paths)} runs; give one for all, or one for each")
    opened: list[Run | Replayed] = []
    for path, override in zip(map(Path, paths), cycle(overrides)):
        if not is_recording(path):
            opened += [_overridden(run, override) for run in open_runs(path, fps)]
        elif fps or biplane:
            raise Refusal(f"{path}: a recording has its own timing and views; leave out --fps and --biplane")
        else:
            opened.append(Replayed(Recording(path), override))
    runs = [run for run in opened if isinstance(run, Run)]
    if not ignore_ids:
        _check_one_patient(runs, patient)
    if patient:
        for run in runs:
            _check_geometry(run)
    groups = _paired(opened, biplane)
    for run in runs:
        for note in run.notes:
            report(f"{run.path}: {note}")
    return Runs(groups)


def _overridden(run: Run, override: Geometry) -> Run:
    if run.unsure_layout and override.as_map().keys() & {"rotation_deg", "flip_columns", "flip_rows"}:
        run.geometries, run.unsure_layout = run.unsure_layout.geometries, None
    elif run.unsure_layout:  # angles that are given do not say which way up it is
        override = override.model_copy(update={"primary_deg": None, "secondary_deg": None})
    for key in override.conflicts_with(run.geometry):
        stated, given = getattr(run.geometry, key), getattr(override, key)
        run.notes.append(f"--geometry's {key} of {given} is used in place of its own {stated}")
    run.geometries = [own.overridden_by(override) for own in run.geometries]
    return run


def _check_one_patient(runs: list[Run], patient: Tree | None) -> None:
    known = [run for run in runs if run.patient_id]
    for run in known[1:]:
        if run.patient_id != known[0].patient_id:
            raise Refusal(f"{run.path}: its patient ID differs from that of {known[0].path}; {OVERRIDE}")
    if known and patient and patient.patient_hash and not matches(patient.patient_hash, known[0].patient_id or ""):
        raise Refusal(f"{known[0].path}: its patient ID differs from the CT's; {OVERRIDE}")


def _check_geometry(run: Run) -> None:
    with refusing(run.path, run.format):
        for frame in range(len(run.geometries)):
            run.camera(frame)


def _paired(opened: list[Run | Replayed], biplane: bool) -> list[tuple[Run, ...] | Replayed]:
    groups: list[tuple[Run, ...] | Replayed] = []
    waiting = opened[::-1]
    while waiting:
        first, second = waiting.pop(), waiting[-1] if waiting else None
        if isinstance(first, Replayed):
            groups.append(first)
        elif isinstance(second, Run) and (biplane or _are_planes(first, second)):
            waiting.pop()
            groups.append(_pair(*((second, first) if (first.plane, second.plane) == ("B", "A") else (first, second))))
        elif biplane:
            raise Refusal(f"{first.path}: --biplane takes runs in pairs, and this one has no partner")
        else:
            if first.plane:
                first.notes.append(f"it is plane {first.plane} of a biplane run, and is used without the other")
            groups.append((first,))
    return groups


def _are_planes(first: Run, second: Run) -> bool:
    """B then A, or planes taken at different times, may be halves of two different runs."""
    apart_s = abs(first.clock_s - second.clock_s) if first.clock_s and second.clock_s else 0
    return {first.plane, second.plane} == {"A", "B"} and apart_s < 5


def _pair(first: Run, second: Run) -> tuple[Run, Run]:
    count = min(len(first), len(second))
    if not first.keeps_time_with(second):
        raise Refusal(f"{second.path}: its frame rate differs from that of {first.path}, the other plane")
    views = [(run.geometry.primary_deg, run.geometry.secondary_deg) for run in (first, second)]
    if views[0] == views[1] != (None, None):
        raise Refusal(f"{second.path}: it has the same angles as {first.path}; give a --geometry file for each plane")
    if len(first) != len(second):
        first.notes.append(f"its planes have {len(first)} and {len(second)} frames; the first {count} are used")
    return first, second


def _messages(views: tuple[Run, ...]) -> Iterator[Message]:
    """No sample of a signal is given before its time, so that tracking a file is as causal as tracking live."""
    lags_s = [run.clock_s - views[0].clock_s if run.clock_s and views[0].clock_s else 0.0 for run in views]
    lags_s = [round(lag_s, 6) if abs(lag_s) < MAX_PLANE_LAG_S else 0.0 for lag_s in lags_s]
    signals = next((run.signals for run in views if run.signals), ())
    sent = [0] * len(signals)
    for frames in zip(*(run.frames() for run in views), strict=False):
        for index, signal in enumerate(signals):
            due = slice(sent[index], int(np.searchsorted(signal.times_s, frames[0].time_s, "right")))
            if due.stop > due.start:
                sent[index] = due.stop
                yield Signal(signal.kind, signal.times_s[due], signal.values[due])
        r_wave = frames[0].r_wave if views[0].r_waves else frames[-1].r_wave
        for view, frame in enumerate(frames):
            yield replace(frame, view=view, views=len(views), time_s=frame.time_s + lags_s[view], r_wave=r_wave)
