"""The patient on the table and the commands that change the case. All of it runs on the solver's thread."""

import logging
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from guidance.errors import Refusal
from guidance.formats.recording import topic_of
from guidance.messages import ChooseTree, Command, LoadPatient, Reset, Restore, StartAt
from guidance.server.checkpoint import SAME_CASE_S, Checkpoint, Interrupted
from guidance.server.config import RoomConfig
from guidance.server.inbox import Inbox
from guidance.server.recorder import Recorder, free_path
from guidance.server.solver import Solver
from guidance.server.uploads import read_upload
from guidance.wire.commands import Label, PatientFile, PatientLines, Request, StartPoint, TreeChoice
from guidance.wire.records import to_json

log = logging.getLogger(__name__)


class Case:
    def __init__(
        self,
        config: RoomConfig,
        solver: Solver,
        inbox: Inbox,
        checkpoint: Checkpoint | None,
        coronary: bool,
        forget: Callable[[], None],
        complain: Callable[[str], None],
    ) -> None:
        """`forget` tells the displays that the patient has gone, and `complain` tells them of a fault."""
        self.label = ""
        self.tree = ChooseTree(None)
        self.offer: Interrupted | None = None
        self._config, self._solver, self._inbox, self._coronary = config, solver, inbox, coronary
        self._checkpoint, self._forget, self._complain = checkpoint, forget, complain
        self._patient: Command = LoadPatient(None) if coronary else Reset()
        self._recording_path = Path()
        self._closing: list[Recorder] = []

    def open(self, opening: Iterable[Command]) -> None:
        interrupted = self._checkpoint.read() if self._checkpoint else None
        self._apply_all(opening)
        if interrupted and interrupted.same_start and interrupted.age_s < SAME_CASE_S:
            self._resume(interrupted)
        else:
            self.offer = interrupted

    def obey(self, request: Request) -> None:
        match request:
            case PatientFile() | PatientLines():
                self._load(request)
            case TreeChoice():
                self.apply(ChooseTree(request.side))
            case StartPoint():
                self.apply(StartAt(request.point_px, request.view))
            case Label():
                self.label = request.text
            case _ if request.command == "clear_patient":
                self._replace(LoadPatient(None) if self._coronary else Reset())
            case _ if request.command == "reset":
                self.apply(Reset())
            case _ if request.command == "resume":
                if not self.offer:
                    raise Refusal("there is no interrupted case to resume")
                self._resume(self.offer)
            case _ if request.command == "start_recording" and not self._solver.recorder:
                self.start_recording(self._recordings_folder())
            case _ if request.command == "stop_recording":
                self.stop_recording()
        if recorder := self._solver.recorder:
            recorder.add("commands", to_json(_without_identity(request)))

    def apply(self, command: Command) -> None:
        if isinstance(command, LoadPatient):
            self._replace(command)
            return
        self._solver.handle(command)
        if isinstance(command, ChooseTree):
            self.tree = command

    def prepare_checkpoint(self) -> Callable[[], None]:
        assert self._checkpoint
        return self._checkpoint.prepare(self._rebuilding(), self.label)

    def start_recording(self, target: Path, resumed: bool = False) -> None:
        """To a new file, or to one named by the time if `target` is a folder."""
        if target.is_dir():
            target, resumed = target / f"{self._config.room}-{time.strftime('%Y%m%dT%H%M%S')}.mcap", True
        self._record_to(target, numbered=resumed)
        if (recorder := self._solver.recorder) and (self._solver.session.shown or self._solver.anatomy):
            for command in self._rebuilding():
                recorder.add(topic_of(command), command)
            if self._solver.anatomy:
                recorder.add("anatomy", self._solver.anatomy)

    def stop_recording(self) -> None:
        if recorder := self._solver.recorder:
            self._solver.recorder, self._inbox.keeps_skipped = None, False
            self._closing = [*(earlier for earlier in self._closing if earlier.writing), recorder]
            recorder.stop()

    def close(self) -> None:
        self.stop_recording()
        for recorder in self._closing:
            recorder.wait()

    def _rebuilding(self) -> list[Command]:
        learnt = self._solver.session.learnt()
        return [self._patient, self.tree, *([Restore(learnt)] if learnt else [])]

    def _apply_all(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self.apply(command)

    def _resume(self, interrupted: Interrupted) -> None:
        if isinstance(interrupted.commands[0], LoadPatient) == self._coronary:
            self._apply_all(interrupted.commands)
            self.label, self.offer = interrupted.label, None
            log.info("resumed the case that was interrupted %.0f s ago", interrupted.age_s)

    def _load(self, upload: PatientFile | PatientLines) -> None:
        if not self._coronary:
            raise Refusal("this room tracks bones, and cannot take centrelines")
        tree, notes = read_upload(upload)
        # A --motion-prior is fitted to the heart that the room was started with, so it is not carried over.
        self._replace(LoadPatient(tree))
        self.label = upload.label
        if notes:
            self._complain("; ".join(notes))

    def _replace(self, patient: Command) -> None:
        self._forget()
        if self._checkpoint:
            self._checkpoint.remove()
        self.label, self.tree, self.offer = "", ChooseTree(None), None
        if self._solver.recorder and self._solver.recorder.has_frames:
            self.stop_recording()
            try:
                self._record_to(self._recording_path, numbered=True)  # one patient to a file
            except Refusal as refusal:
                self._complain(str(refusal))
        self._solver.handle(patient)
        self._patient = patient

    def _recordings_folder(self) -> Path:
        record = self._config.record
        folder = self._config.recordings or (record and (record if record.is_dir() else record.parent))
        folder = folder or Path("recordings")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(f"the folder for recordings cannot be made: {error.strerror}") from None
        return folder

    def _record_to(self, path: Path, numbered: bool) -> None:
        settings = self._solver.session.settings.model_dump()
        try:
            self._solver.recorder = Recorder(free_path(path) if numbered else path, settings, self._recording_failed)
        except OSError as error:
            raise Refusal(f"the recording cannot be started: {error.strerror}") from None
        self._recording_path, self._inbox.keeps_skipped = path, True

    def _recording_failed(self, recorder: Recorder, cause: str) -> None:
        if self._solver.recorder is recorder:
            self.stop_recording()
        self._complain(f"the recording has stopped: {cause}; guidance goes on")


def _without_identity(request: Request) -> dict[str, Any]:
    return (
        {"command": request.command}
        if isinstance(request, PatientFile | PatientLines | Label)
        else request.model_dump()
    )
