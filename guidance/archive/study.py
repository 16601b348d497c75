"""Tracks one study's folder. This is the job that a worker is given."""

import shutil
import time
from pathlib import Path

from guidance.archive.receipts import Outcome, Receipt, digest, earlier_outcome, fingerprint
from guidance.display.drawing import RELIABLE
from guidance.errors import Refusal, printable
from guidance.formats.centrelines import is_centreline_file
from guidance.formats.output import write_whole
from guidance.formats.reading import visible_files
from guidance.formats.runs import find_runs
from guidance.pipeline.choices import Choices
from guidance.wire.records import to_json

OWN_GEOMETRY = "geometry.json"


def track_study(folder: Path, out: Path, choices: Choices) -> Outcome:
    """Writes `out/<folder's name>.jsonl`, unless it is there already for the same inputs."""
    results, workshop = results_path(folder, out), out / ".batch" / folder.name
    inputs = fingerprint(folder, choices)
    if outcome := earlier_outcome(workshop / "receipt.json", inputs, results):
        return outcome.model_copy(update={"result": "unchanged"})
    shutil.rmtree(workshop, ignore_errors=True)  # with whatever a killed worker left
    workshop.mkdir(parents=True, exist_ok=True)
    partial = workshop / f"{time.time_ns()}.partial"
    try:
        outcome = _track(folder, choices, partial)
        receipt = Receipt(inputs=inputs, results=digest(partial), outcome=outcome)
        partial.replace(results)
    finally:
        partial.unlink(missing_ok=True)
    write_whole(workshop / "receipt.json", receipt.model_dump_json().encode())
    return outcome


def results_path(folder: Path, out: Path) -> Path:
    return out / f"{folder.name}.jsonl"


def _track(folder: Path, choices: Choices, results: Path) -> Outcome:
    from guidance.pipeline.offline import Study  # takes a second, and only a worker with work to do needs it

    start_s = time.perf_counter()
    runs, patient = find_runs(folder), _patient(folder)
    if not runs:
        raise Refusal(f"{folder}: it holds no X-ray run")
    geometry = (folder / OWN_GEOMETRY,) if (folder / OWN_GEOMETRY).exists() else choices.geometry
    outcome = Outcome(study=printable(folder.name), result="tracked", anatomy="ct" if patient else "angiogram")
    own = {"patient": patient, "geometry": geometry, "motion_prior": choices.motion_prior if patient else None}
    study = Study(runs, choices.model_copy(update=own), outcome.notes.append)
    with results.open("wb") as file:
        for step in study:
            file.write(to_json(step.record) + b"\n")
            if step.record["type"] == "overlay":
                outcome.frames += 1
                outcome.drawn += bool(step.record["views"])
                outcome.reliable += step.record["reliability"] >= RELIABLE
    if not outcome.frames:
        raise Refusal(f"{folder}: it holds no frame that can be tracked")
    outcome.notes = [printable(note) for note in outcome.notes]
    outcome.seconds = round(time.perf_counter() - start_s, 3)
    return outcome


def _patient(folder: Path) -> Path | None:
    found = [path for path in visible_files(folder, "**/*") if is_centreline_file(path)]
    if len(found) > 1:
        raise Refusal(f"{folder}: {found[0].name} and {found[1].name} both hold centrelines; a study may have one")
    return found[0] if found else None
