"""Moving centrelines on disk: a folder with a file for each phase, and the model that is trained from them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guidance.errors import Refusal
from guidance.formats.centrelines import is_centreline_file, read_centrelines, read_points
from guidance.formats.models import StoredModel, write_model
from guidance.formats.phases import Phases
from guidance.formats.reading import Report, refusing
from guidance.models.shape import ShapeModel
from guidance.planning.population.centrelines import Beat, beats_of
from guidance.planning.population.cycle import PHASES, from_r_wave

KIND = "centrelines"


def read_beats(folder: Path, report: Report) -> list[Beat]:
    if not folder.is_dir():
        raise Refusal(f"{folder}: it must be a folder with a centreline file for each phase")
    phases = Phases.among(folder, filter(is_centreline_file, folder.iterdir()))
    lines = [[line.points_mm for line in read_points(path, report=report)] for path in phases.paths]
    for own, path in zip(lines, phases.paths, strict=True):
        if list(map(len, own)) != list(map(len, lines[0])):
            raise Refusal(f"{path}: its lines are not those of {phases.paths[0].name}, point for point")
    tree = read_centrelines(phases.paths[0], report=report)
    with refusing(folder, "moving centrelines"):
        return beats_of(tree, from_r_wave(np.array([np.vstack(own) for own in lines]), phases.start))


def write_beats(path: Path, beats: Sequence[Beat]) -> None:
    """The trees stand side by side as the model's mean, which has no modes."""
    points_mm = np.concatenate([beat.points_mm for beat in beats], axis=1).astype(np.float32)
    arrays = {
        "cycles_mm": points_mm,
        "counts": np.array([beat.points_mm.shape[1] for beat in beats]),
        "on_left": np.array([beat.side == "left" for beat in beats]),
        "systoles": np.array([beat.systole for beat in beats]),
    }
    write_model(path, StoredModel(KIND, ShapeModel(points_mm[0], points_mm[:0]), None, arrays, {"shapes": len(beats)}))


def stored_beats(stored: StoredModel) -> list[Beat]:
    cycles_mm, counts, on_left, systoles = (
        stored.arrays[key] for key in ("cycles_mm", "counts", "on_left", "systoles")
    )
    parts = np.split(cycles_mm.reshape(PHASES, counts.sum(), 3), np.cumsum(counts)[:-1], axis=1)
    return [Beat(*each) for each in zip(parts, np.where(on_left, "left", "right"), systoles, strict=True)]
