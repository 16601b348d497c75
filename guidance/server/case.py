"""One patient's time on the table. All that is known of them is held here, so dropping it forgets them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from guidance.display.case import Details
from guidance.formats.recording import topic_of
from guidance.messages import ChooseTree, Command, DeleteBranch, Frame, LoadPatient, Message, Restore, Views
from guidance.pipeline.session import Session
from guidance.server.exposures import Exposures
from guidance.server.readings import Reading
from guidance.server.recorder import Recorder
from guidance.server.relay import Relay
from guidance.wire.records import Encoded

LONG_PAUSE_S = 15 * 60.0  # with no new X-ray and no command for this long, the patient may have changed


class Case:
    """Changed on the solver's thread alone."""

    def __init__(
        self, session: Session, patient: Command, exposures: Exposures, details: Details, relay: Relay
    ) -> None:
        """`patient` is the command that would put a session in the state that this one is in."""
        self.session, self.patient, self.exposures, self.details = session, patient, exposures, details
        self.remedied: Reading | None = None  # the CT as the warning's remedy would have it
        self.anatomy: Encoded | None = None  # the last one published
        self.recorder: Recorder | None = None  # the last one, which may have stopped
        self.to_be_recorded = False
        self.attended_s = time.time()
        self._relay = relay

    @property
    def has_ct(self) -> bool:
        return isinstance(self.patient, LoadPatient) and self.patient.tree is not None

    def describe(self, **changes: Any) -> None:
        if (details := replace(self.details, **changes)) != self.details:
            self.details = details
            self._relay.described(details)

    def handle(self, message: Message | Views, arrived_s: float = 0.0) -> None:
        """The recording gets messages in the very order that the session does."""
        try:
            records = [Encoded(record) for record in self.session.handle(message)]
            if (marks := self.session.marks).marked is not self.details.marked:
                self.details = replace(self.details, marks=marks.kinds, marked=marks.marked, vessel=marks.vessel)
                self._relay.described(self.details)
            if records:
                self.anatomy = records[0] if records[0].type == "anatomy" else self.anatomy
                self._relay.solved(records, self.session.shown, arrived_s)
        finally:
            if self.recorder:
                for each in message if isinstance(message, tuple) else [message]:
                    self.recorder.add(topic_of(each), each)
        if self.recorder:
            for record in records:
                self.recorder.add(record.type, record)
        if isinstance(message, LoadPatient):
            self.patient = message
        elif isinstance(message, ChooseTree):
            self.describe(tree=message.side)
        if (corrections := tuple(type(each).__name__ for each in self.session.corrections)) != self.details.corrections:
            self.describe(corrections=corrections)

    def note_pictures(self, views: Sequence[Frame]) -> bool:
        """Returns whether any of them is a new exposure."""
        if new := self.exposures.note(views):
            self.attended_s = time.time()
            if not self.details.exposed:
                self.describe(exposed=True)
        return new

    def take_ct(self, reading: Reading, name: str) -> None:
        self.handle(reading["patient"])
        self.remedied = reading["remedied"]
        doubts = {"warning": reading["warning"], "remedy": reading["remedy"]}
        self.describe(ct_name=name, ct_loads=self.details.ct_loads + 1, tree=None, **doubts)

    def review(self) -> None:
        """Tell the displays what has changed with time alone."""
        if (self.details.label or self.has_ct or self.details.exposed) and time.time() - self.attended_s > LONG_PAUSE_S:
            self.describe(confirmed=False)
        if self.recorder:
            self.describe(recording_file=str(self.recorder.path or ""), recording_fault=self.recorder.fault or "")

    def record(self, choose_path: Callable[[], Path]) -> Recorder:
        """To a new file, from now on."""
        self.stop_recording()
        self.recorder = Recorder(choose_path, self.session.settings.model_dump(), self._relay.complain)
        self.to_be_recorded = True
        return self.recorder

    def stop_recording(self) -> None:
        self.to_be_recorded = False
        if self.recorder:
            self.recorder.stop()

    def rebuilding(self) -> list[Command]:
        """What would bring a new session to where this one is."""
        learnt = self.session.learnt()
        restoring = [Restore(learnt)] if learnt else []
        lasting = [each for each in self.session.corrections if isinstance(each, DeleteBranch)]  # others are learnt
        return [self.patient, ChooseTree(self.details.tree), *restoring, *lasting, *self.session.marks.messages()]
