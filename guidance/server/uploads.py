"""Reads centrelines that were sent to a running room, in a process that may take only so much time and memory."""

import contextlib
import logging
import re
import tempfile
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError
from typing import cast

from guidance.errors import Refusal
from guidance.formats.centrelines import assemble, read_centrelines
from guidance.formats.centrelines.lines import Lines
from guidance.formats.reading import Report
from guidance.geometry.tree import Branch, Tree
from guidance.messages import LoadPatient
from guidance.server.apart import call_apart
from guidance.server.readings import Options, Reading, examine
from guidance.wire.commands import PolyDataUpload, Upload
from guidance.wire.igtl.contents import read_polydata

MAX_CPU_S, MAX_WAIT_S = 10, 60.0
MAX_MEMORY_BYTES = 2**30
KILLED = -9  # as a process ends at its limit of CPU time
MAX_LENGTH_M = 20  # taking a tree up holds the solver; a heart has a tenth of this
TOO_MUCH = "it takes too much time or memory to read, as no patient's centrelines do"

log = logging.getLogger(__name__)


async def read_upload(upload: Upload) -> Reading:
    """Neither a refusal nor a warning names the file, whose name may be the patient's."""
    suffix = re.search(r"(\.mrk)?\.[a-z]{1,5}$", upload.name.lower())
    # Both processes remove the file, since either may be killed.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"patient{suffix[0] if suffix else ''}")
        try:
            answer = await call_apart(partial(_read_within_limits, upload, path, MAX_CPU_S), MAX_WAIT_S)
        except TimeoutError:
            raise Refusal(TOO_MUCH) from None
        except CalledProcessError as error:
            raise Refusal(TOO_MUCH if error.returncode == KILLED else "it cannot be read as centrelines") from None
    if isinstance(answer, str):
        raise Refusal(answer)
    if answer["warning"]:
        log.warning("the patient's file: %s", answer["warning"])
    return cast(Reading, answer)


def _read_within_limits(upload: Upload, path: Path, cpu_s: int) -> Reading | str:
    """The reading, or why there is none."""
    with contextlib.suppress(ImportError, ValueError):  # Windows has neither limit, and macOS refuses the second
        import resource

        resource.setrlimit(resource.RLIMIT_CPU, (cpu_s, cpu_s))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        if isinstance(upload, PolyDataUpload):
            return _read_polydata(upload.content)
        return _read_file(path, upload.content, upload.model_dump(include={"units", "axes"}, exclude_none=True))
    except Refusal as refusal:
        return str(refusal)


def _read_file(path: Path, content: bytes, given: Options) -> Reading:
    def read(options: Options, note: Report) -> LoadPatient:
        return _patient(read_centrelines(path, divided=False, **{**given, **options}, report=note))

    try:
        path.write_bytes(content)
        return examine(read, path)
    except Refusal as refusal:
        if isinstance(refusal.__cause__, MemoryError):
            raise Refusal(TOO_MUCH) from None
        if refusal.__cause__:  # the rest is a parser's own message
            raise Refusal("it cannot be read as centrelines; it may be damaged or cut short") from None
        raise Refusal(str(refusal).removeprefix(f"{path}: ")) from None
    finally:
        path.unlink(missing_ok=True)


def _read_polydata(content: bytes) -> Reading:
    model = read_polydata(content)
    radius = next((values for name, values in model.scalars.items() if "radius" in name.lower()), None)
    lines = [Branch("", model.points_mm[at], radius_mm=None if radius is None else radius[at]) for at in model.lines]

    def read(options: Options, note: Report) -> LoadPatient:
        tree, notes = assemble([Lines(lines, units="mm", axes="ras")], divided=False, **options)
        for text in notes:
            note(text)
        return _patient(tree)

    return examine(read, None)


def _patient(tree: Tree) -> LoadPatient:
    if (length_m := tree.length_mm / 1000) > MAX_LENGTH_M:
        raise Refusal(f"its vessels are {length_m:.1f} m long; a running room takes at most {MAX_LENGTH_M} m")
    return LoadPatient(tree)
