"""A patient's centrelines as a room takes them: the tree, what is doubtful about it, and what would put that right."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from guidance.errors import Refusal
from guidance.formats.reading import Report
from guidance.messages import LoadPatient

if TYPE_CHECKING:
    from guidance.pipeline.choices import Choices

ADVICE = re.compile(r"; [^;]*--(?P<option>units|axes)(?: (?P<value>\w+))?[^;]*$")  # as the readers word it
REMEDIES = {"ras": "Turn the tree", "lps": "Turn the tree", "mm": "Read as millimetres", "cm": "Read as centimetres"}
MOST_NOTES = 3  # in a warning, which lies over the picture

log = logging.getLogger(__name__)

Options = Mapping[str, str]


class Reading(TypedDict):
    patient: LoadPatient
    warning: str
    remedy: str
    remedied: "Reading | None"


def undoubted(patient: LoadPatient) -> Reading:
    return Reading(patient=patient, warning="", remedy="", remedied=None)


def examine(read: Callable[[Options, Report], LoadPatient], path: Path | None, **options: str) -> Reading:
    """`read` is called again with the option that a warning suggests, so that answering it needs no file.

    The warning does not name `path`, whose name may be the patient's.
    """
    notes: list[str] = []
    reading = undoubted(read(options, notes.append))
    notes.sort(key=lambda note: not ADVICE.search(note))
    told = [ADVICE.sub("", note.removeprefix(f"{path}: ")) for note in notes[:MOST_NOTES]]
    reading["warning"] = "; ".join(told + [f"and {len(notes) - MOST_NOTES} more"] * (len(notes) > MOST_NOTES))
    for advice in filter(None, map(ADVICE.search, notes)):
        if advice["option"] not in options and advice["value"] in REMEDIES:
            with suppress(Refusal):
                reading["remedied"] = examine(read, path, **options, **{advice["option"]: advice["value"]})
                reading["remedy"] = REMEDIES[advice["value"]]
                break
    return reading


def read_chosen(choices: "Choices") -> Reading | None:
    """The CT that a room is started with."""

    def read(options: Options, note: Report) -> LoadPatient:
        def report(text: str) -> None:
            note(text)
            if not options:  # the file's name may be the patient's
                log.info("%s", text.replace(str(choices.patient), "the patient's file"))

        return choices.model_copy(update=options).load_patient(report)

    reading = examine(read, choices.patient)
    return reading if reading["patient"].tree else None
