"""Which file is which phase of a heartbeat, from the numbers in their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from guidance.errors import Refusal

MIN_PHASES = 5


@dataclass(frozen=True)
class Phases:
    paths: list[Path]  # in order, evenly spaced over one beat
    start: float  # the share of the beat at which the first lies
    counted: bool  # numbered 0, 1, 2... or 1, 2, 3..., and not by percentage

    @classmethod
    def among(cls, folder: Path, paths: Iterable[Path]) -> "Phases":
        found = _numbered(folder, sorted(path for path in paths if not path.name.startswith(".")))
        if max(found) <= 1:  # shares of the beat
            found = {100 * number: path for number, path in found.items()}
        numbers = sorted(found)
        counted = bool(np.diff(numbers).min() == 1)
        if counted:
            start, expected = 0.0, np.arange(min(numbers[0], 1), min(numbers[-1], 2 * len(numbers)) + 1)
        else:
            spacing = 100 / max(round(100 / np.median(np.diff(numbers))), 1)
            found = {number % 100: found[number] for number in reversed(numbers)}  # 100% is the next beat's 0
            numbers = sorted(found)
            start = numbers[0] % spacing
            expected = np.arange(start, 99.9, spacing)
        for number in expected:
            if np.abs(np.array(numbers) - number).min() > 0.7:  # names round thirds of a per cent
                raise Refusal(f"{folder}: phase {number:.0f} is missing")
        if len(numbers) != len(expected):
            raise Refusal(f"{folder}: its phases are not evenly spaced")
        return cls([found[number] for number in numbers], start / 100, counted)


def check_count(path: Path, phases: int) -> None:
    if phases < MIN_PHASES:
        raise Refusal(f"{path}: it holds {phases} phases, and a beat needs at least {MIN_PHASES}")


def _numbered(folder: Path, paths: list[Path]) -> dict[float, Path]:
    """By the last number that is not the same in all their names."""
    check_count(folder, len(paths))
    numbers = [[float(text) for text in re.findall(r"\d+(?:\.\d+)?", path.name)][::-1] for path in paths]
    if [] in numbers:
        raise Refusal(f"{paths[numbers.index([])]}: its name has no number to give its phase")
    columns = list(zip(*numbers, strict=False))
    varying = next((column for column in columns if len(set(column)) > 1), columns[0])
    found: dict[float, Path] = {}
    for number, path in zip(varying, paths, strict=True):
        if found.setdefault(number, path) != path:
            raise Refusal(f"{path}: it has the same phase as {found[number].name}")
    return found
