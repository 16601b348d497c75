"""Files through a session: the same frame-by-frame path as a live stream, as fast as it will go."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from guidance.coronary.hindsight import Hindsight
from guidance.coronary.roadmap.storing import OWNER
from guidance.errors import Refusal
from guidance.formats.output import atomic_path
from guidance.formats.patient_id import hash_id, matches
from guidance.formats.reading import Report, log_note, refusing
from guidance.formats.recording import Recording, is_recording
from guidance.formats.roadmaps import roadmaps_file
from guidance.formats.runs import Replayed, Runs, read_runs
from guidance.formats.runs.playlist import OVERRIDE
from guidance.formats.runs.run import Run
from guidance.geometry.carm import for_view
from guidance.messages import MAX_VIEWS, Frame, LoadPatient, Message, NewRun, Restore, SetGeometry
from guidance.pipeline.choices import Choices
from guidance.pipeline.session import Session
from guidance.pipeline.settings import Settings
from guidance.pipeline.smoothing import smoothed
from guidance.pipeline.threads import one_thread
from guidance.records import Record
from guidance.tracker import Errand


@dataclass(frozen=True, eq=False)
class Step:
    """A record, and for an overlay the frames that it belongs to and the time that it took."""

    record: Record
    views: tuple[Frame, ...] = ()
    solve_ms: float = 0.0


def _raise(refusal: Refusal) -> None:
    raise refusal


def steps(session: Session, messages: Iterable[Message], refused: Callable[[Refusal], None] = _raise) -> Iterator[Step]:
    with one_thread():
        for message in messages:
            start_s = time.perf_counter()
            try:
                records = session.handle(message)
            except Refusal as refusal:
                refused(refusal)
                continue
            session.settle()
            solve_ms = 1000 * (time.perf_counter() - start_s)
            for record in records:
                yield Step(record, session.shown, solve_ms) if record["type"] == "overlay" else Step(record)


class Playback:
    """A session that is causal or smoothed. Files and arrays both come through here."""

    def __init__(self, settings: Settings, smooth: bool) -> None:
        self._runs: list[Hindsight] | None = [] if smooth else None
        self.session = Session(settings, hindsight=self._runs)

    def play(self, messages: Iterable[Message], refused: Callable[[Refusal], None] = _raise) -> Iterator[Step]:
        causal = steps(self.session, messages, refused)
        with one_thread():
            yield from causal if self._runs is None else smoothed(causal, self._runs)


class Study:
    """One patient's runs in the order taken, or one recording. What can be refused is refused on opening."""

    def __init__(self, runs: Sequence[Path | str], choices: Choices | None = None, note: Report = log_note) -> None:
        self._choices, self._note = choices or Choices(), note
        if self._choices.smooth and self._choices.ahead_ms:
            raise Refusal("--smooth places each frame by the later ones, so there is nothing for --ahead-ms to predict")
        self._patient = self._choices.load_patient(note)
        self._geometries = self._choices.read_geometries()
        recordings = [path for path in map(Path, runs) if is_recording(path)]
        if recordings and len(runs) > 1:
            raise Refusal(f"{recordings[0]}: a recording holds a whole session, so it is tracked alone")
        opened = read_runs(
            runs,
            fps=self._choices.fps,
            biplane=self._choices.biplane,
            geometry=None if recordings else self._geometries,
            patient=self._patient.tree,
            ignore_ids=self._choices.ignore_patient_ids,
            report=note,
        )
        self._source = next((group.recording for group in opened.groups if isinstance(group, Replayed)), opened)
        self._hints, self._session = self._choices.hints(), Session()
        patient_id = next((run.patient_id for run in self._runs if run.patient_id), None)
        loaded = next((hint.learnt for hint in self._hints if isinstance(hint, Restore)), {})
        self._patient_hash = hash_id(patient_id) if patient_id else loaded.get(OWNER)
        if patient_id and loaded.get(OWNER):
            if not (self._choices.ignore_patient_ids or matches(loaded[OWNER], patient_id)):
                raise Refusal(f"{self._choices.roadmaps}: its patient ID differs from the runs'; {OVERRIDE}")
            del loaded[OWNER]  # they are this patient's, so no view needs to be recognised first

    @property
    def frames(self) -> int | None:
        """How many there are, where the files say."""
        return self._source.frames

    @property
    def paths(self) -> list[Path]:
        """Of every view of every run."""
        return [self._source.path] if isinstance(self._source, Recording) else [run.path for run in self._runs]

    @property
    def _runs(self) -> list[Run]:
        groups = () if isinstance(self._source, Recording) else self._source.groups
        return [run for group in groups if isinstance(group, tuple) for run in group]

    def save_roadmaps(self, path: Path) -> None:
        """Those of the runs that have been tracked, and any that were loaded."""
        with refusing(path, "roadmaps"):
            content = roadmaps_file(self._session.learnt(), self._patient_hash)
        with atomic_path(path) as partial:
            partial.write_bytes(content)

    def __iter__(self) -> Iterator[Step]:
        """A recording goes as it happened live, apart from what the user chooses now."""
        source, chosen = self._source, self._choices.model_dump(include=set(Settings.model_fields), exclude_unset=True)
        recorded = source.settings if isinstance(source, Recording) else {}
        playback = Playback(Settings(**recorded | chosen), self._choices.smooth)
        self._session, self._playing = playback.session, ""
        if isinstance(source, Recording):
            return playback.play(self._overruled(source.messages()), lambda why: self._note(f"{source.path}: {why}"))
        return playback.play(self._messages(source), lambda why: _raise(Refusal(f"{self._playing}{why}")))

    def _messages(self, runs: Runs) -> Iterator[Message]:
        yield from (self._patient, *self._hints)
        first_views = (group[0].path for group in runs.groups if isinstance(group, tuple))
        done: Sequence[Errand] = ()
        for message in chain(runs, [NewRun()]):
            if isinstance(message, NewRun):
                due, done = (
                    [errand for errand in self._session.errands() if errand not in done],
                    self._session.errands(),
                )
                yield from filter(None, (errand() for errand in due))
                self._playing = f"{next(first_views, None)}: "
            yield message

    def _overruled(self, recorded: Iterable[Message]) -> Iterator[Message]:
        hints = self._hints
        replaced: tuple[type, ...] = (LoadPatient, Restore) if self._patient.tree else ()
        yield from (self._patient, *hints)
        if self._geometries:
            yield from (SetGeometry(for_view(self._geometries, view), view) for view in range(MAX_VIEWS))
        for message in recorded:
            if not isinstance(message, replaced):
                yield message
                yield from hints if isinstance(message, LoadPatient) else ()


