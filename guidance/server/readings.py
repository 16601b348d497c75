"""A patient's centrelines as a room takes them: the tree, what is doubtful about it, and what would put that right."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from guidance.errors import Refusal
from guidance.formats.reading import Report
from guidance.messages import LoadPatient

ADVICE = re.compile(r"; [^;]*--(?P<option>units|axes)(?: (?P<value>\w+))?[^;]*$")  # as the readers word it
REMEDIES = {"ras": "Turn the tree", "lps": "Turn the tree", "mm": "Read as millimetres", "cm": "Read as centimetres"}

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
    reading["warning"] = "; ".join(ADVICE.sub("", note.removeprefix(f"{path}: ")) for note in notes)
    for advice in filter(None, map(ADVICE.search, notes)):
        if advice["option"] not in options and advice["value"] in REMEDIES:
            with suppress(Refusal):
                reading["remedied"] = examine(read, path, **options, **{advice["option"]: advice["value"]})
                reading["remedy"] = REMEDIES[advice["value"]]
                break
    return reading
