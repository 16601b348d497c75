"""A patient's centrelines that were sent to a running room, as a file or as a model."""

import re
import tempfile
from pathlib import Path

from guidance.errors import Refusal
from guidance.formats.centrelines import assemble, read_centrelines
from guidance.formats.centrelines.lines import Lines
from guidance.geometry.tree import Tree
from guidance.wire.commands import PatientFile, PatientLines


def read_upload(upload: PatientFile | PatientLines) -> tuple[Tree, list[str]]:
    """The tree, and what the operator should be told about it."""
    if isinstance(upload, PatientLines):
        return assemble([Lines(upload.lines, units="mm", axes="ras")])
    # Under a neutral name, because refusals are logged and a file's own name may be the patient's.
    suffix = re.search(r"(\.mrk)?\.[a-z]{1,5}$", upload.name.lower())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"patient{suffix[0] if suffix else ''}")
        path.write_bytes(upload.content)
        notes: list[str] = []
        try:
            tree = read_centrelines(path, units=upload.units, axes=upload.axes, report=notes.append)
        except Refusal as refusal:
            raise Refusal(str(refusal).replace(f"{folder}/", "")) from None
    return tree, [note.replace(f"{folder}/", "") for note in notes]