def track(
    runs: Sequence[Path | str] | Path | str, patient: Path | str | None = None, **choices: Any
) -> Iterator[Record]:
    """Track X-ray files as `guidance track` does, and yield its records.

    Parameters
    ----------
    runs : path or list of paths
        One patient's runs in the order taken, or one recording. For arrays, use `register`.
    patient : path, optional
        The centrelines. Without them, a roadmap is learnt from the injection.
    **choices
        The command's other options, such as ``geometry="view.json"`` or ``smooth=True``.

    Yields
    ------
    record : dict
        An ``anatomy`` whenever it changes, and an ``overlay`` for each frame. Per-point values are NumPy arrays.

    Examples
    --------
    >>> import guidance
    >>> *_, last = guidance.track("run.dcm", patient="coronaries.vtp")
    >>> last["type"], last["state"]
    ('overlay', 'tracking')
    """
    listed = list(runs) if np.iterable(runs) and not isinstance(runs, str) else [runs]
    if not listed or not all(isinstance(run, str | PathLike) for run in listed):
        raise Refusal("runs: it must be a path or a list of paths; for arrays of frames, use guidance.register")
    if not isinstance(patient, str | PathLike | None):
        raise Refusal("patient: it must be the path of a centreline file; for a Tree, use guidance.register")
    if isinstance(choices.get("geometry"), Mapping):
        raise Refusal("geometry: it must be the path of a JSON file; for a map, use guidance.register")
    return (step.record for step in Study(listed, Choices.parse({"patient": patient, **choices})))
