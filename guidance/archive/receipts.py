"""Proof that a study's results came from the files, settings and program at hand, so that they can be kept."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

import guidance
from guidance.formats.reading import visible_files
from guidance.pipeline.choices import Choices


class Outcome(BaseModel):
    """One row of the summary."""

    study: str
    result: Literal["tracked", "unchanged", "failed"]
    cause: str | None = None  # of a failure
    anatomy: Literal["ct", "angiogram"] | None = None
    frames: int = 0
    drawn: int = 0  # frames with an overlay
    reliable: int = 0
    seconds: float = 0.0
    notes: list[str] = []


class Receipt(BaseModel):
    version: Literal[1] = 1
    inputs: str
    results: str
    outcome: Outcome


def earlier_outcome(path: Path, inputs: str, results: Path) -> Outcome | None:
    """What the receipt says, if it is for these inputs and the results are still as they were written."""
    try:
        receipt = Receipt.model_validate_json(path.read_bytes())
        return receipt.outcome if receipt.inputs == inputs and receipt.results == digest(results) else None
    except (OSError, ValidationError):
        return None


def fingerprint(folder: Path, choices: Choices) -> str:
    """By content: times of modification survive some edits, and do not survive a copy."""
    values = choices.model_dump_json(exclude={"geometry": True, "roadmaps": True, "motion_prior": {"paths"}})
    settings = values, [digest(path) for path in choices.paths]
    return _combined([_program(), settings, _contents(folder, visible_files(folder, "**/*"))])


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _program() -> str:
    package = Path(guidance.__file__).parent
    return _contents(package, [path for path in visible_files(package, "**/*") if "__pycache__" not in path.parts])


def _contents(folder: Path, paths: Iterable[Path]) -> str:
    return _combined([(path.relative_to(folder).as_posix(), digest(path)) for path in paths])


def _combined(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
