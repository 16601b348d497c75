"""One room's guidance as a plain object: a message in, records out. Files and sockets are its drivers."""

from collections.abc import Sequence
from dataclasses import replace

from guidance.arrays import Floats
from guidance.coronary.hindsight import Hindsight
from guidance.coronary.intervention.corrections import Shown
from guidance.coronary.intervention.marks import Marks
from guidance.coronary.roadmap.tracker import RoadmapTracker
from guidance.coronary.with_tree import TreeTracker
from guidance.geometry.carm import Geometry
from guidance.messages import (
    RUN_GAP_S,
    Correction,
    DeleteBranch,
    DragPoint,
    Frame,
    LoadPatient,
    Mark,
    Message,
    NewRun,
    Notice,
    SetGeometry,
    StartAgain,
    Undo,
    Views,
)
from guidance.pipeline.pairing import Pairing
from guidance.pipeline.screening import Screening
from guidance.pipeline.settings import Settings
from guidance.records import VALID_FOR_S, Anatomy, Overlay, Record
from guidance.tracker import Errand, Tracker


class Session:
    """Numbers the runs, and hands each instant to a tracker. It reads no clock.

    It starts as a coronary session with no CT; send `LoadPatient` for one, or pass another `tracker`.
    """

    def __init__(
        self, settings: Settings | None = None, tracker: Tracker | None = None, hindsight: list[Hindsight] | None = None
    ) -> None:
        """A list given as `hindsight` is added to for each run, with what smoothing it will need."""
        self.settings, self._hindsight = settings or Settings(), hindsight
        self.late_frames = 0
        self.shown: Views = ()  # those that the last overlay belongs to
        self.marks = Marks()
        self.correcting = Shown(self.marks.seen)
        self._tracker = tracker or self._coronary(LoadPatient(None))
        self._screening = Screening()
        self._overrides: dict[int, Geometry] = {}
        self._anatomy_id: str | None = None
        self._run = -1
        self._times_s: dict[int, float] = {}  # by view; empty between runs
        self._pairing = Pairing(RUN_GAP_S)

    def handle(self, message: Message | Views) -> list[Record]:
        """The views of an instant may come one by one, or together in a tuple.

        Raises Refusal for a message that cannot be used, and is then ready for the next.
        """
        self.settle()
        overlay = None
        match message:
            case Frame():
                message.check()
                overlay = self._take(views) if (views := self._pairing.completed_by(message)) else None
            case tuple():
                for view in message:
                    view.check()
                overlay = self._take(message)
            case NewRun():
                self._times_s.clear()
                self._pairing.give_up()
            case LoadPatient():
                self._tracker, self.marks = self._coronary(message), Marks()
                self.correcting = Shown(self.marks.seen)
                self._screening.notice(message)
                self._pairing.give_up()
            case SetGeometry():
                self._overrides[message.view] = message.geometry
            case Mark():
                self.marks.take(message)
            case DragPoint() | DeleteBranch() | StartAgain() | Undo():
                self._tracker.correct(message)
            case _:
                self._notice(message)
        if anatomy := self._tracker.anatomy:
            self.marks.see(anatomy, overlay["views"][0] if overlay and overlay["views"] else None)
        if overlay:
            self.marks.add_to(overlay)
            self.correcting.overlays.extend([overlay] * overlay["live"])
        return [record for record in (self._changed_anatomy(), overlay) if record is not None]

    @property
    def corrections(self) -> Sequence[Correction]:
        return self._tracker.corrections

    def learnt(self) -> dict[str, Floats]:
        """Arrays that a `Restore` message gives back to a new session with the same patient."""
        self.settle()
        return self._tracker.learnt()

    def errands(self) -> Sequence[Errand]:
        """Seconds of work, such as a 3D tree from the runs so far, for the driver to do when and where it likes.

        The result is a message, so a recording holds it, and its replay needs no errand.
        """
        self.settle()
        return self._tracker.errands()

    def settle(self) -> None:
        """Do now the work that the last overlay did not need. It changes no result: `handle` would do it first."""
        self._tracker.settle()

    def _coronary(self, patient: LoadPatient) -> Tracker:
        options = self.settings.ahead_ms, self.settings.moving_tree, self._hindsight
        return TreeTracker(patient.tree, patient.motion, *options) if patient.tree else RoadmapTracker(*options)

    def _notice(self, message: Notice) -> None:
        self._screening.notice(message)
        self._tracker.notice(message)

    def _take(self, views: Views) -> Overlay | None:
        steps_s = {view: view.time_s - self._times_s[view.view] for view in views if view.view in self._times_s}
        if not steps_s or any(abs(step_s - view.skipped_s) > RUN_GAP_S for view, step_s in steps_s.items()):
            self._run += 1
            self._times_s.clear()
            self._notice(NewRun())
        elif late := sum(step_s <= 0 for step_s in steps_s.values()):
            self.late_frames += late
            return None
        self._times_s |= {view.view: view.time_s for view in views}
        views = tuple(
            replace(view, geometry=view.geometry.overridden_by(self._overrides[view.view]))
            if view.view in self._overrides
            else view
            for view in views
        )
        estimate, live = self._screening.track(self._tracker, views)
        self.shown = views
        anatomy = self._tracker.anatomy
        return {
            "type": "overlay",
            "anatomy": anatomy["id"] if anatomy else None,
            "run": self._run,
            "frame": views[0].index,
            "time_s": views[0].time_s,
            "valid_for_s": VALID_FOR_S,
            "live": live,
            **estimate,
        }

    def _changed_anatomy(self) -> Anatomy | None:
        anatomy = self._tracker.anatomy
        last, self._anatomy_id = self._anatomy_id, anatomy["id"] if anatomy else None
        if last == self._anatomy_id:
            return None
        return anatomy or Anatomy(type="anatomy", id="none", source="none", branches=[])
