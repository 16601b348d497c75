"""A room's cases, one after another, and the commands that begin, change and end them. On the solver's thread."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from guidance.display.case import Details, Offer
from guidance.errors import Refusal
from guidance.formats.recording import topic_of
from guidance.messages import ChooseTree, Command, LoadPatient, Mark, NewRun, Reset, StartAt, Undo
from guidance.pipeline.session import Session
from guidance.server.case import Case
from guidance.server.checkpoint import Checkpoint, Saved, kind_of
from guidance.server.config import RoomConfig
from guidance.server.exposures import Exposures
from guidance.server.inbox import Inbox
from guidance.server.readings import Reading, undoubted
from guidance.server.recorder import Recorder
from guidance.server.relay import Relay
from guidance.tracker import Tracker
from guidance.wire.commands import (
    Deletion,
    Drag,
    Label,
    NewStart,
    OfferChoice,
    Request,
    StartPoint,
    StentChoice,
    TargetChoice,
    TreeChoice,
    Upload,
    WarningAnswer,
)
from guidance.wire.records import NO_ANATOMY, to_json

PLAIN_MESSAGES: dict[str, Command] = {
    "reset": Reset(),
    "undo": Undo(),
    "clear_target": Mark("target"),
    "clear_stent": Mark("stent"),
}

log = logging.getLogger(__name__)


class Caseload:
    def __init__(
        self,
        config: RoomConfig,
        tracker: Tracker | None,
        checkpoint: Checkpoint | None,
        inbox: Inbox,
        relay: Relay,
        skipped: Callable[[], int],
    ) -> None:
        """With no `tracker`, the cases are coronary."""
        self._config, self._tracker, self._checkpoint = config, tracker, checkpoint
        self._inbox, self._relay, self._skipped = inbox, relay, skipped
        self._recorders: list[Recorder] = []  # those that may still be writing
        self._late_before = 0
        self._used = False  # a command has been obeyed since the room started afresh
        self._nobody: Command = Reset() if tracker else LoadPatient(None)
        self.case = self._new_case(Exposures(), Details())

    @property
    def late_frames(self) -> int:
        return self._late_before + self.case.session.late_frames

    def open(self, ct: Reading | None, opening: Sequence[Command]) -> None:
        """Take up the case that has just been interrupted, or else begin with these."""
        self.case.to_be_recorded = self._config.record is not None
        if saved := self._checkpoint and self._checkpoint.recover():
            self._resume(saved)
        else:
            self._succeed(Details(), [])
            if ct:
                self.case.take_ct(ct, self._config.patient.name if self._config.patient else "")
            for command in opening:
                self.apply(command)
            if self._tracker:
                self.case.handle(NewRun())  # any message publishes its anatomy, by which a page knows what to offer
        self.review()

    def close(self) -> None:
        self.case.stop_recording()
        for recorder in self._recorders:
            recorder.wait()

    def check(self, request: Request) -> str:
        """Returns the identity of the case that the request is for."""
        if request.case not in (None, self.case.details.id):
            raise Refusal("the case that it was meant for has ended")
        if isinstance(request, Upload) and self._tracker:
            raise Refusal("this room does not track coronary arteries, and cannot take centrelines")
        return self.case.details.id

    def apply(self, command: Command) -> None:
        if isinstance(command, LoadPatient):
            self._load(undoubted(command), "", same_patient=self._awaits_ct())
        else:
            self.case.handle(command)

    def obey(self, request: Request, reading: Reading | None = None) -> None:
        """An upload comes with its `reading`."""
        self.check(request)
        case = self.case
        match request:
            case Upload():
                assert reading
                same = self._awaits_ct(request.label) if request.same_patient is None else request.same_patient
                self._load(reading, request.name, same)
                self.case.describe(label=request.label or self.case.details.label)
                self._drop_offers()
            case WarningAnswer():
                self._answer_warning(request.remedy)
            case OfferChoice():
                self._choose_offer(request)
            case TargetChoice():
                case.handle(case.session.marks.mark("target", request.anatomy, [(request.branch, request.point)]))
            case StentChoice():
                spots = [(mark.branch, mark.point) for mark in request.marks]
                case.handle(case.session.marks.mark("stent", request.anatomy, spots))
            case Drag():
                case.handle(case.session.correcting.drag(**request.model_dump(exclude={"command", "case"})))
            case Deletion():
                case.handle(case.session.correcting.deletion(request.anatomy, request.branch))
            case NewStart():
                case.handle(case.session.correcting.new_start(request.run, request.frame))
            case TreeChoice():
                case.handle(ChooseTree(request.side))
            case StartPoint():
                case.handle(StartAt(request.point_px, request.view))
            case Label():
                case.describe(label=request.text, confirmed=True)
            case _ if request.command == "clear_patient":
                self._next_patient([self._nobody])
                self._drop_offers()
            case _ if request.command == "confirm":
                case.describe(confirmed=True)
            case _ if request.command in PLAIN_MESSAGES:
                case.handle(PLAIN_MESSAGES[request.command])
            case _ if request.command == "start_recording" and not (case.recorder and case.recorder.open):
                self._record_from_mid_case()
            case _ if request.command == "stop_recording":
                case.stop_recording()
        self._used, self.case.attended_s = True, time.time()
        if self.case.recorder:
            self.case.recorder.add("commands", to_json(_without_identity(request)))

    def review(self) -> None:
        self.case.review()
        self._inbox.keeps_skipped = bool(self.case.recorder and self.case.recorder.open)
        self.case.describe(offers=self._offers())

    def prepare_checkpoint(self) -> Callable[[], None] | None:
        if not self._checkpoint:
            return None
        case = self.case
        saved = Saved(
            commands=tuple(case.rebuilding()),
            details=case.details,
            kind=kind_of(self._tracker),
            remedied=case.remedied,
            to_be_recorded=case.to_be_recorded or (False if self._config.record else None),
            attended_s=case.attended_s,
            left_over=case.exposures.left_over,
            used=self._used or case.details.exposed,
        )
        return self._checkpoint.prepare(saved)

    def _new_case(self, exposures: Exposures, details: Details) -> Case:
        return Case(Session(self._config.settings, self._tracker), self._nobody, exposures, details, self._relay)

    def _next_patient(self, commands: Sequence[Command]) -> None:
        if self._checkpoint:
            self._checkpoint.remove()
        self._succeed(Details(), commands)

    def _succeed(self, details: Details, commands: Sequence[Command]) -> None:
        """The one way in which a case ends. Only a room that was started with --record records the next unasked."""
        last = self.case
        recorded = last.to_be_recorded and self._config.record is not None
        last.stop_recording()
        self._late_before += last.session.late_frames
        details = replace(details, skipped_before=self._skipped(), offers=self._offers())
        self.case = self._new_case(last.exposures.for_next_case(), details)
        self._relay.described(details)
        if recorded:
            self._record()
        for command in commands:
            self.case.handle(command)
        if commands and last.anatomy and not self.case.anatomy:  # with no commands, a CT is about to replace it
            self._relay.solved([NO_ANATOMY])

    def _awaits_ct(self, label: str = "") -> bool:
        """Unless it is told, a CT joins only a case that has had neither a CT nor an X-ray, nor another name."""
        details = self.case.details
        return not (self.case.has_ct or details.exposed or (details.label and label not in ("", details.label)))

    def _load(self, reading: Reading, name: str, same_patient: bool) -> None:
        case = self.case
        if not same_patient:
            self._next_patient([])
        elif case.to_be_recorded and (case.has_ct or case.details.exposed):
            self._record()  # the first CT may have been another patient's, so no file holds two
        self.case.take_ct(reading, name)

    def _answer_warning(self, remedy: bool) -> None:
        case = self.case
        if not remedy:
            case.remedied = None
            case.describe(warning="", remedy="")
        elif case.remedied:
            self._load(case.remedied, case.details.ct_name, same_patient=True)
        else:
            raise Refusal("there is no warning with a remedy")

    def _choose_offer(self, choice: OfferChoice) -> None:
        offers = self._checkpoint.offers() if self._checkpoint else []
        saved = next((each for each in offers if choice.offer in (None, each.details.id)), None)
        if not (saved and self._checkpoint):
            raise Refusal(f"there is no interrupted case to {choice.command}")
        if choice.command == "discard":
            self._checkpoint.discard(saved)
        elif not saved.suits(kind_of(self._tracker)):
            raise Refusal("the interrupted case is of another anatomy than this room tracks")
        else:
            self._checkpoint.take_up(saved)
            self._resume(saved)
            self.case.describe(confirmed=True)

    def _resume(self, saved: Saved) -> None:
        if saved.to_be_recorded is False:
            self.case.stop_recording()
        self._succeed(saved.details, saved.commands)
        case, self._used = self.case, saved.used
        case.remedied, case.attended_s = saved.remedied, saved.attended_s
        case.exposures.keep_out(saved.left_over)
        if saved.to_be_recorded and not case.to_be_recorded:
            self._record_from_mid_case()
        log.info("resumed the case that was interrupted %.0f s ago", saved.age_s)

    def _offers(self) -> tuple[Offer, ...]:
        return tuple(saved.offer for saved in self._checkpoint.offers()) if self._checkpoint else ()

    def _drop_offers(self) -> None:
        if self._checkpoint:
            for saved in self._checkpoint.offers():
                self._checkpoint.discard(saved)

    def _record(self, on_command: bool = False) -> Recorder:
        recorder = self.case.record(lambda: _recording_path(self._config, on_command))
        self._recorders = [*(earlier for earlier in self._recorders if earlier.writing), recorder]
        self._inbox.keeps_skipped = True
        return recorder

    def _record_from_mid_case(self) -> None:
        recorder = self._record(on_command=True)
        for command in self.case.rebuilding():
            recorder.add(topic_of(command), command)
        if self.case.anatomy:
            recorder.add("anatomy", self.case.anatomy)


def _without_identity(request: Request) -> dict[str, Any]:
    return request.model_dump(include={"command"} if isinstance(request, Upload | Label) else None, exclude={"case"})


def _recording_path(config: RoomConfig, on_command: bool) -> Path:
    """It asks the disk, so the recorder's thread calls it."""
    folder = config.record
    if config.record and not config.record.is_dir():
        if not on_command:
            return config.record
        folder = config.record.parent
    if on_command or not folder:
        folder = config.recordings or folder or Path("recordings")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / f"{config.room}-{time.strftime('%Y%m%dT%H%M%S')}.mcap"
